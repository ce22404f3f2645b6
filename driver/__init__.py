"""Compiles neural networks to standalone source code."""

# The functions import what they need when called, so that `import nn2code` and `nn2code --help` are quick.

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os import PathLike

    from nn2code.backends import Model
    from nn2code.mir import Error

__version__ = "0.1.0"
__all__ = ["Error", "convert", "load"]


def convert(
    files: object,
    folder: str | PathLike[str],
    target: str = "cpp",
    name: str | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> list[str]:
    """Compiles the model in `files` into `folder`, and returns notes on the choices made.

    `files` is a path or several, or a `torch.nn.Module` with `example_inputs` and optional `dynamic_shapes`, an
    `ExportedProgram`, an `ONNXProgram`, an `onnx.ModelProto` or a Keras model.

    `options` are those of `nn2code convert`, such as `input_dims={"x": (1, 3, None, None)}`, `input_values={"rate":
    16000}`, `outputs=["pool5"]`, `states={"h_out": "h_in"}` and `fp16=True`. Raises `Error` for a bad model or option.
    """
    from pathlib import Path

    from nn2code.conversion import Conversion
    from nn2code.options import Options

    chosen = Options(target=target, name=name, **options)
    conversion = Conversion.of(files, chosen, example_inputs, dynamic_shapes)
    if not chosen.int8:
        return conversion.write(Path(folder))
    from nn2code.commands import terminal

    with terminal.progress() as progress:  # calibration may take minutes
        return conversion.write(Path(folder), progress)


def load(folder: str | PathLike[str], threads: int | None = None) -> Model:
    """The model in a converted folder, built first if need be. Call it with a dict of arrays."""
    from pathlib import Path

    from nn2code import backends

    return backends.load(Path(folder), threads=threads)


def __getattr__(name: str) -> Any:
    if name == "Error":
        from nn2code.mir import Error

        return Error
    raise AttributeError(f"module 'nn2code' has no attribute {name!r}")
