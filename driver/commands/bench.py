from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from nn2code.commands import terminal
from nn2code.commands.parameters import Folder, Inputs, Json, Signature, Threads

if TYPE_CHECKING:
    from nn2code.timing import Profile

_PROMPT = 128
_MOST_ROWS, _SLOWEST_ROWS = 200, 20


def bench(
    folder: Folder,
    inputs: Inputs = None,
    signature: Signature = None,
    threads: Threads = None,
    seconds: Annotated[float, typer.Option("--seconds", metavar="S", min=0, help="How long to measure.")] = 1.0,
    profile: Annotated[bool, typer.Option("--profile", help="Time each layer, against the machine's limits.")] = False,
    prompt: Annotated[
        int | None,
        typer.Option("--prompt", metavar="N", min=1, max=1 << 24, help="A decoder's tokens. By default, 128."),
    ] = None,
    json: Json = False,
) -> None:
    """Time a converted model."""
    from nn2code import arrays, backends, timing
    from nn2code.backends.machines import describe_host
    from nn2code.backends.manifest import Manifest
    from nn2code.mir import Error

    manifest = Manifest.read(folder)
    slots, token = arrays.input_slots(manifest, signature), None
    if prompt and (inputs or manifest.context is None):
        raise Error("--prompt is for a model that was converted with --decoder, and goes without --inputs")
    if manifest.context is not None and not inputs:
        length = prompt or min(_PROMPT, max((manifest.context or 2 * _PROMPT) // 2, 1))
        slots = [replace(slots[0], shape=[slots[0].shape[0] or 1, length]), *slots[1:]]
    given = arrays.read_inputs(inputs, slots) if inputs else None
    with terminal.progress() as progress:
        progress("Building the model")
        model = backends.load(folder, threads)
        progress("Timing")
        if given is None:
            given = arrays.random_inputs(slots, lambda trial: model(trial, signature))
        if manifest.context is None:
            latency = timing.measure(model, given, signature, seconds)
        else:
            latency, token = timing.measure_decoding(model, given, seconds)
        progress("Timing each layer")
        layers = timing.profile(model, given, signature, seconds, threads) if profile else None
    shapes = {name: list(array.shape) for name, array in given.items()}
    rates = token and {
        "prompt": given["input_ids"].size / latency.median,
        "decoding": len(given["input_ids"]) / token.median,
    }
    if json:
        report = {"name": model.manifest.name, "target": model.manifest.target, "threads": threads, "inputs": shapes}
        report |= {"machine": manifest.machine, "computer": describe_host(), "emulated": model._is_emulated}
        figures = asdict(latency) | ({"tokens_per_second": rates} if rates else {})
        return terminal.print_json({**report, **figures, "profile": layers and asdict(layers)})
    if model._is_emulated:
        terminal.notes(["these are an emulator's times, and say nothing of a real processor's"])
    if layers:
        _print_profile(layers)
    terminal.say(
        f"{'Inputs' if inputs else 'Random inputs'}: {', '.join(f'{n} {s}' for n, s in shapes.items()) or 'none'}"
    )
    if rates:
        return terminal.say(
            "Tokens a second: {prompt:,.0f} in the prompt, {decoding:,.1f} after it".format(**rates), "bold"
        )
    times = (f"{time * 1e3:.4g} ms" for time in (latency.median, latency.fastest, latency.ninth_decile))
    terminal.say("{} a run (median of {runs:,}; fastest {}, 90% within {})".format(*times, runs=latency.runs), "bold")


def _print_profile(profile: "Profile") -> None:
    total = sum(layer.seconds for layer in profile.layers) or 1
    kinds = [(kind, str(count), f"{time * 1e3:.3f}", f"{time / total:.1%}") for kind, count, time in profile.by_kind()]
    terminal.table(["Kind", ">Layers", ">ms", ">Time"], kinds)
    is_long = len(profile.layers) > _MOST_ROWS
    shown = sorted(profile.layers, key=lambda layer: -layer.seconds)[:_SLOWEST_ROWS] if is_long else profile.layers
    rows = [
        (
            layer.label,
            layer.kind,
            f"{layer.seconds * 1e3:.3f}",
            f"{layer.seconds / total:.1%}",
            "" if layer.share_of_limit is None else f"{layer.share_of_limit:.0%}",
            layer.limit or "",
            layer.note,
        )
        for layer in shown
    ]
    terminal.table(["Layer", "Kind", ">ms", ">Time", ">Of limit", "Limit", "Not fused further because"], rows)
    if is_long:
        terminal.say(f"Those are the {len(shown)} slowest of {len(profile.layers):,} layers; --json lists them all.")
    if limits := profile.limits:
        rates = [rate / 1e9 for _, rate in limits.bytes_per_second]
        arithmetic = f"{limits.multiply_adds_per_second / 1e9:.0f} G float32 multiply-adds/s"
        terminal.say(
            f"Limits, as just measured: {arithmetic}; {max(rates):.0f} GB/s in cache, {rates[-1]:.0f} GB/s beyond."
        )
    terminal.notes(profile.notes)
