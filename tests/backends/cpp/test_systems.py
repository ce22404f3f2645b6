"""macOS and Windows, by cross-compiling with `zig c++`."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import nets
import numpy as np
import pytest
from onnx_models import theirs
from programs import STRICT, call, need

from nn2code.backends.cpp import build
from nn2code.backends.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ziglang"), reason="needs ziglang")]
PROBE = Path(__file__).with_name("embedding_probe.c")
ZIG = (sys.executable, "-m", "ziglang")
each_target = pytest.mark.parametrize(
    "target", ["x86_64-macos", "aarch64-macos", "x86_64-windows-gnu", "aarch64-windows-gnu"]
)
OF_LIBCXX = re.compile(r"_+(Z(N|T[IV])?St|Zn|Zd|ZTVN10__cxxabi|cxa_|gxx_|Unwind_)")
OF_MINGW = ("_tls_index", "__chkstk", "___chkstk_ms", "vsnprintf")
WINDOWS_DLLS = [
    "kernel32",
    *(f"api-ms-win-crt-{part}-l1-1-0" for part in "environment heap math private runtime stdio string".split()),
]


def float_net():
    net = nets.Net(3)
    return net.output(net("Tanh", net("Conv", net.input(1, 3, 24, 24), net.filter(24, 3, 3, 3))))


def integer_net():
    net = nets.Net(4)
    x = net("Cast", net.input(data=net.rng.integers(-128, 128, (1, 3, 9, 40)).astype(np.float32)), to=3)
    return net.output(net("Cast", net("MatMulInteger", x, net.rng.integers(-128, 128, (40, 24), np.int8)), to=1))


def converted(net, target, folder, **options):
    for_arm = {"machine": "arm64", "fp16": True} if target.startswith("aarch64") else {}
    return nets.convert(net.model, folder, **for_arm, **options)


@pytest.mark.systems
@each_target
def test_a_float_and_an_integer_model_link_into_a_library(target, tmp_path):
    """zig takes minutes to build libc++ and MinGW's runtime, so here their symbols get stand-ins."""
    need("llvm-nm-19", "llvm-objdump-19")
    flags = [
        "-target",
        target,
        "-std=c++17",
        "-O0",
        "-fno-sanitize=undefined",
        "-fno-stack-protector",
        "-g0",
        *STRICT,
        "-DNN2CODE_EMBED_WEIGHTS",
    ]
    objects = [tmp_path / "floats.o", tmp_path / "integers.o"]
    for net, to in zip((float_net(), integer_net()), objects, strict=True):
        folder = converted(net, target, tmp_path, name=to.stem, single_file=True)
        call(*ZIG, "c++", *flags, "-c", f"{to.stem}.cpp", "-o", to, cwd=folder)

    needed = set(call("llvm-nm-19", "-j", "--undefined-only", *objects, cwd=tmp_path).split())
    absent = [name for name in needed if OF_LIBCXX.match(name) or name in OF_MINGW]
    system = []
    if "windows" in target:
        absent.append("DllMainCRTStartup")
        system = ["-nostdlib", *(f"-l{dll}" for dll in WINDOWS_DLLS)]
    (tmp_path / "runtime.s").write_text("".join(f".globl {name}\n.balign 16\n{name}:\nnop\n" for name in absent))
    call(
        *ZIG, "cc", "-target", target, "-O1", "-shared", *objects, "runtime.s", *system, "-o", "both.dll", cwd=tmp_path
    )
    library = (tmp_path / "both.dll").read_bytes()
    assert all(path.read_bytes() in library for path in tmp_path.glob("*-cpp/*.weights"))
    if target.startswith("aarch64"):  # these are given by their encodings, which each assembler must work out
        listing = call("llvm-objdump-19", "-d", "--mattr=+all", "both.dll", cwd=tmp_path)
        assert all(re.search(pattern, listing) for pattern in ("sdot", "smmla", r"fmla.*\.8h"))


@each_target
@pytest.mark.parametrize("net", [float_net(), integer_net()], ids=["floats", "integers"])
def test_a_program_links_with_the_real_runtime(net, target, tmp_path):
    """Wine runs the one that it can."""
    folder, toolchain = converted(net, target, tmp_path), build.Toolchain((*ZIG, "c++"), ("-target", target, *STRICT))
    (folder / "main.cpp").write_text(PROBE.read_text())
    sources = [*build.model_sources(folder, Manifest.read(folder)), folder / "main.cpp"]
    program = build.link(build.compile_all(sources, toolchain), toolchain)
    assert program.read_bytes().startswith(b"MZ" if "windows" in target else b"\xcf\xfa\xed\xfe")
    if target == "x86_64-windows-gnu":
        need("wine")
        (x,), (want,) = net.inputs.values(), theirs(net.model, net.inputs).values()
        x.tofile(folder / "input.bin")
        wine = {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
        call("wine", program, *map(str, x.shape), cwd=folder, THREADS="2", **wine)
        np.testing.assert_allclose(np.fromfile(folder / "output.bin", np.float32), want.ravel(), 1e-4, 1e-5)
