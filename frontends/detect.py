"""Tells a model's format from the content of its files."""

import mmap
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nn2code.frontends import foreign
from nn2code.mir.errors import InvalidModel


class Kind(Enum):
    """What one file is."""

    ONNX = "an ONNX model"
    TFLITE = "a TFLite model"
    PROTOTXT = "a Caffe prototxt"
    CAFFEMODEL = "a caffemodel"
    CAFFE2_TEXT = "a Caffe2 net in text form"
    CAFFE2_BINARY = "a Caffe2 net"
    PT2 = "a PyTorch exported program"
    KERAS = "a Keras model"
    NO_LAYERS = "a net with no layers"  # all that the init net of a Caffe2 model without weights holds


_FORMATS = {
    Kind.ONNX: "onnx",
    Kind.TFLITE: "tflite",
    Kind.PROTOTXT: "caffe",
    Kind.CAFFEMODEL: "caffe",
    Kind.CAFFE2_TEXT: "caffe2",
    Kind.CAFFE2_BINARY: "caffe2",
    Kind.NO_LAYERS: "caffe2",
    Kind.PT2: "pytorch",
    Kind.KERAS: "keras",
}
_EXPECTED = "give one .onnx, .tflite, .pt2 or .keras, a Caffe .prototxt and .caffemodel, or Caffe2's two nets"
_TO_ONNX = "export the model to ONNX with the framework that made it"
_TO_TFLITE = "convert the model to TFLite or ONNX first"
_UNPACK = "unpack it and give the model inside"
_FETCH = "fetch or save it again"
_HEAD_BYTES = 1 << 20

# A pattern for the file's first bytes, what such a file is, and the way out.
_FOREIGN_BINARY = [
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]1AY", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ\0", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"\x89HDF\r\n", "an HDF5 file, such as a Keras model", foreign.HDF5),
    (rb"GGUF", "a GGUF file", foreign.GGUF),
    (rb'.{4}\0{4}\{\s*"', "a safetensors file, which holds weights and no graph", foreign.SAFETENSORS),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", foreign.CHECKPOINT),
    (rb"\x93NUMPY", "a NumPy array", _EXPECTED),
    (rb".{4}ORTM", "a model in ONNX Runtime's own .ort format", "give the .onnx that it was made from"),
    (rb".{4}ET\d\d", "an ExecuTorch program", _TO_ONNX),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", _EXPECTED),
    (rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[\t-~]\0){16}|(?:\0[\t-~]){16}", "UTF-16 or UTF-32 text", "save it as UTF-8"),
]
_FOREIGN_TEXT = [
    (r"\A\s*version https://git-lfs", "a Git LFS pointer, not the file it stands for", "run `git lfs pull`"),
    (r"\A\s*(?:/|(?:\.\./)*\.git/)annex/objects/", "a git-annex pointer", "run `git annex get`"),
    (r"(?i)\A\s*<(?:!doctype html|html|head|body|!--)", "a saved HTML page", "download the raw file, not its page"),
    (r"\A\s*<", "an XML file", _EXPECTED),
    (r'\A\s*(?:\{\s*"|\[\s*[{"])', "a JSON file", _EXPECTED),
    (r"(?m)^[ \t]*(?:base_lr|max_iter|lr_policy|solver_mode)\s*:", "a Caffe solver", "give the net that it names"),
    (r"\A\s*ir_version\s*:", "an ONNX model in text form", "save it as a binary .onnx"),
    (r"\A\s*(?:node\s*\{|saved_model_schema_version)", "a TensorFlow graph", _TO_TFLITE),
    (r"\A\s*\[net(?:work)?\]", "a Darknet configuration", _TO_ONNX),
    (r"\A7767517\s", "an ncnn model", "give the model that it was made from"),
]

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def detect(paths: Sequence[Path]) -> str:
    """Names the format of the files of one model, in any order. It runs nothing that they hold."""
    if not paths:
        raise InvalidModel("no model file was given", hint=_EXPECTED)
    kinds = [identify(path) for path in paths]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InvalidModel("the same file was given twice", hint=_EXPECTED)
    if set(kinds) == {Kind.NO_LAYERS}:
        raise InvalidModel(f"{paths[0]}: the file holds no layers: it is empty or truncated", hint=_FETCH)
    formats = {_FORMATS[kind] for kind in kinds}
    fits = len(kinds) <= 2 if formats == {"caffe2"} else max(Counter(kinds).values()) == 1
    if len(formats) > 1 or not fits:
        found = ", ".join(f"{path} is {kind.value}" for path, kind in zip(paths, kinds, strict=True))
        raise InvalidModel(f"these files do not make one model: {found}", hint=_EXPECTED)
    return formats.pop()


def identify(path: Path) -> Kind:
    """Tells what a file is from its first bytes and the outline of its protobuf fields."""
    try:
        if path.is_dir():
            raise _foreign(path, *_describe_folder(path))
        if path.exists() and not path.is_file():
            raise _foreign(path, "a pipe or device", "save the model to a file first")
        if path.stat().st_size == 0:
            raise InvalidModel(f"{path}: the file is empty", hint=_FETCH)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _identify_content(path, data)
    except FileNotFoundError:
        raise InvalidModel(f"{path}: no such file") from None
    except OSError as error:
        raise InvalidModel(f"{path}: cannot read the file: {error.strerror}") from error


def _foreign(path: Path, what: str, hint: str) -> InvalidModel:
    return InvalidModel(f"{path}: this is {what}", hint=hint)


def _identify_content(path: Path, data: mmap.mmap) -> Kind:
    head = data[:_HEAD_BYTES]
    if head[4:8] == b"TFL3":
        if int.from_bytes(head[:4], "little") + 4 > len(data):
            raise InvalidModel(f"{path}: the TFLite model is truncated", hint=_FETCH)
        return Kind.TFLITE
    if head.lstrip(b"\0").startswith(b"PK\3\4"):
        return _identify_zip(path)
    for pattern, what, hint in _FOREIGN_BINARY:
        if re.match(pattern, head, re.DOTALL):
            raise _foreign(path, what, hint)
    if not head.strip(b"\0"):
        raise InvalidModel(
            f"{path}: the file starts with nothing but zeros, as an unfinished download does", hint=_FETCH
        )
    if re.search(rb"[\0-\x08\x0e-\x1f]", head[:4096].removesuffix(b"\x1a")):
        return _identify_protobuf(path, data)
    if _is_bare_name(data):
        return Kind.NO_LAYERS
    return _identify_text(path, head.decode("utf-8-sig", "replace"))


def _describe_folder(path: Path) -> tuple[str, str]:
    names = {each.name.lower() for each in path.iterdir()}
    if names & {"saved_model.pb", "saved_model.pbtxt"}:
        return "a TensorFlow SavedModel", foreign.SAVED_MODEL
    if "model.weights.h5" in names and "config.json" in names:
        return "an unzipped Keras model", foreign.HDF5
    if "config.json" in names:
        return "a Hugging Face model's folder", foreign.HUGGING_FACE
    return "a directory", _EXPECTED


def _identify_zip(path: Path) -> Kind:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise _foreign(path, "a truncated zip archive", _FETCH) from None
    names = {name.rpartition("/")[2] for name in members}
    if "archive_format" in names and any("/aotinductor/" in name for name in members):
        raise _foreign(path, "a program that AOTInductor has compiled", "save it with torch.export.save instead")
    if names & {"archive_format", "serialized_exported_program.json"}:
        return Kind.PT2
    if {"config.json", "metadata.json"} <= set(members) and names & {"model.weights.h5", "model.weights.npz"}:
        return Kind.KERAS
    if {"data.pkl", "constants.pkl"} <= names:
        raise _foreign(path, "a PyTorch TorchScript archive", foreign.TORCHSCRIPT)
    if "data.pkl" in names:
        raise _foreign(path, "a PyTorch checkpoint, which holds no graph", foreign.CHECKPOINT)
    if "model.weights.h5" in names:
        raise _foreign(path, "a Keras model that is repacked or lacks some of its files", _FETCH)
    raise _foreign(path, "a zip archive", _UNPACK)


def _identify_text(path: Path, text: str) -> Kind:
    # Strings lose their content and comments go, so that neither can pass for a field.
    code = re.sub(r""""[^"\r\n]*"|'[^'\r\n]*'|(#[^\r\n]*)""", lambda m: "" if m[1] else '""', text).strip()
    if not code:
        raise InvalidModel(f"{path}: the file is empty but for blank lines and comments", hint=_FETCH)
    for pattern, what, hint in _FOREIGN_TEXT:
        if re.search(pattern, code):
            raise _foreign(path, what, hint)
    if first := re.search(r"\b(op|layers?)\s*(?::\s*)?[{<\[]", code):
        return Kind.CAFFE2_TEXT if first[1] == "op" else Kind.PROTOTXT
    if re.search(r"\binput_(?:dim|shape)\b", code):
        return Kind.PROTOTXT
    if re.fullmatch(r'name\s*:\s*""', code):
        return Kind.NO_LAYERS
    raise _foreign(path, "text that is neither a Caffe prototxt nor a Caffe2 net", _EXPECTED)


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    end: int  # past the end of its message if the file was cut short


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    """The number at `at` and the place after it, which is past the data's end if that comes first."""
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    return value, len(data) + 1


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[_Field]:
    """A message's fields, up to the first that cannot be one. Their content is not read."""
    while at < min(end, len(data)):
        tag, start = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if start > len(data):
            yield _Field(0, _BYTES, len(data), start)
            return
        if number == 0 or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            return
        if wire_type == _VARINT:
            _, at = _varint(data, start)
        elif wire_type == _BYTES:
            length, start = _varint(data, start)
            at = start + length
        else:
            at = start + (8 if wire_type == _FIXED64 else 4)
        yield _Field(number, wire_type, start, at)


def _outline(data: mmap.mmap, message: _Field) -> set[tuple[int, int]]:
    return {field[:2] for field in islice(_fields(data, message.start, message.end), 10_000)}


def _is_bare_name(data: mmap.mmap) -> bool:
    first = next(_fields(data, 0, len(data)), None)
    if first is None or first[:2] != (1, _BYTES) or first.end != len(data) or len(data) > 256:
        return False
    return data[first.start :].decode(errors="replace").isprintable()


def _identify_protobuf(path: Path, data: mmap.mmap) -> Kind:
    # A successful parse proves nothing, as a V1 caffemodel parses as a Caffe2 net: wire types tell them apart.
    first: dict[tuple[int, int], _Field] = {}
    end = 0
    for field in islice(_fields(data, 0, len(data)), 1_000_000):
        first.setdefault(field[:2], field)
        end = field.end
    inner = _outline(data, first[2, _BYTES]) if (2, _BYTES) in first else set()
    if (1, _VARINT) in first and (7, _BYTES) in first:
        kind = Kind.ONNX
    elif (100, _BYTES) in first:
        kind = Kind.CAFFEMODEL
    elif (1, _VARINT) in first:
        raise _without_graph(path, data, first, end)
    elif (5, _VARINT) in inner or _holds_v0_layer(data, first):
        kind = Kind.CAFFEMODEL
    elif (4, _BYTES) in inner:
        kind = Kind.CAFFE2_BINARY
    elif _is_bare_name(data):
        kind = Kind.NO_LAYERS
    elif (1, _BYTES) in first and {(1, _BYTES), (2, _BYTES), (5, _BYTES)} <= _outline(data, first[1, _BYTES]):
        raise _foreign(path, "a TensorFlow graph", _TO_TFLITE)
    else:
        raise _unknown(path)
    if end > len(data):
        raise InvalidModel(f"{path}: this is {kind.value}, but truncated after {len(data):,} bytes", hint=_FETCH)
    return kind


def _holds_v0_layer(data: mmap.mmap, first: dict[tuple[int, int], _Field]) -> bool:
    """Caffe's oldest layers nest their settings where a Caffe2 op names an input, and have no field 4."""
    if (2, _BYTES) not in first:
        return False
    outline = _outline(data, first[2, _BYTES])
    return first[2, _BYTES].end <= len(data) and {(1, _BYTES), (3, _BYTES)} <= outline and (4, _BYTES) not in outline


def _without_graph(path: Path, data: mmap.mmap, first: dict[tuple[int, int], _Field], end: int) -> InvalidModel:
    """The error for a file that starts as an ONNX model does but has no graph."""
    if first.keys() >= {(2, _VARINT), (3, _VARINT), (4, _VARINT), (5, _BYTES)}:
        return _foreign(path, "a Caffe blob, such as a mean image", _EXPECTED)
    if end == len(data) and (2, _VARINT) in first:
        return _foreign(path, "a single tensor", _EXPECTED)
    if first.keys() == {(1, _VARINT), (2, _BYTES)} and first[2, _BYTES].end - first[2, _BYTES].start > 200:
        return _foreign(path, "a TensorFlow SavedModel", foreign.SAVED_MODEL)
    if (3, _BYTES) in first and first[3, _BYTES].end < end and (4, _VARINT) in first:
        return _foreign(path, "a Caffe solver state", "give the .caffemodel that was saved with it")
    if first[1, _VARINT].start == 1 and end >= len(data):
        return InvalidModel(
            f"{path}: the file starts as an ONNX model does, but is truncated before its graph", hint=_FETCH
        )
    return _unknown(path)


def _unknown(path: Path) -> InvalidModel:
    return InvalidModel(f"{path}: this is not a model in a known format, or it is truncated or damaged", hint=_EXPECTED)
