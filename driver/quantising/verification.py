"""Holds a model that --int8 made to the float model, by the error that was measured at its conversion."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from nn2code import backends
from nn2code.arrays import Arrays, read_inputs, slots_of
from nn2code.comparison import Comparison
from nn2code.conversion import Conversion
from nn2code.mir import Error
from nn2code.quantising.report import Distance, Report, as_real, as_stored, percent
from nn2code.quantising.samples import Samples
from nn2code.verification import Fault, Verdict, Verifier

_MARGIN = 2
"""A new input may fare worse than the worst sample did."""
_LEAST_ALLOWED, _MOST_SAMPLES = 1e-3, 4


class QuantisedVerifier(Verifier):
    """Its own module is the float one."""

    def __init__(
        self,
        conversion: Conversion,
        signature: str | None,
        rtol: float | None,
        atol: float | None,
        progress: Callable[[str], None],
    ) -> None:
        if atol is not None:
            raise Error("an --int8 model is judged by its relative error: give --rtol, not --atol")
        super().__init__(conversion.changed(int8=False), signature, None, None, progress)
        self._quantising, self._allowed = conversion, rtol

    def check(self, folder: Path | None, inputs: Path | None, expect: Path | None) -> Verdict:
        if expect and not inputs:
            raise Error("--expect needs --inputs, the inputs that gave those outputs")
        samples = self._samples(inputs)
        if folder:
            return self._judge(folder, samples, expect)
        with tempfile.TemporaryDirectory(prefix="nn2code-", ignore_cleanup_errors=True) as own:
            self._quantising.write(Path(own), self.progress)
            return self._judge(Path(own), samples, expect)

    def _samples(self, inputs: Path | None) -> list[Arrays]:
        slots = slots_of(self.signature.inputs, self.signature.graph.inputs)
        if inputs:
            return [read_inputs(inputs, slots)]
        if not (path := self._quantising.options.calibrate):
            raise Error("a quantised model is only right on real inputs: give --inputs or --calibrate")
        samples = Samples(Path(path), slots, bool(self.module.states), self.progress)
        self.notes.append(f"the inputs are samples of {path} that were not calibrated on; --inputs gives your own")
        return [sample for _, sample in samples.read(samples.held_out[:_MOST_SAMPLES])]

    def _judge(self, folder: Path, samples: Iterable[Arrays], expect: Path | None) -> Verdict:
        report = Report.read(folder)
        self.progress("Building and running the integer model")
        model, distances = backends.load(folder), {name: Distance() for name in report.errors}
        (ports,) = model.manifest.signatures
        edges = ((ports.inputs, self.signature.inputs), (ports.outputs, self.signature.outputs))
        if any([p.name for p in theirs] != [p.name for p in ours] for theirs, ours in edges):
            raise Error(f"{folder} has other inputs or outputs", hint="give the files and options that convert had")
        for self.inputs in samples:
            reference, expected = self._expected(expect)
            model.reset()
            got = as_real(model(as_stored(self.inputs, ports.inputs)), ports.outputs, expected)
            distances = {name: d.add(got[name], expected[name]) for name, d in distances.items() if name in expected}
        tensors = {name: self._compare(distance, report.worst_errors[name]) for name, distance in distances.items()}
        verdict = Verdict(reference, tensors, notes=self.notes)
        if verdict.wrong:
            reading = self._fault_before_target(expected, verdict.wrong, is_users=expect is not None)
            detail = "calibrate on inputs like these; verify with --target numpy tells whether the target differs"
            verdict.fault = reading or Fault("quantising", "", None, detail)
        self._vouch_for_reading(verdict)
        return replace(verdict, notes=list(dict.fromkeys(verdict.notes)))

    def _compare(self, distance: Distance, reported: float) -> Comparison:
        allowed = max(_MARGIN * reported, _LEAST_ALLOWED) if self._allowed is None else self._allowed
        summary = f"{percent(distance.worst)} from the float model; {percent(allowed)} is allowed"
        return Comparison(distance.worst <= allowed, distance.worst, summary)
