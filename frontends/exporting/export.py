"""What the exporters share."""

import io
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nn2code.mir import Error

Arrays = dict[str, np.ndarray]
_MOST_LINES, _LONGEST_LINE = 6, 400


@dataclass(frozen=True)
class ExportOptions:
    example_inputs: Any = None
    dynamic_shapes: Any = None
    input_dims: Mapping[str, Sequence[int | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Export:
    path: Path
    """The ONNX file."""
    name: str
    framework: str = ""
    run: Callable[[Arrays], Arrays] | None = None
    """The model in its own framework."""
    traced: Sequence[Arrays] = ()
    """Where tracing may have fixed a size unseen: inputs of the traced sizes, then inputs of others."""
    notes: Sequence[str] = ()


def require_packages(purpose: str, *packages: str) -> None:
    if missing := " ".join(package for package in packages if not find_spec(package)):
        raise Error(f"{purpose} needs {missing.replace(' ', ' and ')}", hint=f"pip install {missing}")


@contextmanager
def calling(failure: str, hint: str | None = None) -> Iterator[None]:
    """Keeps a framework's chatter from the terminal, and makes one error of whatever it raises."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with _muted(), warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # their errors share no narrower base
        raise Error(f"{failure}: {_cause(error)}", hint=hint) from error
    finally:
        logging.disable(level)


@contextmanager
def _muted() -> Iterator[None]:
    """Their C++ writes straight to the process's own output."""
    with ExitStack() as undo, open(os.devnull, "wb") as nowhere:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            with suppress(OSError, AttributeError, ValueError):  # it is closed
                stream.flush()
                undo.callback(os.close, saved := os.dup(number))
                undo.callback(os.dup2, saved, number)
                os.dup2(nowhere.fileno(), number)
        yield


def _cause(error: BaseException) -> str:
    """An exporter wraps the cause in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip()[:_LONGEST_LINE] for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    shown = [line for line in lines if line][:_MOST_LINES]
    return f"{type(error).__name__}: " + "\n    ".join([*shown, *_model_lines(error)[-1:]])


def _model_lines(error: BaseException) -> list[str]:
    """Where the model's own code was, outermost first."""
    return [
        f"in {frame.f_code.co_qualname}, at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name in ("forward", "call")
        and frame.f_globals.get("__name__", "torch").partition(".")[0] not in ("torch", "keras", "nn2code")
    ]


def unique(name: str, taken: set[str]) -> str:
    """Takes the name, or the first of `name_2`, `name_3` and so on that is free."""
    found, count = name, 1
    while found in taken:
        count += 1
        found = f"{name}_{count}"
    taken.add(found)
    return found
