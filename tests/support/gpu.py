"""Whether this machine can run the `cuda` target.

With NN2CODE_EMULATED_GPU=1 it can, on an x86-64 processor: `emulated_gpu/` stands in for the compiler, the driver and
the libraries. That runs all generated code and all our own kernels, but says nothing of cuDNN, cuBLASLt or speed.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nn2code.backends.cpp.cache import cached
from nn2code.backends.cuda import build
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

IS_EMULATED = bool(os.environ.get("NN2CODE_EMULATED_GPU"))


def _emulate():
    sources = Path(__file__).with_name("emulated_gpu")
    command = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", sources / "driver.cpp", "-o"]
    driver = cached([(sources / "driver.cpp").read_bytes()], ".so", lambda to: subprocess.check_call([*command, to]))
    ctypes.CDLL(str(driver))
    os.environ.update(CUDACXX=str(sources / "nvcc"), LD_PRELOAD=str(driver))


if IS_EMULATED:
    _emulate()
try:
    build.gpu_architecture()
    ABSENT = ""
except Error as error:
    ABSENT = error.message
needed = pytest.mark.skipif(bool(ABSENT), reason=ABSENT)
is_hopper = not ABSENT and not IS_EMULATED and build.gpu_architecture() == "90"
real_needed = pytest.mark.skipif(bool(ABSENT) or IS_EMULATED, reason=ABSENT or "the GPU is emulated")


def library_of(folder):
    return ctypes.CDLL(str(build.build_library(folder, Manifest.read(folder), build.gpu_architecture())))


def assert_clean_under_the_sanitizer(test):
    """`test` names another test, as pytest does."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    command = ["compute-sanitizer", "--error-exitcode=3", "--target-processes=application-only", sys.executable]
    done = subprocess.run([*command, "-m", "pytest", "-q", "-m", "", test], capture_output=True, text=True)
    is_clean = done.returncode == 0 and "1 passed" in done.stdout and "0 errors" in done.stdout
    assert is_clean, done.stdout[:3000] + done.stderr[-1000:]
