"""Runs a module many times, by the quicker way."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nn2code import backends
from nn2code.arrays import Arrays
from nn2code.backends.cpp.build import Toolchain
from nn2code.mir import Error, Graph, Module
from nn2code.mir.dims import substitute, symbols_of
from nn2code.mir.interpreter import Interpreter

Run = Callable[[Arrays], Arrays]
_WORTH_BUILDING = 3e10
"""In the units of `_work`: about the seconds that a build takes."""
_PER_ELEMENT, _PER_NODE, _OPEN_SIZE = 100, 500_000, 64


def _work(graph: Graph) -> float:
    """The interpreter's time, in multiply-adds. It is no clock, so that each conversion makes the same choice."""
    total = 0.0
    for node in graph.nodes:
        count = sum(y.type.size * _PER_ELEMENT for y in node.outputs)
        count += node.op.multiply_adds([x.type for x in node.inputs], node.output.type) if node.outputs else 0
        total += _PER_NODE + float(substitute(count, dict.fromkeys(symbols_of(count), _OPEN_SIZE)))
        total += max(map(_work, node.op.graphs), default=0) * (_OPEN_SIZE if hasattr(node.op, "trips") else 1)
    return total


@contextmanager
def running(module: Module, runs: int, notes: list[str]) -> Iterator[tuple[Run, Callable[[], None]]]:
    """Gives the model, and what resets its state."""
    is_built = _work(module.signatures[0].graph) * runs > _WORTH_BUILDING
    try:
        is_built = is_built and bool(Toolchain.of_host())
    except Error:
        notes.append("calibration is slow without a C++ compiler")
        is_built = False
    if not is_built:
        interpreter = Interpreter(module)
        yield interpreter, interpreter.reset
        return
    with tempfile.TemporaryDirectory(prefix="nn2code-", ignore_cleanup_errors=True) as folder:
        backends.generate(module, Path(folder), backends.TargetOptions("cpp", "calibration", machine="native"))
        model = backends.load(Path(folder))
        yield model, model.reset
