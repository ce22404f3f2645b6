"""Keras 3 models, on whichever backend Keras has."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nn2code.frontends.exporting import keras_tracing
from nn2code.frontends.exporting.export import Arrays, Export, ExportOptions, calling, require_packages, unique
from nn2code.frontends.onnx.ordering import subgraphs
from nn2code.mir import Error

_BACKENDS = {"tensorflow": ("tensorflow", "tf2onnx"), "torch": ("torch",), "jax": ("jax", "jax2onnx")}
"""With what each needs to export, best first."""


def export(model: Any, path: Path, options: ExportOptions) -> Export:
    keras = _import_keras()
    if isinstance(model, Path):
        model = _load(keras, model, path.with_name("model.keras"))
    if not model.built:
        raise Error("the Keras model is not built", hint="give it a keras.Input, or call it once")
    with calling("Keras cannot export the model"):
        signature, traced = _signature(keras, model, options), []
        output_names = _output_names(keras, model, signature)
        if keras.backend.backend() == "torch":
            traced = keras_tracing.export(keras, model, signature, path)
        else:
            model.export(str(path), format="onnx", verbose=False, input_signature=signature)
    proto = onnx.load_model(path, load_external_data=False)
    for graph in _graphs(proto.graph):
        _spell_out_erfc(graph)
    _rename(proto.graph, {layer.name for layer in model._flatten_layers(include_self=False)}, output_names)
    path.write_bytes(proto.SerializeToString())
    run = partial(_run, keras, model, signature, [y.name for y in proto.graph.output])
    return Export(path, model.name, "Keras", run, traced)


def _import_keras() -> Any:
    if "keras" not in sys.modules:
        usable = [name for name, packages in _BACKENDS.items() if all(map(find_spec, packages))]
        if not os.environ.get("KERAS_BACKEND"):
            require_packages("a Keras model", "keras", *(() if usable else _BACKENDS["tensorflow"]))
            os.environ["KERAS_BACKEND"] = usable[0]
        require_packages("a Keras model", "keras", *_BACKENDS.get(os.environ["KERAS_BACKEND"], ()))
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with calling("Keras does not start"):
        import keras
    require_packages("exporting a Keras model", *_BACKENDS.get(keras.backend.backend(), ()))
    return keras


def _load(keras: Any, path: Path, spare: Path) -> Any:
    hint = "a model with layers of your own converts from Python: nn2code.convert(model, folder)"
    with calling(f"{path}: Keras {keras.__version__} cannot load it", hint):
        if path.suffix != ".keras":  # Keras goes by the name
            spare.write_bytes(path.read_bytes())
            path = spare
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)


def _signature(keras: Any, model: Any, options: ExportOptions) -> list[Any]:
    """The arguments of a call. Keras's own choice would open a fixed batch, and lose the names of a dict's inputs."""
    from keras.src.export.export_utils import get_input_signature

    own = getattr(getattr(model, "_functional", model), "_inputs_struct", None)
    structure = get_input_signature(model) if own is None else [own]
    taken: set[str] = set()

    def spec(path: Sequence[object], x: Any) -> Any:
        is_named = x.name and not x.name.startswith("keras_tensor")
        name = unique(path[-1] if isinstance(path[-1], str) else x.name if is_named else "input", taken)
        return keras.InputSpec(dtype=x.dtype, shape=tuple(options.input_dims.get(name, x.shape)), name=name)

    return keras.tree.pack_sequence_as(structure, [spec(*item) for item in keras.tree.flatten_with_path(structure)])


def _output_names(keras: Any, model: Any, signature: list[Any]) -> list[str]:
    """A dict's keys, or else the last layers' names."""
    outputs = getattr(getattr(model, "_functional", model), "_outputs_struct", None)
    if outputs is None:  # a subclass, which shows its outputs only when called
        with suppress(Exception):
            given = keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), signature)
            paths = [path for path, _ in keras.tree.flatten_with_path(model.compute_output_spec(*given))]
            return [path[-1] for path in paths if path and isinstance(path[-1], str)]
        return []
    return [
        path[-1] if path and isinstance(path[-1], str) else y._keras_history.operation.name
        for path, y in keras.tree.flatten_with_path(outputs)
    ]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def _rename(graph: onnx.GraphProto, layers: set[str], output_names: list[str]) -> None:
    """A node takes the names of the layers in its scope, or else those of the next node that reads it."""

    def layer_of(name: str) -> str:
        return "/".join(part for part in name.split("/")[:-1] if part in layers)

    nodes = [node for each in _graphs(graph) for node in each.node]
    readers: dict[str, str] = {}
    for node in reversed(nodes):
        # tf2onnx folds a batch norm into the convolution before it, whose name then lives on only in its weights'.
        own = (node.op_type == "Conv" and layer_of(node.input[1])) or layer_of(node.name)
        node.name = own or next((readers[y] for y in node.output if y in readers), node.name)
        readers |= dict.fromkeys(node.input, node.name)
    count, inputs = len(graph.output), {x.name for x in graph.input}
    if len(output_names) != count:
        output_names = [f"output_{i}" for i in range(count)] if count > 1 else ["output"]
    taken = inputs | {name for node in nodes for name in (*node.input, *node.output)}
    for y, name in zip(graph.output, output_names, strict=True):
        if y.name != name:
            name = unique(name, taken)
            graph.node.append(onnx.helper.make_node("Identity", [y.name], [name], name))
            y.name = name


def _spell_out_erfc(graph: onnx.GraphProto) -> None:
    """tf2onnx passes on TensorFlow's op for GELU, which ONNX lacks."""
    make, one = onnx.helper.make_node, onnx.numpy_helper.from_array(np.ones((), np.float32))
    for place, node in reversed([(i, node) for i, node in enumerate(graph.node) if node.op_type == "Erfc"]):
        (x,), (y,), name = node.input, node.output, node.name
        del graph.node[place]
        graph.node.insert(place, make("Sub", [f"{y} like", f"{y} erf"], [y], name))
        graph.node.insert(place, make("Erf", [x], [f"{y} erf"], name))
        graph.node.insert(place, make("CastLike", [f"{y} one", x], [f"{y} like"], name))
        graph.node.insert(place, make("Constant", [], [f"{y} one"], name, value=one))


def _run(keras: Any, model: Any, signature: list[Any], output_names: Sequence[str], inputs: Arrays) -> Arrays:
    with calling("Keras cannot run the model"):
        given = [keras.ops.convert_to_tensor(inputs[spec.name]) for spec in keras.tree.flatten(signature)]
        arguments = keras.tree.pack_sequence_as(signature, given)
        results = keras.tree.flatten(model(*arguments, training=False))
        return {name: keras.ops.convert_to_numpy(y) for name, y in zip(output_names, results, strict=True)}
