from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nn2code.commands import terminal
from nn2code.commands.parameters import Folder, Json, Signature, Threads

if TYPE_CHECKING:
    import numpy as np


def run(
    folder: Folder,
    inputs: Annotated[
        Path | None, typer.Option("--inputs", metavar="IN.npz", help="Arrays by input name, or a picture.")
    ] = None,
    outputs: Annotated[Path | None, typer.Option("--outputs", metavar="OUT.npz", help="Where to save them.")] = None,
    signature: Signature = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Run a converted model once, building it first if need be."""
    from nn2code import arrays, backends, files
    from nn2code.backends.manifest import Manifest
    from nn2code.mir import Error

    slots = arrays.input_slots(Manifest.read(folder), signature)
    if slots and not inputs:
        wanted = ", ".join(f"{slot.name!r} ({slot})" for slot in slots)
        raise Error(f"--inputs is missing; the model takes {wanted}", hint="`nn2code bench` makes up inputs")
    if outputs:
        files.require_replaceable(outputs)
    given = arrays.read_inputs(inputs, slots) if inputs else {}
    with terminal.progress() as progress:
        progress("Building the model")
        model = backends.load(folder, threads)
        progress("Running")
        results = model(given, signature)
    if outputs:
        arrays.write_arrays(outputs, results)
    if json:
        return terminal.print_json({"outputs": {name: arrays.describe(array) for name, array in results.items()}})
    for port in arrays.choose_signature(model.manifest.signatures, signature).outputs:
        for line in _summary(port.name, results[port.name], port.scale, port.zero_point):
            terminal.say(line)
    terminal.say(f"Wrote {outputs}." if outputs else "Add --outputs out.npz to save them.")


def _summary(name: str, array: "np.ndarray", scale: float | None, zero_point: int) -> list[str]:
    """A quantised output shows the real values that it stands for."""
    from nn2code import arrays
    from nn2code.mir.types import is_float

    real = array if scale is None else (array.astype(float) - zero_point) * scale
    facts = arrays.describe(real)
    parts = [f"{name}: {array.dtype.name}{list(array.shape)}", *(["dequantised"] if scale else [])]
    if facts["not_finite"]:
        parts.append(f"{facts['not_finite']} not finite")
    if real.size <= 5:
        return [", ".join([*parts, "holding " + (" ".join(f"{float(x):.7g}" for x in real.flat) or "nothing")])]
    if not facts["largest"]:
        return [", ".join(parts)]
    parts.append("from {min:.5g} to {max:.5g}, mean {mean:.5g}".format(**facts))
    if is_float(real.dtype) and real.size in real.shape:
        best = ", ".join(f"{top['index']} ({top['value']:.4g})" for top in facts["largest"])
        return [", ".join(parts), f"  best: {best}"]
    return [", ".join(parts)]
