from pathlib import Path
from typing import Annotated

import typer

from nn2code.commands import terminal
from nn2code.commands.parameters import Files, Json, with_model_options
from nn2code.options import Options


@with_model_options
def convert(
    files: Files,
    options: Options,
    folder: Annotated[Path, typer.Option("-o", "--folder", metavar="DIR", help="New, empty or an earlier output.")],
    json: Json = False,
) -> None:
    """Compile a model into a folder of sources."""
    from dataclasses import asdict

    from nn2code.backends.manifest import Manifest
    from nn2code.conversion import Conversion
    from nn2code.quantising.report import Report

    with terminal.progress() as progress:
        notes = Conversion.of(files, options).write(folder, progress)
    manifest = Manifest.read(folder)
    size = sum((folder / file).stat().st_size for file in manifest.files)
    if json:
        report = {key: getattr(manifest, key) for key in ("target", "name", "arena_bytes", "flash_bytes", "files")}
        signatures = [asdict(signature) for signature in manifest.signatures]
        if options.int8:
            report["quantisation"] = asdict(Report.read(folder))
        return terminal.print_json({**report, "signatures": signatures, "bytes": size, "notes": notes})
    terminal.notes(notes)
    is_stated = manifest.arena_bytes is not None and manifest.flash_bytes is None
    arena = f"; it runs in {terminal.size(manifest.arena_bytes or 0)} beside its weights" if is_stated else ""
    terminal.say(f"Wrote {manifest.name} for {manifest.target} to {folder} ({terminal.size(size)}{arena}).", "green")
    if manifest.flash_bytes is not None:
        terminal.say(f"Flash: about {manifest.flash_bytes:,} bytes, of which {manifest.weights_bytes:,} are weights.")
        terminal.say(f"RAM: {manifest.arena_bytes:,} bytes of arena and about 500 of stack, beside your own input.")
    terminal.ports(manifest.signatures)
    terminal.say(f"{folder / 'README.md'} says how to use it in a program. To try it now:")
    terminal.say("  " + terminal.command_line("nn2code", "bench", folder), "bold")
