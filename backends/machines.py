"""The machines that code is compiled for, and their instruction sets."""

import os
import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path

from nn2code.mir import Error


@dataclass(frozen=True)
class InstructionSet:
    """Its primitives are `cpp/simd/NAME.inl`."""

    name: str
    architecture: str
    """The macro, of the compiler or `runtime/config.h`, under which it exists. Without one it exists everywhere."""
    features: tuple[str, ...]
    """What it needs, as GCC and Clang name it. `runtime/cpu.cpp` detects these."""
    lanes: int
    """Floats in a vector."""
    tile: tuple[int, int]
    """The rows and vectors of the sums that a float product keeps in registers."""
    integer_vectors: int
    """The vectors of such a row in an integer product, and of a depthwise one."""
    dot_product: str = ""
    """The further feature that multiplies four pairs of bytes at once: VNNI on x86."""
    header: str = ""
    pixels: str = "portable"
    """Whose `NAME_pixels.inl` it uses for images. It need not have one of its own."""


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = ("avx512f", "avx512dq", "avx512bw", "avx512vl", *_AVX2)
INSTRUCTION_SETS = {
    each.name: each
    for each in (  # the best first
        InstructionSet("avx512", "NN2CODE_X86", _AVX512, 16, (6, 4), 4, "avx512vnni", "immintrin.h", "avx2"),
        InstructionSet("avx2", "NN2CODE_X86", _AVX2, 8, (6, 2), 2, "avxvnni", "immintrin.h", "avx2"),
        InstructionSet("neon", "NN2CODE_ARM64", (), 4, (6, 4), 4, "dotprod", "arm_neon.h", "neon"),
        InstructionSet("simd128", "__wasm_simd128__", (), 4, (4, 2), 2, "", "wasm_simd128.h", "simd128"),
        InstructionSet("portable", "", (), 4, (4, 2), 2),
    )
}


@dataclass(frozen=True)
class Machine:
    name: str
    instruction_sets: tuple[InstructionSet, ...]
    """A model takes the first of them that its processor has."""
    dot_product: bool | None = None
    """Whether the processor has its set's dot product. None leaves that to be found out as the model starts."""
    l2_bytes: int = 512 << 10
    """Of one core."""
    computes_halves: bool = False
    """Whether products with float16 weights may compute in that type, on a processor that can."""
    is_microcontroller: bool = False
    extension: str = ""
    """A microcontroller's further instructions, which only the `c` target uses."""

    @property
    def dispatches(self) -> bool:
        return len(self.instruction_sets) > 1

    @property
    def lanes(self) -> int:
        """The width to plan loops for. Among several sets, that of the middle."""
        widths = sorted(each.lanes for each in self.instruction_sets)
        return widths[len(widths) // 2]

    @property
    def widest(self) -> int:
        return max(each.lanes for each in self.instruction_sets)


def _only(name: str, instruction_set: str, **facts: object) -> Machine:
    return Machine(name, (INSTRUCTION_SETS[instruction_set],), **facts)  # type: ignore[arg-type]


MACHINES = {
    each.name: each
    for each in (
        Machine("any", tuple(INSTRUCTION_SETS[name] for name in ("avx512", "avx2", "neon", "portable"))),
        _only("avx2", "avx2", dot_product=False),
        _only("avx512", "avx512", l2_bytes=1 << 20),
        _only("arm64", "neon"),
        _only("wasm", "simd128", dot_product=False),
        _only("cortex-m0", "portable", is_microcontroller=True),
        _only("cortex-m4", "portable", is_microcontroller=True, extension="dsp"),
        _only("cortex-m55", "portable", is_microcontroller=True, extension="helium"),
    )
}
NAMES = (*MACHINES, "native")


def machine_named(name: str) -> Machine:
    if name == "native":
        return _native()
    if name not in MACHINES:
        raise Error(f"there is no machine {name!r}; the machines are {', '.join(NAMES)}")
    return MACHINES[name]


def describe_host() -> str:
    """This computer's system and processor, for a report of timings. Linux lists each kind of core and its features."""
    import archspec.cpu

    listing, keys = Path("/proc/cpuinfo"), "model name|Model|CPU implementer|CPU part|Features"
    lines = re.findall(rf"^({keys})\s*: (.*)", listing.read_text(errors="replace"), re.M) if listing.exists() else []
    facts = [platform.platform(), archspec.cpu.host().name, f"{os.cpu_count()} cores", *map(": ".join, lines)]
    return "; ".join(dict.fromkeys(facts))


def _native() -> Machine:
    import archspec.cpu

    host = archspec.cpu.host()
    found = {feature.replace("_", "").replace("asimddp", "dotprod") for feature in host.features}
    architectures = {
        "x86_64": "NN2CODE_X86",
        "amd64": "NN2CODE_X86",
        "aarch64": "NN2CODE_ARM64",
        "arm64": "NN2CODE_ARM64",
    }
    here = ("", architectures.get(platform.machine().lower()))
    best = next(s for s in INSTRUCTION_SETS.values() if s.architecture in here and found.issuperset(s.features))
    larger = (each for each in MACHINES.values() if not each.is_microcontroller)
    like = next((each for each in larger if each.instruction_sets == (best,)), Machine("", (best,)))
    # archspec gives no extensions to a core that it does not know: most of Arm's, and those in some virtual machines.
    is_known = best.name != "neon" and not (best.dot_product and host.vendor == "generic")
    return replace(like, name="native", dot_product=best.dot_product in found if is_known else None)
