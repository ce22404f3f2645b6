"""The machine `wasm`: a folder's ES module, and how Emscripten builds the code behind it."""

import json
from pathlib import Path

from nn2code.backends.manifest import Manifest, PortInfo
from nn2code.backends.templating import render
from nn2code.mir import Error

FILES = Path(__file__).parent
_FEATURES = ("-msimd128", "-matomics", "-msign-ext", "-mnontrapping-fptoint")
COMPILE_FLAGS = (*_FEATURES, "-fno-exceptions", "-fno-rtti", "-DNN2CODE_JAVASCRIPT", "-DNN2CODE_NO_FILES")
RELAXED_FLAG = "-mrelaxed-simd"
RELAXED_PROBE = "#include <wasm_simd128.h>\nauto known = wasm_i16x8_relaxed_dot_i8x16_i7x16;\nint main() {}"
"""Older compilers have the flag too, but write a draft's instructions."""
MOST_WEIGHTS_BYTES = 2**31 - 1
_ARRAYS = {"bool": "Uint8", "float16": "Uint16", "bfloat16": "Uint16", "int64": "BigInt64", "uint64": "BigUint64"}


def link_flags(name: str) -> tuple[str, ...]:
    """None of Emscripten's JavaScript is used: the module has its own loader and workers."""
    verbs = ("create", "run", "reset", "observe", "destroy", "error")
    return (
        "-O1",  # Binaryen's passes take longer than the link, and an engine repeats them
        "--no-entry",
        "-sSTANDALONE_WASM",
        "-sALLOW_MEMORY_GROWTH",
        "-sMAXIMUM_MEMORY=4GB",
        "-sTOTAL_STACK=1MB",
        "-sERROR_ON_UNDEFINED_SYMBOLS=0",  # the ES module gives those of runtime/javascript.h
        "-sWARN_ON_UNDEFINED_SYMBOLS=0",
        "-Wl,--import-memory",
        "-sEXPORTED_FUNCTIONS=" + ",".join(f"_{name}_{verb}" for verb in verbs),
    )


def write_module(folder: Path, manifest: Manifest) -> None:
    if (weights_bytes := (folder / f"{manifest.name}.weights").stat().st_size) > MOST_WEIGHTS_BYTES:
        raise Error(
            f"the weights take {weights_bytes:,} bytes, and the machine 'wasm' holds less than 2 GiB",
            hint="make them smaller, as with --fp16",
        )
    signatures = [
        {"name": s.name, "inputs": list(map(_described, s.inputs)), "outputs": list(map(_described, s.outputs))}
        for s in manifest.signatures
    ]
    description = json.dumps({"name": manifest.name, "signatures": signatures})
    values = {"name": manifest.name, "manifest": manifest, "description": description, "array": _array}
    for suffix in ("mjs", "d.ts"):
        render([FILES], f"model.{suffix}.j2", folder / f"{manifest.name}.{suffix}", **values)


def _array(port: PortInfo) -> str:
    return _ARRAYS.get(port.dtype, port.dtype.title()) + "Array"


def _described(port: PortInfo) -> dict[str, object]:
    described: dict[str, object] = {"name": port.name, "type": port.dtype, "shape": port.shape}
    described |= {key: text for key, text in (("alias", port.alias), ("image", port.image)) if text}
    return described if port.scale is None else described | {"scale": port.scale, "zeroPoint": port.zero_point}
