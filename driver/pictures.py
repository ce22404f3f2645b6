"""Reads a picture as the pixels that a model takes: upright, channels last, from 0 to 255."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from nn2code.mir import Error

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read(path: Path, channels: int, dtype: np.dtype) -> np.ndarray:
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if not image.mode.startswith(("I", "F")):
                return np.atleast_3d(np.asarray(upright.convert(_MODES[channels]), dtype))
            # Pillow's `convert` would clip these deep greys, not scale them.
            grey = np.asarray(upright) * (255 / _white(image, path))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"cannot read {path} as a picture: {error}") from error
    planes = [grey] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4)
    pixels = np.stack(planes, -1)
    return (np.rint(pixels) if dtype.kind in "iu" else pixels).astype(dtype)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in np.moveaxis(pixels, -1, 0))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], -1)


def _white(image: Image.Image, path: Path) -> int:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits, *_ = image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (16,))
        is_inverted = image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        if image.mode.startswith("I;16") and not is_inverted:
            return int(2**bits - 1)
    # Pillow stretches a PGM's own range to 16 bits.
    elif image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        return 65535
    raise Error(
        f"{path} holds signed, 32-bit, inverted or floating-point greys, whose range nn2code does not guess",
        hint="scale them to 0..255, and save the array with numpy.save",
    )


def as_nv12(rgb: np.ndarray) -> np.ndarray:
    """By BT.601. An odd side repeats its last pixel."""
    rgb = np.pad(rgb, [(0, size % 2) for size in rgb.shape[:2]] + [(0, 0)], "edge")
    height, width, _ = rgb.shape
    luma = rgb @ np.array([0.257, 0.504, 0.098]) + 16
    blocks = rgb.reshape(height // 2, 2, width // 2, 2, 3).mean((1, 3))
    chroma = blocks @ np.array([[-0.148, 0.439], [-0.291, -0.368], [0.439, -0.071]]) + 128
    return np.rint(np.vstack([luma, chroma.reshape(height // 2, width)])).astype(np.uint8)
