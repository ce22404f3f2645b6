"""Builds a folder into a program that runs in its planned arena, and holds its results to the expected bits."""

import shutil
import subprocess
from pathlib import Path

import corpus
import numpy as np

from nn2code.backends.cpp import build
from nn2code.backends.cpp.arguments import DTYPE_NUMBERS
from nn2code.backends.manifest import Manifest

SUPPORT = Path(__file__).parent


def check_program(problem, toolchain, launchers=((),)):
    folder, inputs, want = problem
    sources = [
        *build.model_sources(folder, Manifest.read(folder)),
        Path(shutil.copy(SUPPORT / "run_model.cpp", folder)),
    ]
    program = build.link(build.compile_all(sources, toolchain), toolchain)
    with open(folder / "in", "wb") as file:
        file.write(np.int64([len(want), *(array.nbytes for array in want.values())]).tobytes())
        for x in inputs.values():
            file.write(np.int64([DTYPE_NUMBERS[x.dtype.name], x.ndim, *x.shape, x.nbytes]).tobytes() + x.tobytes())
    for launcher in launchers:
        for threads in "13":
            subprocess.run([*launcher, program, "model.weights", "in", "results", threads], cwd=folder, check=True)
            with open(folder / "results", "rb") as file:
                got = {name: np.fromfile(file, y.dtype, y.size).reshape(y.shape) for name, y in want.items()}
            corpus.assert_matches(got, want, 0, 0)
