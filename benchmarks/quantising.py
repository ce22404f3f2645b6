"""--int8 beside ONNX Runtime's static quantiser, on trained models: the outputs' error, the weights' size and the time.

Needs the torch extra, transformers, timm, scikit-image and scikit-learn.
"""

import argparse
import contextlib
import logging
import statistics
import time
from pathlib import Path

import engines
import numpy as np
import platformdirs
import samples

import nn2code

CACHE = platformdirs.user_cache_path("nn2code") / "benchmark-models" / "quantising"
MODELS = {
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mobilenet_v3": "timm/mobilenetv3_large_100.ra_in1k",
    "efficientnet": "timm/efficientnet_b0.ra_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "densenet": "timm/densenet121.ra_in1k",
    "convnext": "timm/convnext_atto.d2_in1k",
    "regnet": "timm/regnety_002.pycls_in1k",
    "dinov2": "facebook/dinov2-small",
}
CALIBRATING, TESTING = 80, 40
METHODS = ("MinMax", "Percentile", "Entropy")


def prepare(name: str, folder: Path) -> None:
    """Writes the float model and the samples. No test picture is cut from a photograph that is calibrated on."""
    import torch
    import transformers

    repo, shapes = MODELS[name], None
    if repo.startswith("timm/"):
        import timm

        model, key = timm.create_model(f"hf_hub:{repo}", pretrained=True).eval(), "x"
    else:
        model, key = transformers.AutoModel.from_pretrained(repo).eval(), "pixel_values"
    if getattr(model, "main_input_name", "") == "input_ids":
        tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
        texts = [tokenizer([text], return_tensors="np") for text in samples.sentences(CALIBRATING + TESTING)]
        inputs = [{key: text[key] for key in ("input_ids", "attention_mask")} for text in texts]
        shapes = {key: {1: torch.export.Dim.DYNAMIC} for key in inputs[0]}
    else:
        pictures = samples.photographs()
        seen = [picture for i, picture in enumerate(pictures) if i % 3 != 2]
        pixels = np.concatenate(
            [samples.crops(seen, CALIBRATING, 224, 0), samples.crops(pictures[2::3], TESTING, 224, 1)]
        )
        mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        inputs = [{key: (x - mean) / deviation} for x in pixels]
    for i, sample in enumerate(inputs):
        part = folder / ("calibrating" if i < CALIBRATING else "testing")
        part.mkdir(parents=True, exist_ok=True)
        np.savez(part / f"{i:03}.npz", **sample)
    example = {key: torch.tensor(x) for key, x in inputs[0].items()}
    settings = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    torch.onnx.export(model, (), folder / "float.onnx", kwargs=example, **settings)


def read(folder: Path) -> list[engines.Arrays]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def peers(folder: Path, is_transformer: bool) -> dict[str, Path]:
    """With a scale for each channel, by each of its calibrations.

    A transformer also with only its products' inputs rounded, and dynamically.
    """
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        def __init__(self) -> None:
            self.inputs = read(folder / "calibrating")
            self.set_range(0, len(self.inputs))

        def __len__(self) -> int:
            return len(self.inputs)

        def set_range(self, start_index: int, end_index: int) -> None:
            self.rest = iter(self.inputs[start_index:end_index])

        def get_next(self) -> engines.Arrays | None:
            return next(self.rest, None)

    found = {}
    if is_transformer:
        found["dynamic"] = folder / "dynamic.onnx"
        q.quantize_dynamic(folder / "float.onnx", found["dynamic"], per_channel=True)
    for method in METHODS:
        for ops in (None, ["MatMul", "Gemm"])[: 1 + is_transformer]:
            label = method + ", products" * bool(ops)
            found[label] = path = folder / f"{label}.onnx"
            if not path.exists():
                settings = {"activation_type": q.QuantType.QUInt8, "per_channel": True, "op_types_to_quantize": ops}
                # Its histograms take all samples at once, and only of one shape, unless they come one by one.
                extra = {"MatMulConstBOnly": bool(ops)} | ({} if method == "MinMax" else {"CalibStridedMinMax": 1})
                extra["OpTypesToExcludeOutputQuantization"] = ops or []
                chosen = q.CalibrationMethod[method]
                with contextlib.redirect_stdout(None):
                    q.quantize_static(
                        folder / "float.onnx", path, Reader(), calibrate_method=chosen, extra_options=extra, **settings
                    )
    return found


def first_outputs(path: Path, inputs: list[engines.Arrays]) -> np.ndarray:
    engine, given = engines.ours if path.is_dir() else engines.onnx_runtime, dict(inputs[0])
    run = engine(path, given, 1)
    return np.concatenate([given.update(sample) or next(iter(run().values())).ravel() for sample in inputs])


def milliseconds(runs: list[engines.Run], seconds: float) -> list[float]:
    """Medians over rounds in which each runs in turn."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(5):
        for run, own in zip(runs, times, strict=True):
            time.sleep(0.1)  # until the other's threads stop spinning
            end = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < end:
                run()
                own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, default=2, help="to time each for; 0 times nothing")
    parser.add_argument("--reuse", action="store_true", help="keep the folders of the last run")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.models:
        folder = CACHE / name
        if not (folder / "float.onnx").exists():
            prepare(name, folder)
        if not arguments.reuse:
            start = time.perf_counter()
            nn2code.convert(
                folder / "float.onnx", folder / "ours", name="net", int8=True, calibrate=folder / "calibrating"
            )
            print(f"{name}: quantised in {time.perf_counter() - start:.0f} s")
        theirs, inputs = peers(folder, not MODELS[name].startswith("timm/")), read(folder / "testing")
        exact = first_outputs(folder / "float.onnx", inputs)
        paths = {engines.OURS: folder / "ours"} | theirs
        errors = {k: np.linalg.norm(first_outputs(x, inputs) - exact) / np.linalg.norm(exact) for k, x in paths.items()}
        share = (folder / "ours" / "net.weights").stat().st_size / (folder / "float.onnx").stat().st_size
        print(f"{name}: weights {share:.3f};", "; ".join(f"{label} {error:.1%}" for label, error in errors.items()))
        for threads in (1, 2) if arguments.seconds else ():
            runs = [engines.onnx_runtime(path, inputs[0], threads) for path in theirs.values()]
            ours, *others = milliseconds([engines.ours(folder / "ours", inputs[0], threads), *runs], arguments.seconds)
            peer = min(others)
            print(f"{name}: {threads} threads, {ours:.2f} ms against {peer:.2f}, a ratio of {peer / ours:.2f}")


if __name__ == "__main__":
    main()
