"""Compares generated code with a reference, and on a difference finds the layer and the stage where it starts."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from nn2code import backends, dynamic_range, rounding
from nn2code.arrays import Arrays, Slot, choose_signature, random_inputs, read_arrays, read_inputs, slots_of
from nn2code.comparison import Comparison, Tolerance
from nn2code.conversion import Conversion
from nn2code.frontends.options import listed
from nn2code.frontends.questions import kept_axes_note
from nn2code.mir import Error, Module, Value, probing
from nn2code.mir.interpreter import Interpreter
from nn2code.peers import Peer, find_peer, own_flags, without_own_flags
from nn2code.quantising.report import Distance, percent

INTERPRETER = "nn2code's unoptimised interpreter"
_ROUNDING_NOTE = (
    "some floats lie so near a half that the two sides quantise them to neighbouring integers, and later layers "
    "spread that; all else agrees"
)


@dataclass
class Fault:
    stage: str
    """"expectation", "frontend", "quantising", "pass" or "target"."""
    name: str
    """Of the pass or target."""
    layer: str | None
    detail: str


@dataclass
class Verdict:
    reference: str
    tensors: dict[str, Comparison]
    fault: Fault | None = None
    notes: list[str] = field(default_factory=list)
    reading_checked_by: str | None = None
    """The runtime or file that shows whether the model is read correctly. The interpreter shares that reading."""

    @property
    def wrong(self) -> list[str]:
        return [name for name, comparison in self.tensors.items() if not comparison.matches]

    @property
    def matches(self) -> bool:
        return not self.wrong and not self.fault


class Verifier:
    def __init__(
        self,
        conversion: Conversion,
        signature: str | None,
        rtol: float | None,
        atol: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self.conversion, self.progress = conversion, progress
        progress("Reading the model")
        self.module = conversion.read(progress)
        self.signature = choose_signature(self.module.signatures, signature)
        self.target = conversion.target_options()
        # ACL chooses Winograd's method by itself.
        looseness = 10 if self.target.target.startswith("acl") else 1
        self.tolerance = Tolerance(rtol, atol, self.target.weights_dtype, looseness)
        self.notes: list[str] = []
        self.inputs: Arrays = {}
        self._peer: Peer | None = None
        self._allowance: dynamic_range.Allowance | None = None

    def verify(self, inputs: Path | None, expect: Path | None) -> Verdict:
        if self.target.target == "cpp" and (layers := dynamic_range.rounded_by_choice(self.module)):
            return self._verify_rounded(inputs, expect, layers)
        slots = slots_of(self.signature.inputs, self.signature.graph.inputs)
        if expect and slots and not inputs:
            raise Error("--expect needs --inputs, the inputs that gave those outputs")
        self.inputs = read_inputs(inputs, slots) if inputs else self._make_up(slots)
        reference, expected = self._expected(expect)
        self.progress(f"Building and running {self.target.target}")
        got = self._run_target(self.module)
        tensors = {name: self.tolerance.compare(x, expected[name]) for name, x in got.items() if name in expected}
        if not any(x.size for x in got.values()):
            self.notes.append("every output is empty, which shows little; try other --inputs")
        verdict = Verdict(reference, tensors, notes=self.notes)
        theirs, expected = expected, self._without_dynamic_rounding(verdict, got, expected)
        if verdict.wrong and not self._excuse_rounding(verdict, got, expected, is_own=expected is not theirs):
            earlier = self._fault_before_target(expected, verdict.wrong, is_users=expect is not None)
            verdict.fault = earlier or self._bisect("target", self.target.target, verdict.wrong[0], self._run_target)
        self._vouch_for_reading(verdict)
        self._note_distance_from_floats(got)
        return verdict

    def _note_distance_from_floats(self, got: Arrays) -> None:
        if self.conversion.options.weights:
            for name, want in self._interpret(self.conversion.changed(weights=None).read()).items():
                distance = percent(Distance().add(got[name], want).error)
                self.notes.append(f"with --weights, output {name!r} is {distance} from the float model's")

    def _verify_rounded(self, inputs: Path | None, expect: Path | None, layers: set[str]) -> Verdict:
        """First with exact activations, at the usual tolerance. The code that rounds them is then held to that."""
        conversion = self.conversion.changed(exact_activations=True)
        exact = Verifier(conversion, self.signature.name, self.tolerance.rtol, self.tolerance.atol, self.progress)
        verdict = exact.verify(inputs, expect)
        if not verdict.matches:
            return verdict
        self.inputs, self.notes = exact.inputs, verdict.notes
        self.progress("Measuring the effect of 8-bit activations")
        allowance = dynamic_range.Allowance(self.module, self.signature, self.inputs, layers, {}, self.tolerance)
        got = self._run_target(self.module)
        verdict.tensors |= {name: allowance.compare(name, x, allowance.exact[name]) for name, x in got.items()}
        self.notes.append("the model lets products round their inputs to 8 bits; with --exact-activations it matches")
        if verdict.wrong:
            verdict.fault = Fault("target", self.target.target, None, "8-bit activations move the outputs too far")
        return verdict

    def _allow_kept_axes(self, reference: str, expected: Arrays) -> Arrays:
        outputs = zip(self.signature.outputs, self.signature.graph.outputs, strict=False)
        if not any(kept_axes_note(port.name, y.rank) in self.module.notes for port, y in outputs):
            return expected
        got = self._interpret(self.module)
        shaped = {name: self._with_kept_axes(name, got[name], x) for name, x in expected.items() if name in got}
        for name, x in shaped.items():
            if x.shape != expected[name].shape:
                self.notes.append(
                    f"output {name!r} is {list(x.shape)} where {reference} has {list(expected[name].shape)}: its rank "
                    "is fixed, so it keeps axes of size 1, and only its values are compared; --input-dim removes them"
                )
        return {**expected, **shaped}

    def _with_kept_axes(self, name: str, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Only where the frontend said that it keeps axes. Anywhere else, another rank is a fault."""
        is_kept = ours.ndim != theirs.ndim and kept_axes_note(name, ours.ndim) in self.module.notes
        return theirs.reshape(ours.shape) if is_kept and ours.squeeze().shape == theirs.squeeze().shape else theirs

    def _vouch_for_reading(self, verdict: Verdict) -> None:
        """Where only our own options keep the runtime from being the reference, it checks the model without them."""
        if verdict.reference != INTERPRETER:
            verdict.reading_checked_by = verdict.reference
            return
        if not verdict.matches or not (flags := own_flags(self.conversion)):
            return
        try:
            plain = without_own_flags(self.conversion).changed(target="numpy", fp16=False, bf16=False)
            find_peer(plain)
            found = Verifier(plain, self.signature.name, self.tolerance.rtol, self.tolerance.atol, self.progress)
            reading = found.verify(None, None)
        except Error:
            return
        if reading.reading_checked_by:
            verb = "matches" if reading.matches else "differs from"
            self.notes.append(f"without {flags}, on random inputs, the model {verb} {reading.reference}")
            verdict.reading_checked_by, verdict.fault = reading.reference, reading.fault

    def _without_dynamic_rounding(self, verdict: Verdict, got: Arrays, expected: Arrays) -> Arrays:
        """What the target should give: the interpreter's outputs, if the reference differs from them only by that."""
        if not verdict.wrong or verdict.reference == INTERPRETER or self.tolerance.atol is not None:
            return expected
        if not (layers := dynamic_range.layers(self.conversion.files, from_a_file=self._peer is None)):
            return expected
        self.progress("Measuring the effect of 8-bit activations")
        self._allowance = dynamic_range.Allowance(
            self.module, self.signature, self.inputs, layers, self._named_values(), self.tolerance
        )
        own, names = self._interpret(self.module), verdict.tensors.keys() & got.keys()
        readings = {name: self._allowance.compare(name, own[name], expected[name]) for name in names}
        if not all(found.matches for found in readings.values()):
            verdict.tensors |= {name: self._allowance.compare(name, got[name], expected[name]) for name in names}
            verdict.tensors |= {name: found for name, found in readings.items() if not found.matches}
            return expected
        self.notes.append(
            f"{verdict.reference} rounds activations to 8 bits, so the code is also held to {INTERPRETER}"
        )
        for name in names:
            found = self.tolerance.compare(got[name], own[name])
            verdict.tensors[name] = readings[name] if found.matches else found
        return own

    def _named_values(self) -> dict[Value, str]:
        graph = self.signature.graph
        named = {value: value.name for node in graph.nodes for value in node.outputs if value.name}
        return named | {value: port.name for port, value in zip(self.signature.outputs, graph.outputs, strict=False)}

    def _compare_with_peer(self, name: str, ours: np.ndarray, theirs: np.ndarray) -> Comparison:
        theirs = self._with_kept_axes(name, ours, theirs)
        return self._allowance.compare(name, ours, theirs) if self._allowance else self.tolerance.compare(ours, theirs)

    def _excuse_rounding(self, verdict: Verdict, got: Arrays, expected: Arrays, is_own: bool) -> bool:
        """Passes the outputs if both sides are right, given the way that each has rounded floats next to a half."""
        values = rounding.rounded_values(self.signature.graph)
        if not values or not verdict.tensors.keys() <= got.keys() & expected.keys():
            return False
        self.progress("Checking how values are rounded")

        def explains(chosen: dict[Value, np.ndarray], outputs: Arrays) -> bool:
            right = rounding.follow(self.module, self.signature.name, self.inputs, chosen, self.tolerance)
            return all(self.tolerance.compare(outputs[name], right[name]).matches for name in verdict.tensors)

        # The interpreter's own outputs need no explaining. The target comes last, since it has to be built again.
        is_own |= verdict.reference == INTERPRETER
        if not is_own and not explains(self._rounded_by_peer(values, list(got)), expected):
            return False
        if not explains(self._rounded_by_target(values), got):
            return False
        for name in verdict.wrong:
            found_wrong = verdict.tensors[name]
            verdict.tensors[name] = replace(found_wrong, matches=True, summary=f"by rounding, {found_wrong.summary}")
        self.notes.append(_ROUNDING_NOTE)
        return True

    def _rounded_by_peer(self, values: Sequence[Value], outputs: Sequence[str]) -> dict[Value, np.ndarray]:
        try:
            found = self._run_peer(find_peer(self.conversion), [*(x.name for x in values if x.name), *outputs])
        except Error:
            return {}
        return {value: found[value.name] for value in values if value.name in found}

    def _rounded_by_target(self, values: Sequence[Value]) -> dict[Value, np.ndarray]:
        probed, ports = probing.with_probes(self.module, self.signature, values)
        try:
            found = self._run_target(probed)
        except Error:  # a dump's target may not run here
            return {}
        return {value: found[port] for value, port in zip(values, ports, strict=True)}

    def _fault_before_target(self, expected: Arrays, wrong: list[str], is_users: bool) -> Fault | None:
        """Goes through the stages in order. The first whose results differ is at fault."""
        wrong = [name for name in wrong if name in expected]

        def first_difference(module: Module) -> str | None:
            got = self._interpret(module)
            return next((n for n in wrong if not self.tolerance.compare(got[n], expected[n]).matches), None)

        self.progress("Checking the frontend")
        if output := first_difference(self.module):
            return self._frontend_fault(output, expected, is_users)
        for name, stage in backends.stages(self.module, self.target):
            self.progress(f"Checking pass {name}")
            if output := first_difference(stage):
                return self._bisect("pass", name, output, partial(self._interpret_after, name))
        return None

    def _make_up(self, slots: Sequence[Slot]) -> Arrays:
        inputs = random_inputs(slots, lambda trial: Interpreter(self.module)(trial, self.signature.name))
        shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in inputs.items())
        self.notes.append(f"the inputs are random ({shapes}); --inputs gives your own")
        return inputs

    def _read_expected(self, path: Path) -> Arrays:
        names = [port.name for port in self.signature.outputs]
        expected = read_arrays(path, slots_of(self.signature.outputs, self.signature.graph.outputs))
        if expected.keys().isdisjoint(names):
            raise Error(f"{path} holds none of the outputs {listed(names)}, but {listed(expected)}")
        if missing := [name for name in names if name not in expected]:
            self.notes.append(f"{path} lacks {listed(missing)}, which is not compared")
        return expected

    def _expected(self, path: Path | None, is_first_run: bool = True) -> tuple[str, Arrays]:
        """The reference's name, and its outputs."""
        if path:
            return str(path), self._allow_kept_axes(str(path), self._read_expected(path))
        try:
            if not is_first_run:
                raise Error("the run starts from a state that earlier runs left")
            self._peer = find_peer(self.conversion)
            self.progress(f"Running {self._peer.name}")
            names = [port.name for port in self.signature.outputs]
            expected = self._run_peer(self._peer, names)
            if missing := [name for name in names if name not in expected]:
                lack = f"{self._peer.name} gives no tensor of numbers for {listed(missing)}"
                if not expected:
                    raise Error(lack)
                self.notes.append(f"{lack}, which is not compared")
            return self._peer.name, self._allow_kept_axes(self._peer.name, expected)
        except Error as error:
            self._peer = None
            self.notes.append(f"the reference is nn2code's own interpreter: {error}")
        self.progress("Running the interpreter")
        return INTERPRETER, self._interpret(self.module)

    def _run_peer(self, peer: Peer, tensors: Sequence[str]) -> Arrays:
        states = {state.name: state.initial for state in self.module.states}
        return peer.run(self.conversion, states | self.inputs, self.signature.name, tensors)

    def _interpret(self, module: Module) -> Arrays:
        return Interpreter(module)(self.inputs, self.signature.name)

    def _interpret_after(self, last: str, module: Module) -> Arrays:
        return self._interpret(self._after(module, last))

    def _after(self, module: Module, last: str | None) -> Module:
        for name, module in backends.stages(module, self.target):  # noqa: B007, B020
            if name == last:
                break
        return module

    def _run_target(self, module: Module) -> Arrays:
        with tempfile.TemporaryDirectory(prefix="nn2code-", ignore_cleanup_errors=True) as folder:
            notes = backends.generate(module, Path(folder), self.target)
            self.notes += notes if module is self.module else []
            model, inputs = backends.load(Path(folder)), self.inputs
            if module.decoding and len(module.signatures[0].outputs) == 1 and inputs["input_ids"].shape[1] > 1:
                model({**inputs, "input_ids": inputs["input_ids"][:, :-1]})  # so that the last token reads a cache
                inputs = {**inputs, "input_ids": inputs["input_ids"][:, -1:]}
            return model(inputs, signature=self.signature.name)

    def _frontend_fault(self, output: str, expected: Arrays, is_users: bool) -> Fault:
        graph, peer, named = self.signature.graph, self._peer, self._named_values()
        ours = probing.trace(self.module, self.signature, self.inputs, named)
        # The user's file may hold inner tensors too.
        theirs, has_layers = expected, any(named[x] in expected for x in ours if x not in graph.outputs)
        with suppress(Error):
            peer = peer or find_peer(self.conversion)
            theirs, has_layers = self._run_peer(peer, [output, *(named[x] for x in ours)]), True
            if (
                is_users
                and self._compare_with_peer(output, self._interpret(self.module)[output], theirs[output]).matches
            ):
                detail = f"{peer.name} agrees with nn2code; check the inputs' channel order, layout and scaling"
                return Fault("expectation", "", None, detail)
        for value, array in ours.items() if has_layers else ():
            name = named[value]
            if name in theirs and not (found := self._compare_with_peer(name, array, theirs[name])).matches:
                return Fault("frontend", "", _layer_of(value), f"tensor {name!r}: {found.summary}")
        detail = "check the inputs' channel order, layout and scaling; inner tensors in --expect would name the layer"
        return Fault("frontend", "", None, detail)

    def _bisect(self, stage: str, name: str, output: str, run: Callable[[Module], Arrays]) -> Fault:
        graph = self.signature.graph
        candidates = probing.layer_results(graph)
        right = probing.trace(self.module, self.signature, self.inputs, candidates)
        seen: dict[Value, Comparison] = {}

        def is_wrong(value: Value) -> bool:
            self.progress(f"Checking layer {_layer_of(value)}")
            probed, (port,) = probing.with_probes(self.module, self.signature, [value])
            seen[value] = self.tolerance.compare(run(probed)[port], right[value])
            return not seen[value].matches

        last = graph.outputs[[port.name for port in self.signature.outputs].index(output)]
        first = probing.first_wrong(last, candidates, is_wrong)
        return Fault(stage, name, _layer_of(first), seen[first].summary if first in seen else f"it gives {output!r}")


def _layer_of(value: Value) -> str | None:
    return value.producer.source if value.producer else None
