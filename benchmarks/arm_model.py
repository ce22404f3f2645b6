"""Rates the inner loops of the Arm kernels with llvm-mca. These are a model's figures, not a processor's.

A loop's peak is what the same model gives for its multiplications alone, none waiting on another. For the 4-bit loops,
the vector instructions that unpack the nibbles count too, except in the figure in brackets.
The exit status is 1 if a loop spills.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nn2code.backends.cpp.build import Toolchain, compile_all
from nn2code.backends.cpp.library import library_files
from nn2code.backends.machines import MACHINES

PROCESSORS = ("cortex-a55", "cortex-a76", "neoverse-v1")
TURNS = 100
_LINE = re.compile(r"^ *([0-9a-f]+):\s+(\S.*)$", re.MULTILINE)
_BRANCH = re.compile(r"(b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+)|ret|blr?\s|br\s")


@dataclass(frozen=True)
class Kernel:
    title: str
    source: str
    product: str
    """Matches its multiplications."""
    processors: tuple[str, ...] = PROCESSORS
    unpacks: bool = False


KERNELS = (
    Kernel("float32", "tile", r"fmla\s+v\d+\.4s"),
    Kernel("float16", "half_tile", r"fmla\s+v\d+\.8h"),
    Kernel("int8, dot product", "integer_conv", "sdot"),
    Kernel("int8, i8mm", "integer_conv", "smmla", PROCESSORS[2:]),
    Kernel("4-bit, dot product", "byte_matmul", "sdot", unpacks=True),
    Kernel("4-bit, i8mm", "byte_matmul", "smmla", PROCESSORS[2:], unpacks=True),
)


def output(*command: str | Path, given: str = "") -> str:
    return subprocess.run(command, input=given, text=True, check=True, capture_output=True).stdout


def listings(compiler: str, llvm: str) -> dict[str, str]:
    """Each kernel's disassembly, as a folder's own build compiles it."""
    names, machine = sorted({kernel.source for kernel in KERNELS}), replace(MACHINES["arm64"], computes_halves=True)
    with tempfile.TemporaryDirectory() as scratch:
        for path, text in library_files([f"kernels/{name}.h" for name in names], "net", machine, ["int8"]).items():
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path).write_text(text)
        sources = [Path(scratch, "nn2code", "kernels", f"{name}.cpp") for name in names]
        objects = compile_all(sources, Toolchain(tuple(shlex.split(compiler))))
    dump = [f"llvm-objdump{llvm}", "-d", "--no-show-raw-insn", "--mattr=+all"]
    return {name: output(*dump, file) for name, file in zip(names, objects, strict=True)}


def innermost_loops(listing: str) -> Iterator[list[str]]:
    block: list[tuple[int, str]] = []
    for address, text in _LINE.findall(listing):
        block.append((int(address, 16), text.split("//")[0].strip()))
        if branch := _BRANCH.match(text):
            if branch[2] and block[0][0] <= (start := int(branch[2], 16)) <= block[-1][0]:
                yield [re.sub(r"0x[0-9a-f]+ <.*", ".", line) for at, line in block if at >= start]
            block = []


def main_loop(kernel: Kernel, listing: str) -> list[str]:
    return max(innermost_loops(listing), key=lambda loop: sum(bool(re.match(kernel.product, line)) for line in loop))


def spills(loop: list[str]) -> list[str]:
    return [line for line in loop if re.search(r"\[(sp|x29, #-)", line) or line.startswith("st")]


def cycles(lines: list[str], processor: str, llvm: str) -> float:
    command = [f"llvm-mca{llvm}", "-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={TURNS}"]
    return int(re.findall(r"Total Cycles:\s+(\d+)", output(*command, given="\n".join(lines)))[0]) / TURNS


def share_of_peak(kernel: Kernel, loop: list[str], processor: str, llvm: str) -> float:
    needed = [line for line in loop if re.match(kernel.product + r"|(and|ushr|zip\d)\s+v" * kernel.unpacks, line)]
    free = [
        re.sub(r"v\d+", f"v{8 + i % 24}", re.sub(r", v\d+", ", v0", line), count=1) for i, line in enumerate(needed)
    ]
    return cycles(free, processor, llvm) / cycles(loop, processor, llvm)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="aarch64-linux-gnu-g++")
    parser.add_argument(
        "--llvm", default="-19", metavar="SUFFIX", help="of LLVM's tools. Those of 14 have no model of the V1."
    )
    arguments = parser.parse_args()
    code, has_spills = listings(arguments.compiler, arguments.llvm), False
    print(f"{'':<20}{'instructions':>13}{'spills':>8}" + "".join(f"{name:>14}" for name in PROCESSORS))
    for kernel in KERNELS:
        loop = main_loop(kernel, code[kernel.source])
        shares = {name: f"{share_of_peak(kernel, loop, name, arguments.llvm):.1%}" for name in kernel.processors}
        for name in shares if kernel.unpacks else ():
            shares[name] += f" ({share_of_peak(replace(kernel, unpacks=False), loop, name, arguments.llvm):.0%})"
        cells = "".join(f"{shares.get(name, '-'):>14}" for name in PROCESSORS)
        print(f"{kernel.title:<20}{len(loop):>13}{len(spills(loop)):>8}{cells}")
        has_spills |= bool(spills(loop))
    return has_spills


if __name__ == "__main__":
    sys.exit(main())
