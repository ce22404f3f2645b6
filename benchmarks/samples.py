"""Real pictures and text to calibrate on, from what scikit-image, scikit-learn and Python itself install."""

import re
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image

_PHOTOGRAPHS = {
    "skimage": "astronaut.png coffee.png chelsea.png rocket.jpg motorcycle_left.png camera.png coins.png brick.png "
    "ihc.png hubble_deep_field.jpg grass.png retina.jpg",
    "sklearn": "china.jpg flower.jpg",
}


def photographs() -> list[Image.Image]:
    folders = {package: Path(find_spec(package).origin).parent for package in _PHOTOGRAPHS}
    paths = [next(folders[package].rglob(name)) for package, names in _PHOTOGRAPHS.items() for name in names.split()]
    return [Image.open(path).convert("RGB") for path in paths]


def crops(pictures: list[Image.Image], count: int, size: int, seed: int) -> np.ndarray:
    """As (count, 1, 3, size, size), from 0 to 1."""
    rng, found = np.random.default_rng(seed), []
    for picture in (pictures[i % len(pictures)] for i in range(count)):
        side = min(picture.size) * rng.uniform(0.4, 1)
        left, top = (rng.uniform(0, whole - side) for whole in picture.size)
        crop = np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
        found.append(crop[:, :: rng.choice([1, -1])].transpose(2, 0, 1)[None])
    return np.float32(found) / 255


def sentences(count: int) -> list[str]:
    """From the Python language reference."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,;()'-]{40,300}\.", text)))
    return [found[i] for i in np.random.default_rng(0).permutation(len(found))[:count]]
