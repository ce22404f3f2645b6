"""Runs a model on its own framework's runtime, for `verify` to compare with."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from nn2code.arrays import Arrays
from nn2code.conversion import Conversion
from nn2code.frontends.detect import detect
from nn2code.frontends.options import ReadOptions
from nn2code.mir import Builder, Error


@dataclass(frozen=True)
class Peer:
    name: str
    _run: Callable[[Conversion, Arrays, str, Sequence[str]], Arrays]

    def run(self, conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
        """Those of `tensors`, outputs or inner ones, that the runtime can give."""
        try:
            with redirect_stdout(io.StringIO()):  # ONNX Runtime prints some failures
                return self._run(conversion, inputs, signature, tensors)
        except Error:
            raise
        except Exception as error:  # their errors share no narrower base
            reason = str(error).strip().partition("\n")[0][:300]
            raise Error(f"{self.name} cannot run this model: {reason}") from error


def find_peer(conversion: Conversion) -> Peer:
    """Raises `Error` with the reason if there is none."""
    options, format = conversion.options, detect(conversion.files)
    if format not in _PEERS:
        raise Error("only --expect can give the framework's own results for a Caffe or Caffe2 model")
    peer, module, package = _PEERS[format]
    for field in ("image_input", "tflite_micro"):
        if getattr(options, field, None):
            raise Error(f"{peer.name} has nothing like --{field.replace('_', '-')}")
    if not find_spec(module):
        raise Error(f"to compare with {peer.name}, install it: pip install {package}")
    return peer


def _constant(conversion: Conversion, name: str, dtype: np.dtype, shape: Sequence[int | None] | None) -> np.ndarray:
    """The array that --input-value stands for."""
    options = ReadOptions(input_dims=conversion.options.input_dims, input_values=conversion.options.input_values)
    return np.asarray(options.declare_input(Builder(), name, dtype, shape).data)


def _onnx_runtime(conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnx
    import onnxruntime

    from nn2code.frontends.onnx import _declared_type

    path, feeds = conversion.files[0], dict(inputs)
    model = onnx.load_model(path, format="protobuf", load_external_data=False)
    graph = model.graph
    for x in graph.input:
        if x.name in conversion.options.input_values:
            feeds[x.name] = _constant(conversion, x.name, *_declared_type(x.type))
        if x.name in conversion.options.input_dims:
            x.type.tensor_type.ClearField("shape")
    if conversion.options.outputs:
        _cut(graph, tensors)
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors))

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.resolve().parent))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    taken = {x.name for x in graph.input}
    results = session.run(None, {name: x for name, x in feeds.items() if name in taken})
    return {y.name: x for y, x in zip(graph.output, results, strict=True) if isinstance(x, np.ndarray)}


def _cut(graph: Any, tensors: Sequence[str]) -> None:
    """Drops the nodes after a cut, which the runtime may not know either."""
    from nn2code.frontends.onnx.ordering import needed_nodes

    nodes = needed_nodes(list(graph.node), tensors, lambda name: True)
    del graph.node[:]
    graph.node.extend(nodes)


def _lite_rt(conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    from nn2code.frontends.tflite.model import load

    path, values = conversion.files[0], conversion.options.input_values
    model = load(path)
    for operands in ([g.tensors[i] for i in op.inputs if i is not None] for g in model.subgraphs for op in g.operators):
        if any(x.scales and x.data is not None and operands[0].type == "float32" != x.type for x in operands):
            raise Error("LiteRT rounds the float inputs of layers with integer weights to 8 bits, and nn2code does not")
    chosen = next((s for s in model.signatures if s.name == signature), None)
    number = chosen.subgraph if chosen else 0
    graph = model.subgraphs[number]
    aliases = {index: alias for alias, index in chosen.inputs.items()} if chosen else {}
    feeds = {}
    for index in graph.inputs:
        x = graph.tensors[index]
        shape = [None if axis in x.open_axes else size for axis, size in enumerate(x.shape)]
        fixed = next((name for name in (x.name, aliases.get(index)) if name in values), None)
        unused = np.zeros(x.shape, x.dtype)
        feeds[index] = _constant(conversion, fixed, x.dtype, shape) if fixed else inputs.get(x.name, unused)

    net = Interpreter(
        model_content=path.read_bytes(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    if number:
        net.get_signature_runner(signature)(**{aliases[index]: array for index, array in feeds.items()})
    else:
        for index, array in feeds.items():
            net.resize_tensor_input(index, array.shape)
        net.allocate_tensors()
        for index, array in feeds.items():
            net.set_tensor(index, array)
        net.invoke()
    places = {x.name: index for index, x in enumerate(graph.tensors)}
    places |= {graph.tensors[index].name: index for index in graph.outputs}
    return {name: _tensor(net, places[name], number) for name in tensors if name in places}


def _tensor(net: Any, index: int, subgraph: int) -> np.ndarray:
    try:
        return net.get_tensor(index, subgraph)
    except ValueError:  # LiteRT refuses to hand out a tensor with no elements
        details = next(x for x in net.get_tensor_details(subgraph) if x["index"] == index)
        if 0 not in details["shape"]:
            raise
        return np.zeros(details["shape"], details["dtype"])


_PEERS = {
    "onnx": (Peer("ONNX Runtime", _onnx_runtime), "onnxruntime", "onnxruntime"),
    "tflite": (Peer("LiteRT", _lite_rt), "ai_edge_litert", "ai-edge-litert"),
}
