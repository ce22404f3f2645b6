"""Checks single ops, times them from Python beside ONNX Runtime, and prints the worst first.

A ratio is ONNX Runtime's time divided by nn2code's. Another seed gives other shapes.
The name "call" times a call alone.
"""

import argparse
import statistics
import sys
import tempfile
import zlib
from pathlib import Path

import engines
import models
import numpy as np
import onnx
import tflite_models
from op_problems import PROBLEMS, Net
from run import time_in_turns

import nn2code

SLOW = 0.67


def measure(name: str, arguments: argparse.Namespace, scratch: Path) -> list[float]:
    """Milliseconds: ours and the peer's."""
    net, path = Net([arguments.seed, zlib.crc32(name.encode())]), scratch / "model.onnx"
    results = PROBLEMS[name](net)
    onnx.save(net.output(*([results] if isinstance(results, str) else results)).model, path)
    nn2code.convert(path, scratch / "out", machine=arguments.machine)
    runs = {
        "ours": engines.ours(scratch / "out", net.inputs, arguments.threads),
        "peer": engines.onnx_runtime(path, net.inputs, arguments.threads),
    }
    got = runs["ours"]()
    for key, want in runs["peer"]().items():
        models.corpus.assert_matches({key: got[key]}, {key: want}, 0, 1e-3 * float(np.abs(want).max()))
    return list(time_in_turns(runs, arguments.rounds).values())


def print_call_costs(arguments: argparse.Namespace, scratch: Path) -> None:
    """Of a model that does next to nothing: it adds 16 numbers to its input."""
    net, lite = Net(), tflite_models.Net()
    x, bias = net.random(2, 1, 16)
    onnx.save(net.output(net("Add", net.input(data=x), bias)).model, scratch / "model.onnx")
    lite.op("ADD", [lite.input(x), bias], lite.output(np.float32))
    nn2code.convert(scratch / "model.onnx", scratch / "out", machine=arguments.machine)
    runs = {
        engines.OURS: engines.ours(scratch / "out", net.inputs, 1),
        engines.ONNX_RUNTIME: engines.onnx_runtime(scratch / "model.onnx", net.inputs, 1),
        engines.LITERT: engines.lite_rt(lite.save(scratch), lite.feeds, 1),
    }
    times = time_in_turns(runs, 3 * arguments.rounds)
    print("A call, in microseconds:", ", ".join(f"{engine} {time * 1e3:.2f}" for engine, time in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the problems' names; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--machine", default="any")
    arguments = parser.parse_args()
    names, rows = [name for name in PROBLEMS if name.startswith(tuple(arguments.names) or "")], []
    for name in names:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                ours, peer = measure(name, arguments, Path(scratch))
        except (AssertionError, nn2code.Error) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
        else:
            rows.append((peer / ours, name, ours, peer))
    print(f"{'':<40}{'nn2code, ms':>12}{'peer, ms':>10}{'ratio':>8}")
    for ratio, name, ours, peer in sorted(rows):
        print(f"{name:<40}{ours:>12.3f}{peer:>10.3f}{ratio:>8.2f}")
    if ratios := [row[0] for row in rows]:
        slow = sum(ratio < SLOW for ratio in ratios)
        print(f"{len(ratios)} ops: a geometric mean of {statistics.geometric_mean(ratios):.2f}; {slow} under {SLOW}")
    if "call".startswith(tuple(arguments.names) or ""):
        with tempfile.TemporaryDirectory() as scratch:
            print_call_costs(arguments, Path(scratch))
    sys.exit(len(rows) < len(names))


if __name__ == "__main__":
    main()
