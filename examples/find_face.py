"""Fetches MediaPipe's face detector and a photograph, compiles the detector to C++, and finds the face.

Everything goes into the folder `demo`. Both files are taken from their makers' Python packages, which are
downloaded but not installed.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import nn2code

DEMO = Path("demo")
SIDE = 128


def fetch(requirement: str, member: str, name: str) -> Path:
    DEMO.mkdir(exist_ok=True)
    if not (DEMO / name).exists():
        with tempfile.TemporaryDirectory() as scratch:
            anywhere = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_x86_64"]
            download = ["download", "--quiet", "--no-deps", *anywhere, "--dest", scratch, requirement]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                (DEMO / name).write_bytes(wheel.read(member))
    return DEMO / name


def fetch_detector() -> Path:
    member = "mediapipe/modules/face_detection/face_detection_short_range.tflite"
    return fetch("mediapipe==0.10.14", member, "face.tflite")


def fetch_photograph() -> Path:
    return fetch("scikit-image==0.24.0", "skimage/data/astronaut.png", "astronaut.png")


def anchor_centres() -> np.ndarray:
    """The detector has two boxes for each cell of a 16x16 grid, then six for each of an 8x8 one."""
    grids = [(np.indices((n, n))[::-1].reshape(2, -1).T.repeat(boxes, 0) + 0.5) / n for n, boxes in ((16, 2), (8, 6))]
    return np.concatenate(grids)


def main() -> None:
    model = fetch_detector()
    photograph = Image.open(fetch_photograph())

    nn2code.convert([model], DEMO / "face", image_input="input", mean=127.5, scale=127.5)
    detector = nn2code.load(DEMO / "face")
    outputs = detector({"input": np.asarray(photograph)[None]})

    best = outputs["classificators"].argmax()
    chance = 1 / (1 + np.exp(-outputs["classificators"].flat[best]))
    x, y = (anchor_centres()[best] + outputs["regressors"][0, best, :2] / SIDE) * photograph.size
    print(
        f"A face at x={x:.0f}, y={y:.0f} in {DEMO / 'astronaut.png'}, {chance:.0%} sure. The C++ is in {DEMO / 'face'}."
    )


if __name__ == "__main__":
    main()
