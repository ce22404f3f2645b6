"""Runs a `c` folder in a child process: as a firmware on one of QEMU's boards, or as a program for 64-bit Arm."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nn2code.backends.c.loader import build
from nn2code.backends.cpp.build import Toolchain
from nn2code.backends.cpp.child import ChildModel
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

_RUNNER = Path(__file__).with_name("runner")
_SPARE_BYTES = 1 << 20  # for the stack and the C library


@dataclass(frozen=True)
class Board:
    name: str
    flags: tuple[str, ...]
    memory: int
    """The address of its largest RAM, which holds the whole program."""
    memory_bytes: int

    def command(self, firmware: Path, *more: str) -> list[str | Path]:
        quiet = ["-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"]
        return ["qemu-system-arm", "-M", self.name, *quiet, "-semihosting", *more, "-kernel", firmware]


BOARDS = {
    # QEMU's own Cortex-M0 has only 16 kB of RAM.
    "cortex-m0": Board("mps2-an385", ("-mcpu=cortex-m0", "-mthumb"), 0x21000000, 16 << 20),
    "cortex-m4": Board("mps2-an386", ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"), 0x21000000, 16 << 20),
    "cortex-m55": Board("mps3-an547", ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"), 0x60000000, 256 << 20),
}


def build_server(folder: Path, manifest: Manifest, compiler: str, flags: Sequence[str], *others: str) -> Path:
    """The model in `runner/server.c`, with other files of that folder."""
    name, ports = manifest.name, max(max(len(s.inputs), len(s.outputs), 1) for s in manifest.signatures)
    macros = (
        f"-DMODEL={name}",
        f'-DHEADER="{name}.h"',
        f"-DARENA_BYTES={name.upper()}_ARENA_WITH_INPUTS_BYTES",
        f"-DPORTS={ports}",
    )
    files = {f"runner-{file}": (_RUNNER / file).read_text("utf-8") for file in ("server.c", *others)}
    return build(folder, manifest, Toolchain((compiler,), (*macros, *flags), ("-lm",), optional=()), ".elf", files)


def load(folder: Path, manifest: Manifest, flags: Sequence[str] = ()) -> ChildModel:
    """`flags` go to the compiler."""
    if manifest.machine not in BOARDS:
        _require(folder, manifest, "aarch64-linux-gnu-gcc", "qemu-aarch64", "gcc-aarch64-linux-gnu qemu-user")
        program = build_server(folder, manifest, "aarch64-linux-gnu-gcc", ["-static", *flags])
        return ChildModel(["qemu-aarch64", program], None, manifest, None)
    packages = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
    _require(folder, manifest, "arm-none-eabi-gcc", "qemu-system-arm", packages)
    board, needed = BOARDS[manifest.machine], (manifest.flash_bytes or 0) + (manifest.arena_bytes or 0)
    if needed > board.memory_bytes - _SPARE_BYTES:
        raise Error(
            f"the model needs {needed:,} bytes, which is more than QEMU's {board.name} has",
            hint="check it with --machine any, which gives the same results",
        )
    places = (f"-Wl,--defsym=origin={board.memory}", f"-Wl,--defsym=length={board.memory_bytes}")
    bare = ("-nostartfiles", "--specs=nano.specs", *places, "-T", "{}/runner-memory.ld", "-DSEMIHOSTING")
    firmware = build_server(
        folder, manifest, "arm-none-eabi-gcc", [*board.flags, *bare, *flags], "board.c", "memory.ld"
    )
    return ChildModel(board.command(firmware), None, manifest, None)


def _require(folder: Path, manifest: Manifest, compiler: str, emulator: str, packages: str) -> None:
    if missing := [tool for tool in (compiler, emulator) if not shutil.which(tool)]:
        raise Error(
            f"{folder} is for the machine {manifest.machine}, and to run it here takes {' and '.join(missing)}",
            hint=f"on Debian, run `apt-get install {packages}` as root",
        )
