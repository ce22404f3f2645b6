"""The parameters that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from nn2code.options import Flag, Options

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="An .onnx, .tflite, .pt2 or .keras, a Caffe .prototxt and .caffemodel, or Caffe2's two nets.",
    ),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that convert wrote.")]
Inputs = Annotated[
    Path | None, typer.Option("--inputs", metavar="IN.npz", help="Arrays by input name. By default, random ones.")
]
Signature = Annotated[
    str | None, typer.Option("--signature", metavar="NAME", help="The entry point. By default, the first.")
]
Threads = Annotated[int | None, typer.Option("--threads", metavar="N", min=1, help="By default, one for each core.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

_FLAGS: dict[str, Flag] = {field.name: field.metadata["flag"] for field in fields(Options)}


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `options` parameter with a flag for each field of `Options`."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        from nn2code.mir.dims import spelling_for_users

        typed = {name: given.pop(name) for name in _FLAGS}
        options = {name: _parse(_FLAGS[name], item) for name, item in typed.items() if item is not None}
        with spelling_for_users():
            command(options=Options(**options), **given)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    for name, flag in _FLAGS.items():
        option = typer.Option(flag.spelling, metavar=flag.metavar, help=flag.help, rich_help_panel="Conversion")
        annotation = Annotated[flag.kind | None, option]  # type: ignore[name-defined]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parse(flag: Flag, item: Any) -> Any:
    try:
        return flag.parse(item)
    except ValueError as error:
        from nn2code.mir import Error

        raise Error(f"{flag.spelling} {flag.metavar}: {error}") from error
