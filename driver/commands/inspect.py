from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nn2code.commands import terminal
from nn2code.commands.parameters import Files, Json, with_model_options
from nn2code.options import Options

if TYPE_CHECKING:
    from nn2code.backends.support import Support
    from nn2code.conversion import Conversion
    from nn2code.mir import Module
    from nn2code.survey import Survey

_PASS = "PASS is `read`, `last` or a pass's name."
_LONGEST_LEADING_NAME = 60


@with_model_options
def inspect(
    files: Files,
    options: Options,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="REPORT.html", help="Draw the graph and the arena on one page.")
    ] = None,
    mir: Annotated[str | None, typer.Option("--mir", metavar="PASS", help=f"Print MIR as text. {_PASS}")] = None,
    dot: Annotated[str | None, typer.Option("--dot", metavar="PASS", help="Print MIR in Graphviz's dot.")] = None,
    json: Json = False,
) -> None:
    """Show a model's inputs, outputs and layers, and what each target makes of it."""
    from nn2code.conversion import Conversion
    from nn2code.files import require_replaceable
    from nn2code.mir import Error, printer
    from nn2code.mir.dot import dot_text, module_boxes
    from nn2code.survey import survey, try_targets

    conversion = Conversion.of(files, options)
    if mir or dot:
        if sum(map(bool, (mir, dot, json, html))) > 1:
            raise Error("--mir and --dot each print MIR alone, without one another, --json or --html")
        module = _after(conversion, conversion.read(), mir or dot or "")
        return print(printer.module_text(module) if mir else dot_text(module_boxes(module)), end="")
    if html:
        require_replaceable(html)
    with terminal.progress() as progress:
        progress("Reading the model")
        found = survey(conversion)
        progress("Planning it")
        targets = try_targets(conversion, found)
        if html:
            progress("Drawing the graph")
            _write_page(html, conversion, found, targets)
    if json:
        report = {key: getattr(found, key) for key in ("format", "problem", "parameters", "multiply_adds")}
        support = {name: {"problem": s.problem, "arena_bytes": s.arena_bytes} for name, s in targets.items()}
        return terminal.print_json({**report, "signatures": list(map(asdict, found.signatures)), "targets": support})
    _print_layers(found)
    terminal.ports(found.signatures)
    terminal.say()
    for name, text in _facts(found, targets):
        terminal.say(f"{name}: " + text.replace("\n", "\n  "))
    terminal.notes(found.module.notes if found.module else ())
    if html:
        terminal.say(f"Wrote {html}.")


def _after(conversion: "Conversion", module: "Module", wanted: str) -> "Module":
    from nn2code import backends
    from nn2code.frontends.options import listed
    from nn2code.mir import Error

    names = ["read"]
    stages = iter(backends.stages(module, conversion.target_options()))
    while names[-1] != wanted and (stage := next(stages, None)):
        names.append(stage[0])
        module = stage[1]
    if wanted not in (names[-1], "last"):
        raise Error(f"there is no pass {wanted!r}; choose from {listed([*names, 'last'])}")
    return module


def _print_layers(found: "Survey") -> None:
    for signature in found.signatures:
        if len(found.signatures) > 1:
            terminal.say(f"Signature {signature.name!r}", "bold")
        rows = [
            (
                layer.name,
                layer.kind + (" (!)" if layer.problem else ""),
                ", ".join(layer.results) or "?",
                f"{layer.parameters:,}" if layer.parameters else "",
                "?" if layer.multiply_adds is None else f"{layer.multiply_adds:,}" if layer.multiply_adds else "",
            )
            for layer in signature.layers
        ]
        headings = ["Layer", "Kind", "Result", ">Parameters", ">Multiply-adds"]
        # TFLite's names run to hundreds of characters, and would push all else off the screen.
        first = int(any(len(layer.name) > _LONGEST_LEADING_NAME for layer in signature.layers))
        terminal.table(headings[first:] + headings[:first], [row[first:] + row[:first] for row in rows])
        terminal.say()


def _facts(found: "Survey", targets: "dict[str, Support]") -> list[tuple[str, str]]:
    unknown = "unknown" if found.problem else "unknown; --input-dim fixes open sizes"
    batch = ", with an open first axis as 1" if any("[?" in x.type_text for x in found.signatures[0].inputs) else ""
    facts = [
        ("Format", found.format),
        ("Layers", f"{sum(len(signature.layers) for signature in found.signatures):,}"),
        ("Parameters", f"{found.parameters:,}"),
        ("Multiply-adds", unknown if found.multiply_adds is None else f"{found.multiply_adds:,}{batch}"),
    ]
    if found.problem:
        return [*facts, ("No target can convert it", found.problem)]
    for name, support in targets.items():
        arena = "" if support.arena_bytes is None else f", with an arena of {terminal.size(support.arena_bytes)}"
        facts.append(
            (f"Target {name}", f"not supported\n{support.problem}" if support.problem else f"supported{arena}")
        )
    return facts


def _write_page(path: Path, conversion: "Conversion", found: "Survey", targets: "dict[str, Support]") -> None:
    from nn2code import page
    from nn2code.files import MARK, replacing_file
    from nn2code.mir.dot import module_boxes

    views = [page.graph_view("read", "As read", found.boxes)]
    support = targets[conversion.options.target]
    if found.module and not support.problem:
        boxes = module_boxes(_after(conversion, found.module, "last"))
        views.append(page.graph_view("optimised", f"Optimised for {conversion.options.target}", boxes))
    if support.buffers:
        views.append(page.arena_view("Arena", support.buffers))
    first = found.signatures[0]
    edges = [
        (role, "\n".join(f"{port.name}: {port.type_text}" for port in ports))
        for role, ports in (("Inputs", first.inputs), ("Outputs", first.outputs))
    ]
    text = page.page(", ".join(file.name for file in conversion.source.paths), edges + _facts(found, targets), views)
    with replacing_file(path) as temporary:
        temporary.write_bytes(text.encode() + MARK)
