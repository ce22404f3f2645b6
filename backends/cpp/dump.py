"""Reads what a build with NN2CODE_DUMP recorded, through runtime/dump.h. Other lines of a log are skipped."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nn2code.backends.cpp.arguments import DTYPE_NUMBERS
from nn2code.mir import Error, Graph, Value

_LINE = re.compile(rb"@nn2code (run|tensor|data) ([0-9a-f ]*)")
_DTYPES = {number: name for name, number in DTYPE_NUMBERS.items()}


def numbered(graph: Graph) -> list[Value]:
    """A tensor's number in a dump is its place here. The graph's outputs come last."""
    return [*graph.inputs, *(value for node in graph.nodes for value in node.outputs), *graph.outputs]


@dataclass
class Dump:
    fingerprint: str
    signature: int
    tensors: dict[int, np.ndarray] = field(default_factory=dict)
    """In running order."""


def read_dump(path: Path) -> Dump:
    """The file's last run. A last tensor that was cut short is left out."""
    run: list[bytes] = []
    records: list[tuple[bytes, list[bytes]]] = []
    try:
        with path.open("rb") as file:
            for kind, text in (match.groups() for match in map(_LINE.search, file) if match):
                if kind == b"run":
                    run, records = text.split(), []
                elif kind == b"tensor":
                    records.append((text, []))
                elif records:
                    records[-1][1].append(text.strip())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    if len(run) != 2 or not run[1].isdigit():
        raise Error(f"{path} holds no dump", hint="build the model with -DNN2CODE_DUMP and run it; save a log as UTF-8")
    dump = Dump(run[0].decode(), int(run[1]))
    for place, (heading, lines) in enumerate(records, 1):
        try:
            number, code, *shape = map(int, heading.split())
            data, dtype = bytes.fromhex(b"".join(lines).decode()), np.dtype(_DTYPES[code])
            if len(data) != math.prod(shape) * dtype.itemsize:
                raise ValueError
            dump.tensors[number] = np.frombuffer(data, dtype).reshape(shape)
        except (ValueError, KeyError):
            if place < len(records):
                raise Error(f"{path} is damaged: its tensor {place} has lost or gained characters") from None
    return dump
