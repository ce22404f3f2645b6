"""Checks the `cuda` target with --fp16, and times it beside PyTorch's set-ups. Needs a GPU.

Every engine gets its input on the device, leaves its result there, and is replayed as a CUDA graph. PyTorch's images
are already fp16 and channels-last; nn2code's inputs and outputs are the model's own, float32 and channels-first. Each
model is prepared in a process of its own, all at once, and then they are timed in turn.
"""

import argparse
import ctypes
import math
import multiprocessing.connection
import statistics
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import gpu_workloads
import numpy as np
import torch
import torch_networks

import nn2code
from nn2code.backends.cpp import loader
from nn2code.backends.cpp.arguments import DTYPE_NUMBERS, CTensor
from nn2code.backends.cuda import build
from nn2code.backends.manifest import Manifest

Run = Callable[[], object]
WORKLOADS = gpu_workloads.TABLE | gpu_workloads.SET_ASIDE
MOST_ERROR = 0.01
_FIRST_RESULT = """import sys, time
start = time.perf_counter()
import numpy, nn2code
model = nn2code.load(sys.argv[1])
model({x.name: numpy.ones(x.shape, x.dtype) for x in model.manifest.signatures[0].inputs})
print(time.perf_counter() - start)"""


def ours(folder: Path, inputs: Sequence[torch.Tensor], result: torch.Tensor | None = None) -> Run:
    """Without `result`, that is a view."""
    manifest = Manifest.read(folder)
    library = build.build_library(folder, manifest, build.gpu_architecture())
    model = loader.LibraryModel(library, folder, manifest, 1, stream=torch.cuda.current_stream().cuda_stream)

    def described(x: torch.Tensor) -> CTensor:
        dtype = DTYPE_NUMBERS[str(x.dtype).removeprefix("torch.")]
        return CTensor(x.data_ptr(), dtype, x.ndim, (ctypes.c_int64 * x.ndim)(*x.shape), None, 1)

    given = (CTensor * len(inputs))(*map(described, inputs))
    wanted = CTensor(on_device=1) if result is None else described(result)
    return lambda: model._check(model._call(model._handle, 0, given, ctypes.byref(wanted)))


def replayed(forward: Run) -> Run:
    for _ in range(3):
        forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        forward()
    return graph.replay


def milliseconds(runs: dict[str, Run], rounds: int = 5, calls: int = 20) -> dict[str, float]:
    times: dict[str, list[float]] = {engine: [] for engine in runs}
    for _ in range(rounds):
        for engine, run in runs.items():
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            for i in range(calls + 3):
                if i == 3:
                    start.record()
                run()
            stop.record()
            stop.synchronize()
            times[engine].append(start.elapsed_time(stop) / calls)
    return {engine: statistics.median(each) for engine, each in times.items()}


def slowest_kernels(run: Run, count: int = 14) -> str:
    """A kernel that starts while the last one runs is charged only from that one's end."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    spent, calls, last_end = Counter[str](), Counter[str](), 0.0
    for kernel in sorted(kernels, key=lambda event: event.time_range.end):
        name = kernel.name.replace("nn2code_library::", "").replace("gpu::", "").replace("(anonymous namespace)::", "")
        name = name.removeprefix("void ").partition("(")[0][:90]
        spent[name] += kernel.time_range.end - max(kernel.time_range.start, last_end)
        calls[name] += 1
        last_end = kernel.time_range.end
    return "\n".join(f"  {time:7.0f} us {calls[name]:4} x {name}" for name, time in spent.most_common(count))


class Contest:
    """One workload, in the steps that the processes take together."""

    def __init__(self, name: str, root: Path, arguments: argparse.Namespace) -> None:
        self.name, self.arguments = name, arguments
        self.folder = root / "".join(c if c.isalnum() else "_" for c in name)
        self.runs: dict[str, Run] = {}
        self.error = math.nan

    def make(self) -> None:
        self.network, inputs = gpu_workloads.seeded(WORKLOADS[self.name])
        path = self.folder.with_suffix(".onnx")
        torch.onnx.export(gpu_workloads.Calling(self.network, lambda f, *x: f(*x)).eval(), inputs, path, verbose=False)
        nn2code.convert([path], self.folder, target="cuda", name="net", fp16=True)
        build.build_library(self.folder, Manifest.read(self.folder), build.gpu_architecture())
        self.inputs = [x.cuda() for x in inputs]
        self.want = self.network.cuda()(*self.inputs).contiguous()

    def tune_eager(self) -> None:
        """cuDNN's choices then serve the compiled network too."""
        if self.arguments.alone:
            return
        torch.backends.cudnn.benchmark = True
        self.network.half().to(memory_format=torch.channels_last)
        narrow = [x.half() if x.is_floating_point() else x for x in self.inputs]
        self.narrow = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in narrow]
        self.runs["PyTorch"] = replayed(lambda: self.network(*self.narrow))
        if isinstance(self.network, torch_networks.ResNet50):
            self.runs["cuDNN fused"] = replayed(lambda: self.network(*self.narrow, fused=True))

    def compile(self) -> None:
        got = torch.full_like(self.want, math.nan)
        run = ours(self.folder, self.inputs, got)
        for _ in range(3):  # chosen, recorded, replayed
            run()
        self.error = float((got - self.want).norm() / self.want.norm())
        self.runs["nn2code"] = ours(self.folder, self.inputs)
        if not self.arguments.alone:
            compiled = torch.compile(self.network, dynamic=False)
            self.runs["torch.compile"] = replayed(lambda: compiled(*self.narrow))

    def time(self) -> float:
        times = milliseconds(self.runs)
        ratio = (
            min((time for engine, time in times.items() if engine != "nn2code"), default=math.nan) / times["nn2code"]
        )
        figures = ", ".join(f"{engine} {time:.3f}" for engine, time in times.items())
        print(f"{self.name}: {figures} ms; ratio {ratio:.2f}; error {self.error:.1e}", flush=True)
        for engine in {"nn2code", "torch.compile"}.intersection(self.runs) if self.arguments.profile else ():
            print(f" {engine}\n{slowest_kernels(self.runs[engine])}", flush=True)
        if isinstance(self.network, torch_networks.ResNet50):
            seconds = float(subprocess.check_output([sys.executable, "-c", _FIRST_RESULT, self.folder]))
            print(
                f"{self.name}: a new process with the tuning file has its first result after {seconds:.1f} s",
                flush=True,
            )
        if not self.error <= MOST_ERROR:
            raise ValueError(f"the result differs from PyTorch's float32 by {self.error:.1e} of its norm")
        return ratio


def take_part(contest: Contest, together: threading.Barrier, alone: threading.Lock, ratios: dict[str, float]) -> None:
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    result = has_failed = None
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for step in (contest.make, contest.tune_eager, contest.compile, contest.time):
            try:
                with alone if step in (contest.tune_eager, contest.time) else threading.Lock():
                    result = None if has_failed else step()
                    torch.cuda.synchronize()
            except Exception:
                has_failed = True
                print(f"{contest.name} failed:\n{traceback.format_exc(-4)}", flush=True)
            together.wait()
    if not has_failed:
        ratios[contest.name] = result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the workloads' names; by default all")
    parser.add_argument("--alone", action="store_true", help="skip the peers, for tuning")
    parser.add_argument("--profile", action="store_true", help="print the slowest kernels")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated folders here")
    arguments = parser.parse_args()
    names = [name for name in WORKLOADS if name.startswith(tuple(arguments.names) or "")]
    print(
        torch.cuda.get_device_name(), "PyTorch", torch.__version__, "cuDNN", torch.backends.cudnn.version(), flush=True
    )
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, spawn.Manager() as manager:
        (root := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        shared = spawn.Barrier(len(names)), spawn.Lock(), manager.dict()
        processes = [spawn.Process(target=take_part, args=(Contest(name, root, arguments), *shared)) for name in names]
        for process in processes:
            process.start()
        while waiting := [process.sentinel for process in processes if process.is_alive()]:
            multiprocessing.connection.wait(waiting)
            if any(process.exitcode for process in processes):
                shared[0].abort()  # or the others would wait for one that has died
        ratios = dict(shared[2])
    for title, group in (("the table", gpu_workloads.TABLE), ("those set aside", gpu_workloads.SET_ASIDE)):
        if (own := [ratio for name, ratio in ratios.items() if name in group]) and np.isfinite(own).all():
            print(f"{title}: geometric mean {statistics.geometric_mean(own):.2f} of {len(own)}, lowest {min(own):.2f}")
    sys.exit(len(ratios) < len(names))


if __name__ == "__main__":
    main()
