"""Checks the generated C++, then times it beside ONNX Runtime, OpenVINO and LiteRT.

A ratio is the best peer's figure divided by nn2code's, so above 1 nn2code is ahead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import engines
import models
import numpy as np
import quantised_models
import startup
from engines import LITERT, ONNX_RUNTIME, OPENVINO, OURS

import nn2code
from nn2code.backends.machines import describe_host
from nn2code.comparison import Tolerance
from nn2code.mir.errors import Error

SECONDS_PER_TURN = 0.08
PAUSE_SECONDS = 0.05  # lets the last engine's spinning workers go to sleep
BASELINE = "baseline"
COLUMNS = (OURS, ONNX_RUNTIME, LITERT, OPENVINO, BASELINE)


@dataclass
class Result:
    model: str
    threads: int
    unit: str
    figures: dict[str, float]

    @property
    def ratio(self) -> float | None:
        peers = [figure for engine, figure in self.figures.items() if engine != OURS]
        return min(peers) / self.figures[OURS] if peers else None


def reference(model: models.Model) -> engines.Arrays:
    if not model.is_quantised:
        return engines.ENGINES[native_peer(model)](model.path, model.inputs, 1)()
    # Engines round a deep integer model apart. The tests hold the numpy target to each op's exact meaning.
    with tempfile.TemporaryDirectory() as scratch:
        nn2code.convert(model.path, Path(scratch, "out"), target="numpy", input_dims=model.input_dims)
        return nn2code.load(Path(scratch, "out"))(model.inputs)


def check(model: models.Model, got: engines.Arrays, fp16: bool = False) -> None:
    """Raises AssertionError unless `got` is what the model's framework gives. With `fp16`, as `verify` allows."""
    if model.case and not fp16:
        model.case.check(got)
        return
    if model.original:
        quantised_models.check_error(model.path, model.original, model.inputs, got)
        return
    want = model.case.outputs if model.case else reference(model)
    if model.is_quantised and not all(np.allclose(got[name], y) for name, y in want.items()):
        want = quantised_models.followed(model.path, model.inputs, model.input_dims)
    if fp16:
        found = {name: Tolerance(narrowest=np.dtype(np.float16)).compare(got[name], y) for name, y in want.items()}
        if wrong := {name: each.summary for name, each in found.items() if not each.matches}:
            raise AssertionError(wrong)
        return
    for name, array in want.items():
        if not 0 < (largest := float(np.abs(array.astype(np.float64)).max())) < np.inf:
            raise AssertionError(f"the framework's own {name!r} is zero or not finite, so it can check nothing")
        models.corpus.assert_matches({name: got[name]}, {name: array}, 0, 1e-3 * largest * (array.dtype.kind == "f"))


def time_in_turns(runs: dict[str, engines.Run], rounds: int) -> dict[str, float]:
    """Each engine's best round's median, in milliseconds."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(rounds):
        for engine, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            run()
            times: list[float] = []
            deadline = time.perf_counter() + SECONDS_PER_TURN
            while len(times) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            best[engine] = min(best[engine], statistics.median(times) * 1e3)
    return best


def native_peer(model: models.Model) -> str:
    return LITERT if model.path.suffix == ".tflite" else ONNX_RUNTIME


def load_peers(name: str, model: models.Model, threads: int, isa: str | None) -> dict[str, engines.Run]:
    # Only OpenVINO can be held to an instruction set, so it is the only fair peer then.
    runs = {} if isa else {native_peer(model): engines.ENGINES[native_peer(model)](model.path, model.inputs, threads)}
    try:
        run = engines.open_vino(model.path, model.inputs, threads, keep_open=not model.input_dims)
        run()
    except Exception as error:  # its frontends raise classes of their own, with no common base
        print(f"{name}: OpenVINO cannot run it ({type(error).__name__})", file=sys.stderr)
        return runs
    return runs | {OPENVINO: run}


def measure_startup(name: str, model: models.Model, folder: Path, threads: int, rounds: int) -> Iterator[Result]:
    paths = {OURS: folder, native_peer(model): model.path}
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Path(scratch) / "inputs.npz"
        np.savez(inputs, **model.inputs)
        trials = [{e: startup.measure(e, path, inputs, threads) for e, path in paths.items()} for _ in range(rounds)]
    for unit in ("ms", "MiB"):
        yield Result(name, threads, unit, {engine: min(trial[engine][unit] for trial in trials) for engine in paths})


def measure(name: str, folder: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    model = models.MODELS[name]()
    nn2code.convert([model.path], folder, input_dims=model.input_dims, machine=arguments.machine, fp16=arguments.fp16)
    if arguments.baseline:
        dims = [f"--input-dim={name}={','.join(map(str, shape))}" for name, shape in model.input_dims.items()]
        older = folder.with_name(f"{name}-{BASELINE}")
        subprocess.run([arguments.baseline, "convert", model.path, "-o", older, *dims], check=True, capture_output=True)
    for threads in arguments.threads:
        run = engines.ours(folder, model.inputs, threads)
        check(model, run(), arguments.fp16)
        if arguments.startup:
            yield from measure_startup(name, model, folder, threads, arguments.rounds)
        elif arguments.baseline:
            runs = {OURS: run, BASELINE: engines.ours(older, model.inputs, threads)}
            yield Result(name, threads, "ms", time_in_turns(runs, arguments.rounds))
        else:
            runs = {OURS: run} | load_peers(name, model, threads, arguments.isa)
            yield Result(name, threads, "ms", time_in_turns(runs, arguments.rounds))


def geometric_means(results: list[Result], groups: list[str]) -> Iterator[dict]:
    for group in groups:
        for threads, unit in dict.fromkeys((result.threads, result.unit) for result in results):
            ours = [r for r in results if r.model in models.GROUPS[group] and (r.threads, r.unit) == (threads, unit)]
            if ratios := [result.ratio for result in ours if result.ratio]:
                yield {
                    "group": group,
                    "threads": threads,
                    "unit": unit,
                    "ratio": statistics.geometric_mean(ratios),
                    "models": len(ratios),
                    "of": len(models.GROUPS[group]),
                }


def print_row(model: str, threads: object, unit: str, figures: list[str], ratio: str) -> None:
    print(f"{model:<30}{threads:>8}{unit:>5}{''.join(f'{figure:>14}' for figure in figures)}{ratio:>8}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", action="append", default=[], choices=models.GROUPS, help="default: all of them")
    parser.add_argument("--model", action="append", default=[], choices=models.MODELS, metavar="NAME")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--isa", choices=["avx2"], help="hold nn2code and OpenVINO to it, and leave other peers out")
    parser.add_argument("--machine", default="any", help="that of nn2code convert")
    parser.add_argument("--fp16", action="store_true", help="that of nn2code convert; the peers stay in float32")
    parser.add_argument("--baseline", metavar="COMMAND", help="another release's nn2code, as the only peer")
    parser.add_argument("--startup", action="store_true", help="measure time and peak memory up to a first result")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated folders here, to profile them")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.isa:
        os.environ |= {"NN2CODE_ISA": arguments.isa, "ONEDNN_MAX_CPU_ISA": arguments.isa.upper()}
    groups = arguments.group or ([] if arguments.model else list(models.GROUPS))
    results: list[Result] = []
    failures: dict[str, str] = {}
    print_row("model", "threads", "", list(COLUMNS), "ratio")
    for name in dict.fromkeys([name for group in groups for name in models.GROUPS[group]] + arguments.model):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                for result in measure(name, (arguments.keep or Path(scratch)) / name, arguments):
                    results.append(result)
                    figures = [f"{result.figures[e]:.3f}" if e in result.figures else "-" for e in COLUMNS]
                    print_row(
                        name, result.threads, result.unit, figures, f"{result.ratio:.2f}" if result.ratio else "-"
                    )
        except models.Absent as reason:
            print(f"{name:<30}skipped: {reason}")
        except (Error, AssertionError) as error:
            failures[name] = str(error)
            print(f"{name:<30}FAILED: {error}")
    means = list(geometric_means(results, groups))
    for mean in means:
        title = "{group}: mean, {models} of {of}".format(**mean)
        print_row(title, mean["threads"], mean["unit"], [""] * len(COLUMNS), f"{mean['ratio']:.2f}")
    if arguments.json:
        rows = [asdict(result) | {"ratio": result.ratio} for result in results]
        report = {"computer": describe_host()} | {key: getattr(arguments, key) for key in ("machine", "fp16", "isa")}
        report |= {"results": rows, "geometric_means": means, "failures": failures}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
