"""Reads and writes the `cuda` target's tuning files, as `kernels/tuning.h` describes them."""

import struct

MAGIC = b"NN2CODET"


def read(path):
    """The recipes by their keys."""
    rest, texts = path.read_bytes().removeprefix(MAGIC)[:-8], []
    while rest:
        (length,) = struct.unpack_from("<I", rest)
        texts.append(rest[4 : 4 + length])
        rest = rest[4 + length :]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def write(path, recipes):
    data = MAGIC + b"".join(struct.pack("<I", len(text)) + text for entry in recipes.items() for text in entry)
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    path.write_bytes(data + struct.pack("<Q", digest))
