"""Quantises a float model, between its frontend and its target."""

import os
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path

from nn2code.mir import Error, Module, passes
from nn2code.options import Options
from nn2code.quantising.report import Report
from nn2code.quantising.samples import SAVING
from nn2code.quantising.selection import named_by

_BITS = {"int8": 8, "int4": 4}
_LEFT_TO_THE_TARGET = ("attention", "resizes")


def check_options(options: Options) -> None:
    if not isinstance(options.calibrate, str | os.PathLike | None):
        raise Error(f"calibrate takes a path, not an object of type {type(options.calibrate).__name__}", hint=SAVING)
    needing = {
        "--calibrate": options.calibrate,
        "--max-error": options.max_error,
        "--integer-only": options.integer_only,
    }
    faults = [f"{flag} needs --int8" for flag, given in needing.items() if given and not options.int8]
    rules = {
        "--int8 needs samples: add --calibrate SAMPLES, or use --weights int8, which needs none": (
            options.int8 and not options.calibrate
        ),
        "choose one of --int8, --weights, --fp16 and --bf16": (
            options.int8 and (options.weights or options.fp16 or options.bf16)
        ),
        "--int8 cannot calibrate a decoder: use --weights int8 or int4": options.int8 and options.decoder,
        f"--weights takes int8 or int4, not {options.weights!r}": options.weights not in (None, *_BITS),
        f"the {options.target} target would widen such weights again: use --int8, or another target": (
            options.weights and (options.target == "c" or options.target.startswith("acl"))
        ),
        "--keep-float needs --int8 or --weights": options.keep_float and not (options.int8 or options.weights),
        "--integer-only keeps nothing in float: leave out --keep-float and --max-error": (
            options.integer_only and (options.keep_float or options.max_error is not None)
        ),
        "--max-error is a share between 0 and 1, such as 0.02": (
            options.max_error is not None and not (isinstance(options.max_error, Real) and 0 < options.max_error < 1)
        ),
    }
    if faults := faults + [fault for fault, applies in rules.items() if applies]:
        raise Error("\n".join(faults))


def quantise(module: Module, options: Options, progress: Callable[[str], None]) -> tuple[Module, Report | None]:
    if not options.int8 and not options.weights:
        return module, None
    from nn2code.backends.machines import machine_named
    from nn2code.backends.support import require_fixed_sizes
    from nn2code.mir.quantising.planning import Policy
    from nn2code.mir.quantising.weights import WeightRounding
    from nn2code.quantising.calibration import Calibration

    if options.int8 and len(module.signatures) > 1:
        raise Error("--int8 needs a model with one signature")
    is_kept = named_by(options.keep_float, module)
    progress("Folding batch norm")
    module = passes.optimise(module, _LEFT_TO_THE_TARGET)
    if options.weights:
        progress("Rounding the weights")
        rounding = WeightRounding(_BITS[options.weights], not options.exact_activations, is_kept)
        module = rounding.run(module)
        lack = "--weights finds no large matrix product or embedding of floats; --int8 takes convolutions too"
        return module if rounding.layers else replace(module, notes=[*module.notes, lack]), None
    assert options.calibrate
    require_fixed_sizes(module, options.target)
    policy = Policy(options.integer_only, options.target == "c" or machine_named(options.machine).is_microcontroller)
    return Calibration(module, Path(options.calibrate), policy, progress).quantise(is_kept, options.max_error)
