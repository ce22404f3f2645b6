"""Verifies a run on the user's own device, from what a build with NN2CODE_DUMP recorded there."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from nn2code import backends
from nn2code.backends.cpp.dump import Dump, numbered, read_dump
from nn2code.backends.manifest import Manifest
from nn2code.backends.weights import read_fingerprint
from nn2code.comparison import Comparison
from nn2code.frontends.options import listed
from nn2code.mir import Error, Node, State, Value, probing
from nn2code.verification import Fault, Verdict, Verifier


class DumpVerifier(Verifier):
    def check(self, path: Path, expect: Path | None) -> Verdict:
        self.progress("Reading the dump")
        dump = read_dump(path)
        is_first_run = self._start_as(dump, path)
        reference, expected = self._expected(expect, is_first_run)

        self.progress("Comparing each layer")
        module = self._after(self.module, None)
        signature = module.signatures[dump.signature]
        values = numbered(signature.graph)
        first_output = len(values) - len(signature.graph.outputs)
        recorded = {values[number]: x for number, x in dump.tensors.items() if number < first_output}
        right = probing.trace(module, signature, self.inputs, recorded)
        layers = {value: self.tolerance.compare(x, right[value]) for value, x in recorded.items() if value in right}
        wrong_layers = [value for value, found in layers.items() if not found.matches]
        self.notes.append(f"{len(layers) - len(wrong_layers)} of the dump's {len(layers)} inner tensors match")

        verdict = Verdict(reference, {}, notes=self.notes)
        numbers = {port.name: number for number, port in enumerate(signature.outputs, first_output)}
        got = {name: dump.tensors[number] for name, number in numbers.items() if number in dump.tensors}
        for port in signature.outputs:
            if port.name not in got:
                verdict.tensors[port.name] = Comparison(False, None, "the dump ends before it")
            elif port.name in expected:
                verdict.tensors[port.name] = self.tolerance.compare(got[port.name], expected[port.name])
        theirs, expected = expected, self._without_dynamic_rounding(verdict, got, expected)
        if verdict.wrong and not self._excuse_rounding(verdict, got, expected, is_own=expected is not theirs):
            verdict.fault = self._fault_before_target(expected, verdict.wrong, is_users=expect is not None)
        if wrong_layers and not verdict.fault:
            first, *others = _layers_since(wrong_layers[0], recorded) or ["?"]
            fused = f" (it runs as one step with {listed(others)})" if others else ""
            verdict.fault = Fault("target", self.target.target, first, layers[wrong_layers[0]].summary + fused)
        if verdict.wrong and not verdict.fault:
            last = listed(_layers_since(list(layers)[-1], recorded) if layers else ())
            verdict.fault = Fault("target", self.target.target, None, f"no recorded layer is wrong; the last is {last}")
        self._vouch_for_reading(verdict)
        return verdict

    def _start_as(self, dump: Dump, path: Path) -> bool:
        """Takes over the run's signature, inputs and state. Gives whether that state is the initial one."""
        with tempfile.TemporaryDirectory(prefix="nn2code-") as folder:
            backends.generate(self.module, Path(folder), self.target)
            weights = Path(folder, f"{self.target.name}.weights")
            fingerprint = Manifest.read(Path(folder)).fingerprint or read_fingerprint(weights)
        if dump.fingerprint != fingerprint or dump.signature >= len(self.module.signatures):
            raise Error(f"{path} is from another model", hint="give the files, name and options that convert had")
        self.signature = self.module.signatures[dump.signature]
        ports, numbers = self.signature.inputs, range(len(self.signature.graph.inputs))
        if not all(number in dump.tensors for number in numbers):
            raise Error(f"{path} ends before the model's inputs do")
        self.inputs = {port.name: dump.tensors[number] for number, port in enumerate(ports)}
        initial = self.module.states
        states = []
        for number, stored in enumerate(self._after(self.module, None).states, len(ports)):
            x = dump.tensors[number]
            states.append(State(stored.name, np.moveaxis(x, 0, stored.first_axis) if stored.first_axis else x))
        self.module = replace(self.module, states=states)
        return all(np.array_equal(a.initial, b.initial) for a, b in zip(states, initial, strict=True))


def _layers_since(value: Value, recorded: Collection[Value]) -> list[str]:
    """The source layers between the recorded tensors before `value` and itself, first to last."""
    nodes: set[Node] = set()
    pending = [value]
    while pending:
        if (node := pending.pop().producer) and node not in nodes:
            nodes.add(node)
            pending += [x for x in node.inputs if x not in recorded]
    ordered = [node for node in (value.graph.nodes if value.graph else ()) if node in nodes]
    # A node that only moves elements may be a view, which is not recorded and cannot be wrong.
    working = [node for node in ordered if not node.op.only_moves] or ordered[-1:]
    return list(dict.fromkeys(name for node in working for name in node.sources))
