"""Runs a TFLite model on LiteRT's reference kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nn2code.arrays import Arrays
from nn2code.conversion import Conversion
from nn2code.frontends.tflite.model import load
from nn2code.mir import Error
from nn2code.peers import fixed_input


def run(conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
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
        feeds[index] = fixed_input(conversion, fixed, x.dtype, shape) if fixed else inputs.get(x.name, unused)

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
