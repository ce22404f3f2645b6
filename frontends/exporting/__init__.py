"""Models that reach the ONNX frontend through their framework's own exporter. A framework is imported when used."""

import importlib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from nn2code.frontends.detect import Kind, identify
from nn2code.frontends.exporting.export import Export, ExportOptions
from nn2code.mir import Error

# A class's module and name, and the module here that exports it. A Keras model may be a PyTorch module too.
_CLASSES = [
    ("keras", "Model", "keras_models"),
    ("torch.nn", "Module", "pytorch"),
    ("torch.export", "ExportedProgram", "pytorch"),
    ("torch.onnx", "ONNXProgram", "pytorch"),
    ("onnx", "ModelProto", "protos"),
]
_KINDS = {Kind.PT2: "pytorch", Kind.KERAS: "keras_models"}


class Source:
    """What a user gave as the model: files, or an object. It is exported once, when its files are first asked for."""

    def __init__(self, model: Any, options: ExportOptions) -> None:
        self._model, self._options = model, options
        self._exporter = next((exporter for *named, exporter in _CLASSES if _is_instance(model, *named)), None)
        self.paths = () if self._exporter else _paths(model)
        is_module = self._exporter == "pytorch" and _is_instance(model, "torch.nn", "Module")
        if not is_module and (options.example_inputs is not None or options.dynamic_shapes is not None):
            raise Error("example_inputs and dynamic_shapes are only for a torch.nn.Module")

    @cached_property
    def export(self) -> Export | None:
        """None for files that a frontend reads as they are."""
        model, exporter = self._model, self._exporter
        if len(self.paths) == 1:
            model, exporter = self.paths[0], _KINDS.get(identify(self.paths[0]))
        if exporter is None:
            return None
        folder = tempfile.mkdtemp(prefix="nn2code-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        export = importlib.import_module(f"{__name__}.{exporter}").export
        return export(model, Path(folder, "model.onnx"), self._options)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.export.path,) if self.export else self.paths

    @property
    def name(self) -> str:
        """The largest file names the model, so that the order of the files does not matter."""
        if self.export and not self.paths:
            return self.export.name
        return max(self.paths, key=lambda path: (path.stat().st_size, path.name)).stem


def _is_instance(model: object, module: str, name: str) -> bool:
    """Whoever holds such an object has imported its module."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def _paths(model: Any) -> tuple[Path, ...]:
    is_one = isinstance(model, str | bytes | os.PathLike | dict) or not isinstance(model, Iterable)
    items = [model] if is_one else list(model)
    if not items:
        raise Error("no model file is given")
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise Error(
            f"cannot convert an object of type {type(model).__name__}",
            hint="give files, a torch.nn.Module, ExportedProgram or ONNXProgram, an onnx.ModelProto or a Keras 3 model",
        )
    return tuple(map(Path, items))
