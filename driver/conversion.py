"""One conversion: files and options, handed to a frontend and then to a target."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from nn2code import backends, frontends, quantising
from nn2code.backends import names
from nn2code.folders import replacing
from nn2code.frontends.exporting import Source
from nn2code.frontends.exporting.export import ExportOptions
from nn2code.frontends.image import take_frames
from nn2code.frontends.image.options import ImageOptions
from nn2code.frontends.options import ReadOptions, listed
from nn2code.frontends.state import connect_states, without_wildcards
from nn2code.mir import Error, Module
from nn2code.mir.dims import MAX_SIZE, spelling_for_users
from nn2code.mir.types import BFLOAT16, FLOAT16
from nn2code.options import Options
from nn2code.quantising.report import Report
from nn2code.tracing import require_open_sizes


@dataclass(frozen=True)
class Conversion:
    source: Source
    options: Options

    @classmethod
    def of(cls, model: object, options: Options, example_inputs: Any = None, dynamic_shapes: Any = None) -> Self:
        """Refuses bad options before any file is read."""
        if options.target not in backends.TARGETS:
            raise Error(f"there is no target {options.target!r}; the targets are {listed(backends.TARGETS)}")
        backends.check_machine(options.target, options.machine)
        if options.single_file and options.target not in ("cpp", "c"):
            raise Error(f"--single-file is for the cpp target, not for {options.target}")
        if options.fp16 and options.bf16:
            raise Error("choose one of --fp16 and --bf16")
        if options.name is not None:
            names.check_name(options.name)
        if options.context is not None and not (options.decoder and 0 < options.context <= MAX_SIZE):
            raise Error(f"--context takes a number of tokens from 1 to {MAX_SIZE:,}, and needs --decoder")
        if options.decoder and options.target not in ("cpp", "numpy", "cuda"):
            raise Error(f"--decoder needs open sizes, which the {options.target} target lacks", hint="use --target cpp")
        quantising.check_options(options)
        shapes = {name: (size,) if isinstance(size, int) else size for name, size in options.input_dims.items()}
        options = replace(options, input_dims=shapes)
        if isinstance(options.outputs, str):
            options = replace(options, outputs=[options.outputs])
        if isinstance(options.keep_float, str):
            options = replace(options, keep_float=[options.keep_float])
        return cls(Source(model, ExportOptions(example_inputs, dynamic_shapes, shapes)), options)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.source.files

    def changed(self, **options: Any) -> Self:
        return replace(self, options=replace(self.options, **options))

    def read_options(self) -> ReadOptions:
        states = without_wildcards(self.options.states, self.files)
        return replace(ReadOptions(**self._shared_with(ReadOptions)), states=states)

    def read(self, progress: Callable[[str], None] = lambda doing: None) -> Module:
        return self.read_with_report(progress)[0]

    @spelling_for_users()
    def read_with_report(self, progress: Callable[[str], None]) -> tuple[Module, Report | None]:
        """The report is that of --int8."""
        return quantising.quantise(self._read_floats(), self.options, progress)

    def _read_floats(self) -> Module:
        image, options = ImageOptions(**self._shared_with(ImageOptions)), self.read_options()
        if options.decoder:
            module = frontends.read(self.files, options)
        else:
            hidden = [name for name in options.states if options.outputs and name not in options.outputs]
            module = frontends.read(self.files, replace(options, outputs=[*options.outputs, *hidden]))
            module = connect_states(module, options.states, hidden)
        if export := self.source.export:
            require_open_sizes(export)
            module = replace(module, notes=[*export.notes, *module.notes])
        return take_frames(module, image, is_narrowed=self.options.fp16 or self.options.bf16)

    def target_options(self) -> backends.TargetOptions:
        options = self._shared_with(backends.TargetOptions)
        options["name"] = self.options.name or names.model_name(self.source.name)
        options["weights_dtype"] = FLOAT16 if self.options.fp16 else BFLOAT16 if self.options.bf16 else None
        return backends.TargetOptions(**options)

    @spelling_for_users()
    def write(self, folder: Path, progress: Callable[[str], None] = lambda doing: None) -> list[str]:
        with replacing(folder) as staging:
            progress("Reading the model")
            module, report = self.read_with_report(progress)
            if report:
                report.write(staging)
            progress(f"Optimising and writing {self.options.target}")
            notes = backends.generate(module, staging, self.target_options())
        return list(dict.fromkeys([*module.notes, *notes]))

    def _shared_with(self, other: Any) -> dict[str, Any]:
        shared = {field.name for field in fields(other)} & {field.name for field in fields(Options)}
        return {name: getattr(self.options, name) for name in shared}
