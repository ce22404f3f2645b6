"""The command line. Each command is a module of `commands`, which imports NumPy and the rest only when it runs."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from nn2code.commands import bench, convert, inspect, run, setup_acl, terminal, verify

app = typer.Typer(
    help="Compile PyTorch, Keras, Caffe, Caffe2, TFLite and ONNX models to standalone source code.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (convert.convert, run.run, verify.verify, bench.bench, inspect.inspect):
    app.command(no_args_is_help=True)(command)
app.command()(setup_acl.setup_acl)


def _show_version(asked: bool) -> None:
    if asked:
        import nn2code

        print("nn2code", nn2code.__version__)
        raise typer.Exit


def _show_cmake_dir(asked: bool) -> None:
    if asked:
        print(Path(__file__).parent.as_posix())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", callback=_show_cmake_dir, help="Show nn2code_DIR, for CMake's find_package.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    # As an exception, a request to stop lets a half-written folder be put back.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    gc.set_threshold(100_000)  # modules and graphs are many small objects that all stay
    atexit.register(gc.freeze)  # or the interpreter walks them again as it ends
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="nn2code")
    except Exception as error:
        if os.environ.get("NN2CODE_TRACEBACK"):
            raise
        terminal.fail(_describe(error))
        sys.exit(2)


def _describe(error: Exception) -> str:
    from nn2code.mir import Error

    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return f"internal error: {error!r}\n  hint: this is a bug in nn2code; NN2CODE_TRACEBACK=1 shows where"
