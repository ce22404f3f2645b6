"""Changes one field of a model and keeps its file well formed, so that the change gets past the parser."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite_schema
from google.protobuf import text_format
from onnx import numpy_helper

from nn2code.frontends.caffe.schema import SCHEMA as CAFFE
from nn2code.frontends.caffe2.nets import SCHEMA as CAFFE2

_INTEGERS = (0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 100, 65536, 2**31 - 1, -(2**31))
_FLOATS = (0.0, 1.0, -1.0, 0.5, 2.5, 1e-30, 1e30, np.inf, np.nan)


def edit(format, content, rng):
    """Gives None if the file cannot be parsed, or the new value does not fit its field."""
    try:
        return {"onnx": _onnx, "tflite": _tflite}.get(format, lambda *rest: _caffe(format, *rest))(content, rng)
    except Exception:
        return None


def _changed(old, rng, words=()):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int | np.integer):
        return int(old) + rng.choice((-1, 1)) if rng.random() < 0.3 else rng.choice(_INTEGERS)
    if isinstance(old, float | np.floating):
        return rng.choice(_FLOATS)
    return rng.choice([old[:0], *(word for word in words if type(word) is type(old) and len(word) < 40)])


def _edit_list(items, rng, words=()):
    at, other = rng.randrange(len(items)), rng.randrange(len(items))
    if rng.random() < 0.15:
        del items[at]
    elif rng.random() < 0.15 or not isinstance(items[at], int | float | str | bytes):
        items.append(items[other])
    else:
        items[at] = _changed(items[at], rng, words)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        for inner in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
            yield from _fields(inner)


def edit_message(root, rng):
    found = list(_fields(root))
    words = [value for *_, value in found if isinstance(value, str | bytes)]
    message, field, value = rng.choice([item for item in found if item[1].name not in ("doc_string", "producer_name")])
    if hasattr(value, "ListFields"):  # sets a field that may be absent
        message, field = value, rng.choice(value.DESCRIPTOR.fields)
        value = getattr(message, field.name)
    if isinstance(message, onnx.TensorProto) and field.name == "raw_data":
        array = numpy_helper.to_array(message).copy()
        array.flat[at] = _changed(array.flat[at := rng.randrange(array.size)].item(), rng)
        message.raw_data = array.tobytes()
    elif isinstance(value, int | float | str | bytes):
        setattr(message, field.name, _changed(value, rng, words))
    elif len(value):
        _edit_list(value, rng, words)
    else:
        value.append(rng.choice(_INTEGERS))


def _onnx(content, rng):
    edit_message(model := onnx.ModelProto.FromString(content), rng)
    return model.SerializeToString()


def _caffe(format, content, rng):
    net = CAFFE.new("NetParameter") if format == "caffe" else CAFFE2.new("NetDef")
    if is_text := content.isascii() and b"{" in content and b"\x12" not in content:
        text_format.Parse(content, net)
    else:
        net.ParseFromString(content)
    edit_message(net, rng)
    return text_format.MessageToBytes(net) if is_text else net.SerializeToString()


def _members(table):
    for name, value in vars(table).items():
        if value is not None and name != "name" and not hasattr(value, "Pack"):
            yield table, name, value
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from _members(inner)


def _tflite(content, rng):
    model = tflite_schema.ModelT.InitFromPackedBuf(content)
    parts = [part for graph in model.subgraphs for part in (*graph.operators, *graph.operators, *graph.tensors)]
    part = rng.choice([model, *parts, *(buffer for buffer in model.buffers if buffer.data is not None)])
    table, name, value = rng.choice(list(_members(part)))
    if isinstance(value, list | np.ndarray):
        is_buffer = isinstance(table, tflite_schema.BufferT)  # shapes, axes and indices are int32
        items = value.view(np.int32).tolist() if is_buffer else value if isinstance(value, list) else value.tolist()
        _edit_list(items, rng)
        setattr(table, name, np.int32(items).view(np.uint8) if is_buffer else items)
    else:
        setattr(table, name, _changed(value, rng))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
