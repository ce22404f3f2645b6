"""Times a loaded model and its layers, and measures what the machine could do at best."""

import json
import math
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from nn2code.arrays import Arrays, choose_signature
from nn2code.backends import Model
from nn2code.backends.manifest import StepInfo
from nn2code.mir import Error

_T = TypeVar("_T")
_FEWEST_RUNS = 5
_DECODED_TOKENS = 32


@dataclass(frozen=True)
class Latency:
    """In seconds."""

    runs: int
    median: float
    fastest: float
    ninth_decile: float


@dataclass(frozen=True)
class Limits:
    multiply_adds_per_second: float
    bytes_per_second: list[tuple[int, float]]
    """For several amounts of memory, from those that fit the nearest cache upwards."""

    def bandwidth(self, amount: int) -> float:
        """The best that any amount from half of this one up has reached."""
        return max(
            [rate for size, rate in self.bytes_per_second if 2 * size >= amount] or [self.bytes_per_second[-1][1]]
        )


@dataclass(frozen=True)
class LayerTime:
    label: str
    kind: str
    sources: list[str]
    seconds: float
    multiply_adds: int | None
    bytes_moved: int | None
    note: str
    limit: str | None = None
    """"arithmetic" or "bandwidth": whichever allows the lower speed."""
    share_of_limit: float | None = None


@dataclass(frozen=True)
class Profile:
    layers: list[LayerTime]
    limits: Limits | None
    notes: list[str] = field(default_factory=list)

    def by_kind(self) -> list[tuple[str, int, float]]:
        """Each kind of step, with how many there are and their seconds, the slowest first."""
        kinds: dict[str, list[float]] = {}
        for layer in self.layers:
            kinds.setdefault(layer.kind, []).append(layer.seconds)
        return sorted(((kind, len(times), sum(times)) for kind, times in kinds.items()), key=lambda row: -row[2])


def measure(model: Model, inputs: Arrays, signature: str | None, seconds: float) -> Latency:
    return _latency(_repeat(model, lambda: model._timed(inputs, signature), seconds))


def _latency(seconds: Iterable[float]) -> Latency:
    times = sorted(seconds)
    return Latency(len(times), statistics.median(times), times[0], times[len(times) * 9 // 10])


def measure_decoding(model: Model, prompt: Arrays, seconds: float) -> tuple[Latency, Latency]:
    """Of the whole prompt, and of each token after it."""
    whole = measure(model, prompt, None, seconds / 2)
    return whole, _latency(_after_prompt(model, prompt, model._timed, seconds / 2))


def _after_prompt(model: Model, prompt: Arrays, run: Callable[[Arrays], _T], seconds: float) -> list[_T]:
    token = {**prompt, "input_ids": prompt["input_ids"][:, -1:]}
    room = (model.manifest.context or math.inf) - prompt["input_ids"].shape[1]
    if room < 1:
        raise Error(f"the prompt fills the context of {model.manifest.context} tokens", hint="use a shorter --prompt")
    results: list[_T] = []
    end = time.perf_counter() + seconds
    while not results or time.perf_counter() < end:
        model.reset()
        model(prompt)
        results += [run(token) for _ in range(int(min(_DECODED_TOKENS, room)))]
    return results


def profile(model: Model, inputs: Arrays, signature: str | None, seconds: float, threads: int | None) -> Profile:
    """For a decoder, of one token after the inputs."""
    if model.manifest.context is None:
        runs = list(_repeat(model, lambda: model.profile(inputs, signature), seconds))
    else:
        runs = _after_prompt(model, inputs, model.profile, seconds)
    steps = [step for step in model.manifest.steps if step.label in runs[0]]
    ports = choose_signature(model.manifest.signatures, signature).inputs
    if any(port.shape[:1] == [None] and len(inputs[port.name]) != 1 for port in ports):
        steps = [replace(step, multiply_adds=None, bytes_moved=None) for step in steps]
    notes, limits = [], None
    if any(step.bytes_moved is None for step in steps) and model.manifest.context is None:
        notes.append("a layer of open size has no known limit; convert with --input-dim to see it")
    if model.manifest.target in ("c", "cpp") and model.manifest.machine != "wasm":
        try:
            limits = measure_limits(threads if model.manifest.target == "cpp" else 1)
        except Error as error:
            notes.append(f"cannot measure the machine's limits: {error}")
    layers = [_layer(step, statistics.median(run.get(step.label, 0) for run in runs), limits) for step in steps]
    return Profile(layers, limits, notes)


def _repeat(model: Model, run: Callable[[], _T], seconds: float) -> Iterator[_T]:
    """After one run to warm up. State starts afresh each time, so that a cache that grows does not slow later runs."""
    model.reset()
    run()
    end, count = time.perf_counter() + seconds, 0
    while count < _FEWEST_RUNS or time.perf_counter() < end:
        model.reset()
        yield run()
        count += 1


def _layer(step: StepInfo, seconds: float, limits: Limits | None) -> LayerTime:
    layer = LayerTime(step.label, step.kind, step.sources, seconds, step.multiply_adds, step.bytes_moved, step.note)
    if limits is None or step.multiply_adds is None or step.bytes_moved is None or not seconds:
        return layer
    least, limit = max(
        (step.multiply_adds / limits.multiply_adds_per_second, "arithmetic"),
        (step.bytes_moved / limits.bandwidth(step.bytes_moved), "bandwidth"),
    )
    return replace(layer, limit=limit, share_of_limit=least / seconds)


def measure_limits(threads: int | None) -> Limits:
    from nn2code.backends.cpp import build

    host = build.Toolchain.of_host()
    native = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
    # The machine's name is in the flags, as a cache in a home folder may serve several CPUs.
    toolchain = replace(
        host, flags=(f"-DHOST={platform.node()}",), optional=(*host.optional, native, "-ffp-contract=fast")
    )
    program = build.link(build.compile_all([Path(__file__).with_name("limits.cpp")], toolchain), toolchain)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    done = subprocess.run([program, str(threads or cores or 1)], capture_output=True)
    if done.returncode:
        raise Error(f"{program} ended with status {done.returncode}")
    arithmetic, *bandwidths = json.loads(done.stdout)
    return Limits(arithmetic, [(size, rate) for size, rate in bandwidths])
