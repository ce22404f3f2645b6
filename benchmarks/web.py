"""Checks a folder for --machine wasm, then times it beside onnxruntime-web in one Node process.

A ratio is the peer's figure divided by nn2code's, so above 1 nn2code is ahead.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import models
import run
from models import INT8

import nn2code
from nn2code.backends.cpp.web import node
from nn2code.backends.manifest import Manifest

GROUPS = {
    "main": [
        *("mobilenet_v2", "squeezenet", "resnet18", "resnet50", "minilm"),
        *(name + INT8 for name in ("mobilenet_v2", "squeezenet", "resnet50")),
    ],
    "others": [
        *("efficientnet", "shufflenet", "yolo", "unet", "real_ppocr_detect", "real_ppocr_recognise"),
        *(name + INT8 for name in ("googlenet", "yolo", "unet")),
    ],
}
PEER_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")


def measure(name: str, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    model, folder = models.MODELS[name](), scratch / name
    nn2code.convert(model.path, folder, name="net", input_dims=model.input_dims, machine="wasm")
    run.check(model, nn2code.load(folder, arguments.threads)(model.inputs))
    wasm, inputs = node.best_wasm(folder, Manifest.read(folder)), {}
    for number, (port, x) in enumerate(model.inputs.items()):
        x.tofile(scratch / f"{number}.bin")
        inputs[port] = {"file": str(scratch / f"{number}.bin"), "type": x.dtype.name, "shape": x.shape}
    paths = {"folder": folder, "wasm": wasm, "onnx": model.path, "peer": arguments.peer.resolve() / "dist"}
    job = {"inputs": inputs, "threads": arguments.threads, "rounds": arguments.rounds}
    job |= {key: str(path) for key, path in paths.items()}

    def in_node(mode: str) -> Any:
        command = ["node", Path(__file__).with_suffix(".mjs"), mode, json.dumps(job)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    ours, theirs = [wasm, folder / "net.mjs"], [paths["peer"] / file for file in PEER_FILES]
    return {
        "model": name,
        "ms": in_node("both"),
        "first_ms": [min(in_node(side) for _ in range(arguments.starts)) for side in ("ours", "peer")],
        "code_kB": [sum(file.stat().st_size for file in files) / 1e3 for files in (ours, theirs)],
        "gzipped_kB": [sum(len(gzip.compress(f.read_bytes(), 6)) for f in files) / 1e3 for files in (ours, theirs)],
        "weights_MB": [file.stat().st_size / 1e6 for file in (folder / "net.weights", model.path)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=Path("node_modules/onnxruntime-web"), help="its folder")
    parser.add_argument("--group", choices=GROUPS, default="main")
    parser.add_argument("--model", action="append", choices=models.MODELS, metavar="NAME")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--starts", type=int, default=2, help="fresh processes that time a first result")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated folders here")
    arguments = parser.parse_args()
    if not (arguments.peer / "dist").is_dir():
        parser.error(f"{arguments.peer} is missing: run `npm install onnxruntime-web`")
    ratios, units = [], ("ms", "first_ms", "code_kB", "gzipped_kB", "weights_MB")
    print(f"{'ours / peer':<22}{'ratio':>6}" + "".join(f"{unit:>18}" for unit in units))
    for name in arguments.model or GROUPS[arguments.group]:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(name, arguments.keep or Path(scratch), arguments)
        except models.Absent as reason:
            print(f"{name}: skipped: {reason}", file=sys.stderr)
            continue
        ratios.append(result["ms"][1] / result["ms"][0])
        pairs = ("{:.1f} / {:.1f}".format(*result[unit]) for unit in units)
        print(f"{name:<22}{ratios[-1]:>6.2f}" + "".join(f"{pair:>18}" for pair in pairs), flush=True)
    print(f"{'geometric mean':<22}{statistics.geometric_mean(ratios):>6.2f}")


if __name__ == "__main__":
    main()
