"""Exports a Keras model of the torch backend.

`Model.export` calls the same exporter, but traces every open size as 1, which a window does not fit. It also loses the
layers' names, and fails on layer norm.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nn2code.frontends.exporting.export import Arrays

_SIZES = (64, 224, 8)
"""For open axes other than the batch. The first that the model takes is traced."""


def export(keras: Any, model: Any, signature: list[Any], path: Path) -> list[Arrays]:
    """Gives the inputs that were traced, and inputs of other sizes, if any size is open."""
    import torch

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *given: Any) -> Any:
            return tuple(keras.tree.flatten(model(*keras.tree.pack_sequence_as(signature, given), training=False)))

    class FixedNorms(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in (torch.nn.functional.layer_norm, torch.nn.functional.rms_norm):
                args = (args[0], [int(size) for size in args[1]], *args[2:])
            return function(*args, **kwargs or {})

    specs, flat = keras.tree.flatten(signature), Flat()
    for size in _SIZES:
        example = tuple(map(keras.ops.convert_to_tensor, _inputs(specs, 2, size).values()))
        try:
            flat(*example)
            break
        except Exception:
            if size == _SIZES[-1]:
                raise
    axes = {x.name: {i: f"{x.name}_{i}" if i else "batch" for i, n in enumerate(x.shape) if n is None} for x in specs}
    with _scopes(model), FixedNorms():
        torch.onnx.export(flat, example, str(path), input_names=list(axes), dynamic_axes=axes, dynamo=False)
    return [_inputs(specs, 2, size), _inputs(specs, 3, size * 3 // 2)] if any(axes.values()) else []


def _inputs(specs: Sequence[Any], batch: int, size: int) -> Arrays:
    rng = np.random.default_rng(0)
    shapes = [[(size if axis else batch) if n is None else n for axis, n in enumerate(x.shape)] for x in specs]
    return {x.name: (2 * rng.random(shape)).astype(x.dtype) for x, shape in zip(specs, shapes, strict=True)}


@contextmanager
def _scopes(model: Any) -> Iterator[None]:
    """Tells PyTorch's tracer of the layers, which are not its submodules."""
    import torch

    def enter(layer: Any, *_: Any) -> None:
        if state := torch._C._get_tracing_state():
            state.push_scope(f"{type(layer).__name__}::{layer.name}")

    def leave(*_: Any) -> None:
        if state := torch._C._get_tracing_state():
            state.pop_scope()

    with ExitStack() as hooks:
        for layer in model._flatten_layers(include_self=False):
            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield
