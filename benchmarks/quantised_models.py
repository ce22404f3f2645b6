"""Models from ONNX Runtime's static and dynamic quantisers, and how their outputs are checked."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import engines
import numpy as np
import onnx
import onnx.parser

from nn2code import backends, rounding
from nn2code.comparison import Tolerance
from nn2code.conversion import Conversion
from nn2code.mir import probing
from nn2code.options import Options

_MOST_ERROR = 0.5
"""Of the quantised model in ONNX Runtime, as a share of the float outputs' norm. More would leave nothing to check."""
_SPREAD = 1.5


def static(source: Path, inputs: engines.Arrays, only: list[str] | None = None) -> Path:
    """In QDQ form, with a scale for each channel. `only` names the op types whose inputs alone are quantised."""
    from onnxruntime import quantization

    samples = iter([inputs])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    unsigned = quantization.QuantType.QUInt8  # the peer's faster choice
    settings = {"per_channel": True, "activation_type": unsigned, "op_types_to_quantize": only}
    if only:  # a transformer's products have outliers, which would leave its outputs half noise
        settings["extra_options"] = {"OpTypesToExcludeOutputQuantization": only}
    return _written(source, "_int8", lambda *paths: quantization.quantize_static(*paths, reader, **settings))


def dynamic(source: Path) -> Path:
    """With DynamicQuantizeLinear before each MatMulInteger and ConvInteger."""
    from onnxruntime import quantization

    return _written(source, "_dynamic", quantization.quantize_dynamic)


def _written(source: Path, kind: str, quantise: Callable[[Path, Path], None]) -> Path:
    from onnxruntime import quantization

    path = source.with_suffix(f".{kind}.onnx")
    if not path.exists():
        logging.disable(logging.WARNING)  # it warns of every layer
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            newer, prepared, done = (Path(scratch, f"{name}.onnx") for name in ("newer", "prepared", "done"))
            loaded = onnx.load(source)
            if loaded.opset_import[0].version < 13:
                loaded = onnx.version_converter.convert_version(loaded, 13)
            loaded.ir_version = max(loaded.ir_version, 7)
            onnx.save(loaded, newer)
            quantization.quant_pre_process(newer, prepared, skip_symbolic_shape=True)
            quantise(prepared, done)
            done.replace(path)
        logging.disable(logging.NOTSET)
    return path


def followed(path: Path, inputs: engines.Arrays, input_dims: dict) -> engines.Arrays:
    """The interpreter's outputs, if it rounds each float that lies next to a half as the C++ does, as in `verify`."""
    conversion = Conversion.of(path, Options(input_dims=input_dims))
    module = conversion.read()
    [signature] = module.signatures
    values = rounding.rounded_values(signature.graph)
    probed, ports = probing.with_probes(module, signature, values)
    with tempfile.TemporaryDirectory() as folder:
        backends.generate(probed, Path(folder), conversion.target_options())
        found = backends.load(Path(folder))(inputs)
    chosen = {value: found[port] for value, port in zip(values, ports, strict=True)}
    return rounding.follow(module, signature.name, inputs, chosen, Tolerance())


def check_error(path: Path, original: Path, inputs: engines.Arrays, got: engines.Arrays) -> None:
    """Raises AssertionError unless `got` is about as near to the float model's outputs as ONNX Runtime comes.

    Where floats lie between integer layers, their last bits move some values by a step, and later layers spread that.
    """
    exact, peer = (engines.onnx_runtime(model, inputs, 1)() for model in (original, path))
    for name, want in exact.items():
        ours, theirs = (np.linalg.norm(y[name] - want) / np.linalg.norm(want) for y in (got, peer))
        if not theirs < _MOST_ERROR:
            raise AssertionError(f"ONNX Runtime's {name!r} is {theirs:.0%} from the float one, so it can check nothing")
        if not ours <= _SPREAD * theirs:
            raise AssertionError(f"{name!r} is {ours:.2%} from the float model's, and ONNX Runtime's {theirs:.2%}")


def lstm(steps: int = 100, features: int = 80, units: int = 256, classes: int = 512) -> onnx.ModelProto:
    """Two recurrent layers and a classifier, as in a small speech recogniser."""
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
    net (float[{steps}, 1, {features}] x) => (float[{steps}, 1, {classes}] y) <int64[1] direction = {{1}}> {{
        first = LSTM <hidden_size = {units}> (x, w1, r1, b1)  h1 = Squeeze (first, direction)
        second = LSTM <hidden_size = {units}> (h1, w2, r2, b2)  h2 = Squeeze (second, direction)
        y = MatMul (h2, w3)
    }}"""
    model, rng, gates = onnx.parser.parse_model(text), np.random.default_rng(0), 4 * units
    shapes = {"w1": (1, gates, features), "w3": (units, classes), "b1": (1, 2 * gates), "b2": (1, 2 * gates)}
    for name, shape in (shapes | dict.fromkeys(("r1", "w2", "r2"), (1, gates, units))).items():
        weights = rng.standard_normal(shape, np.float32) * np.float32(shape[-1] ** -0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model
