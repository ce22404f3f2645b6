from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from nn2code.commands import terminal
from nn2code.commands.parameters import Files, Inputs, Json, Signature, with_model_options
from nn2code.options import Options

_AT_FAULT = {
    "expectation": "the expected values, or the inputs given for them",
    "frontend": "the reading of the model, before any optimisation",
    "pass": "the pass {!r}",
    "quantising": "the quantisation, or inputs unlike its samples",
    "target": "the target {!r}",
}


@with_model_options
def verify(
    files: Files,
    options: Options,
    inputs: Inputs = None,
    expect: Annotated[
        Path | None, typer.Option("--expect", metavar="OUT.npz", help="The outputs that the inputs should give.")
    ] = None,
    dump: Annotated[
        Path | None, typer.Option("--dump", metavar="FILE", help="Check what a build with NN2CODE_DUMP recorded.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("-o", "--folder", metavar="DIR", help="Check this folder, which --int8 made.")
    ] = None,
    signature: Signature = None,
    rtol: Annotated[float | None, typer.Option("--rtol", metavar="R", min=0, help="Relative tolerance.")] = None,
    atol: Annotated[float | None, typer.Option("--atol", metavar="A", min=0, help="Absolute tolerance.")] = None,
    json: Json = False,
) -> None:
    """Check the generated code's results, and find the first layer that is wrong."""
    from nn2code.backends.manifest import Manifest
    from nn2code.conversion import Conversion
    from nn2code.dumps import DumpVerifier
    from nn2code.mir import Error
    from nn2code.quantising.verification import QuantisedVerifier
    from nn2code.verification import Verifier

    if dump and (inputs or signature):
        raise Error("a dump holds its own inputs and signature; leave out --inputs and --signature")
    if dump and options.target == "numpy":
        raise Error("the numpy target writes no dumps")
    if not folder and (folder := next((path for path in files if (path / "manifest.json").is_file()), None)):
        files = [path for path in files if path != folder]
    if not files:
        hint = f"give the model's own files; for a folder that --int8 made, add --folder {folder}"
        raise Error(f"{folder} is a folder that convert wrote, which lacks the model to compare with", hint=hint)
    if dump and folder:
        raise Error("choose one of --dump and --folder")
    with terminal.progress() as progress:
        options = replace(options, int8=True) if folder and options.calibrate else options
        settings = Conversion.of(files, options), signature, rtol, atol, progress
        if dump:
            verdict = DumpVerifier(*settings).check(dump, expect)
        elif options.int8 or folder:
            verdict = QuantisedVerifier(*settings).check(folder, inputs, expect)
        else:
            verdict = Verifier(*settings).verify(inputs, expect)
        options = replace(options, target=Manifest.read(folder).target) if folder else options
    if json:
        terminal.print_json({"matches": verdict.matches, "target": options.target, **asdict(verdict)})
    else:
        terminal.notes(verdict.notes)
        agrees = "ok" if verdict.reading_checked_by else "unconfirmed"
        rows = [(name, agrees if c.matches else "DIFFERS", c.summary) for name, c in verdict.tensors.items()]
        terminal.table(["Output", "Result", "Detail"], rows)
        subject = dump or f"The {options.target} code"
        if verdict.matches and not verdict.reading_checked_by:
            terminal.say(f"Not checked against the framework. {subject} agrees with {verdict.reference},", "yellow")
            terminal.say("which shares its reading of the file, and so would share a mistake in it.", "yellow")
        elif verdict.matches:
            terminal.say(f"{subject} matches {verdict.reference}.", "green")
        else:
            terminal.say(f"{subject} differs from {verdict.reading_checked_by or verdict.reference}.", "bold red")
        if fault := verdict.fault:
            terminal.say(f"At fault: {_AT_FAULT[fault.stage].format(fault.name)}")
            terminal.say(f"First wrong layer: {fault.layer!r}; {fault.detail}" if fault.layer else f"  {fault.detail}")
    if not verdict.matches:
        raise typer.Exit(1)
