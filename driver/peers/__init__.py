"""Runs a model on its own framework's runtime, for `verify` to compare with."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from nn2code.arrays import Arrays
from nn2code.conversion import Conversion
from nn2code.frontends.detect import detect
from nn2code.frontends.image.options import ImageOptions
from nn2code.mir import Builder, Error


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    """In this package, with a function `run`."""

    def run(self, conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
        """Those of `tensors`, outputs or inner ones, that the runtime can give."""
        try:
            with redirect_stdout(io.StringIO()):  # ONNX Runtime prints some failures
                return import_module(f"{__name__}.{self.module}").run(conversion, inputs, signature, tensors)
        except Error:
            raise
        except Exception as error:  # their errors share no narrower base
            reason = str(error).strip().partition("\n")[0][:300]
            raise Error(f"{self.name} cannot run this model: {reason}") from error


_PEERS = {
    "onnx": (Peer("ONNX Runtime", "onnx_runtime"), "onnxruntime", "onnxruntime"),
    "tflite": (Peer("LiteRT", "lite_rt"), "ai_edge_litert", "ai-edge-litert"),
}


def find_peer(conversion: Conversion) -> Peer:
    """Raises `Error` with the reason if there is none."""
    format = detect(conversion.files)
    if format not in _PEERS:
        raise Error("only --expect can give the framework's own results for a Caffe or Caffe2 model")
    peer, module, package = _PEERS[format]
    if (export := conversion.source.export) and export.run:
        peer = Peer(export.framework, "framework")
    elif not find_spec(module):
        raise Error(f"to compare with {peer.name}, install it: pip install {package}")
    if flags := own_flags(conversion):
        raise Error(f"{peer.name} has nothing like {flags}")
    return peer


def own_flags(conversion: Conversion) -> str:
    """The given options that change the results in a way that no runtime has."""
    given = [
        field for field in ("image_input", "tflite_micro", "int8", "weights") if getattr(conversion.options, field)
    ]
    return " and ".join(f"--{field.replace('_', '-')}" for field in given)


def without_own_flags(conversion: Conversion) -> Conversion:
    return conversion.changed(**asdict(ImageOptions()), tflite_micro=False, int8=False, weights=None)


def fixed_input(conversion: Conversion, name: str, dtype: np.dtype, shape: Sequence[int | None] | None) -> np.ndarray:
    """The array that --input-value stands for."""
    return np.asarray(conversion.read_options().declare_input(Builder(), name, dtype, shape).data)
