"""The layers that `--keep-float` names."""

import re
from collections.abc import Callable, Sequence

from nn2code.frontends.options import listed
from nn2code.mir import Error, Module


def named_by(patterns: Sequence[str], module: Module) -> Callable[[Sequence[str]], bool]:
    """Gives a test of whether any of some layers is named. `*` stands for any text."""
    layers = dict.fromkeys(name for s in module.signatures for node in s.graph.walk() for name in node.sources)
    named, faults = set(), []
    for pattern in patterns:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        found = set(filter(expression.fullmatch, layers))
        named |= found
        faults += [] if found else [f"--keep-float names {pattern!r}, which is no layer"]
    if faults:
        raise Error("\n".join(faults), hint=f"the layers are {listed(layers)}")
    return lambda names: not named.isdisjoint(names)
