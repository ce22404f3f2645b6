"""Finds a GPU, the CUDA compiler and the libraries, and builds a generated folder in the user's cache."""

import ctypes
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nn2code.backends.cpp import build as host
from nn2code.backends.cpp.snapshot import Snapshot
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_USERS = {"cudnn": {"cudnn_plan.cpp"}, "cublasLt": {"matmul.cpp"}}


def gpu_architecture() -> str:
    """That of the first GPU, such as "90"."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise Error("found no GPU: NVIDIA's driver is not installed", hint="convert with --target cpp") from None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    ):
        raise Error("found no GPU that NVIDIA's driver can use", hint="convert with --target cpp")
    return f"{major.value}{minor.value}"


def library_roots(nvcc: str) -> list[Path]:
    """Where cuDNN and cuBLAS may be: under CUDNN_ROOT, in NVIDIA's Python packages, in the toolkit or the system."""
    roots = [Path(root) for root in os.environ.get("CUDNN_ROOT", "").split(os.pathsep) if root]
    packages = importlib.util.find_spec("nvidia")
    for folder in packages.submodule_search_locations or () if packages else ():
        roots += sorted(Path(folder).iterdir())
    return [*roots, Path(nvcc).resolve().parents[1], Path("/usr/local/cuda"), Path("/usr")]


def libraries_of(files: Iterable[str]) -> list[str]:
    """NVIDIA's libraries that a folder with these files links."""
    names = {Path(file).name for file in files}
    return [library for library, users in _USERS.items() if names & users]


def find_libraries(roots: list[Path], libraries: Iterable[str]) -> list[tuple[Path, Path]]:
    """The folder of headers and the file of each."""
    return [_find(roots, library) for library in libraries]


def _find(roots: list[Path], library: str) -> tuple[Path, Path]:
    header = f"{library}.h"
    for root in roots:
        headers = [*root.glob(f"include/{header}"), *root.glob(f"include/*-linux-gnu/{header}")]
        files = [*root.glob(f"lib*/lib{library}.so*"), *root.glob(f"lib/*-linux-gnu/lib{library}.so*")]
        if headers and files:
            return headers[0].parent, min(files)
    raise Error(f"cannot find {header} and lib{library}", hint="pip install nvidia-cudnn-cu13, or set CUDNN_ROOT")


def build_library(folder: Path, manifest: Manifest, architecture: str) -> Path:
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise Error("cannot find nvcc to build the model", hint="install the CUDA toolkit, or set CUDACXX")
    found = find_libraries(library_roots(nvcc), libraries_of(manifest.files))
    # Searched last, since those folders may hold the headers of another release of the toolkit.
    includes = [f"-Xcompiler=-idirafter{headers}" for headers, _ in found]
    code = architecture + "a" * (architecture == "90")  # with Hopper's own instructions
    flags = [f"-gencode=arch=compute_{code},code=sm_{code}", "-forward-unknown-to-host-compiler"]
    device = host.Toolchain((nvcc,), tuple(flags))
    with_libraries = host.Toolchain((nvcc,), (*flags, *includes), release=host.release_of(file for _, file in found))
    with Snapshot(folder, manifest).written() as copy:
        sources = host.model_sources(copy, manifest) + [copy / file for file in manifest.files if file.endswith(".cu")]
        on_host = [path for path in sources if path.parent.name in ("kernels", "runtime")]
        kernels = [path for path in sources if path.suffix == ".cu"]  # all models share them, whatever they link
        others = [path for path in sources if path not in on_host + kernels]
        with ThreadPoolExecutor() as pool:
            toolchains = [device, host.Toolchain.of_host(), with_libraries]
            objects = [
                each for part in pool.map(host.compile_all, [kernels, on_host, others], toolchains) for each in part
            ]
    libraries = [flag for _, file in found for flag in (f"-Xlinker={file}", f"-Xlinker=-rpath,{file.parent}")]
    return host.link(objects, host.Toolchain((nvcc,), tuple(flags), tuple(libraries)), ["-shared"], ".so")
