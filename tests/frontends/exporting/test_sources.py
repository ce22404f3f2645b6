"""What needs no framework: an ONNX model in memory, and the names of files that are no graph."""

import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import floats

import nn2code
from nn2code.frontends.detect import detect


def archive(path, **members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def test_a_model_proto_converts_and_stays_as_it_was(tmp_path):
    model, x = onnx_models.parse("g (float[?, 3] x) => (y) { y = MatMul(x, w) }", w=floats(3, 400)), floats(5, 3)
    before = model.SerializeToString()
    nn2code.convert(model, tmp_path / "out", "numpy")
    want = onnx_models.theirs(model, {"x": x})["y"]
    np.testing.assert_allclose(nn2code.load(tmp_path / "out")({"x": x})["y"], want, atol=1e-5)
    assert model.SerializeToString() == before
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True)
    with pytest.raises(nn2code.Error, match="has not loaded"):
        nn2code.convert(model, tmp_path / "out")


@pytest.mark.parametrize("thing", [3, None, b"\x08\x07", {"weight": 1}, [object()], len])
def test_another_object_is_named(thing, tmp_path):
    with pytest.raises(nn2code.Error, match=f"an object of type {type(thing).__name__}"):
        nn2code.convert(thing, tmp_path / "out")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_telling_a_format_runs_no_pickle(tmp_path):
    trap = pickle.dumps(Trap(tmp_path / "ran"))
    assert detect([archive(tmp_path / "a", **{"m/archive_format": "pt2", "m/data.pkl": trap})]) == "pytorch"
    with pytest.raises(nn2code.Error, match="(?s)PyTorch checkpoint.*torch.export.save"):
        nn2code.convert(archive(tmp_path / "checkpoint.pt2", **{"m/data.pkl": trap}), tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.safetensors", b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors file.*load_file.*torch.export.save"),
        ("a.gguf", b"GGUF\3\0\0\0", "GGUF.*onnxruntime_genai.models.builder"),
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(9), "HDF5.*load_model.*model.keras"),
        ("saved/saved_model.pb", b"", "SavedModel.*from_saved_model"),
        ("hub/config.json", b"{}", "Hugging Face.*from_pretrained"),
    ],
)
def test_what_is_no_graph_gets_the_lines_that_export_it(name, content, message, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(nn2code.Error, match=f"(?s){message}"):
        nn2code.convert(tmp_path / name.partition("/")[0], tmp_path / "out")


@pytest.mark.parametrize(
    ("package", "members"),
    [("torch", ["m/archive_format"]), ("keras", ["config.json", "metadata.json", "model.weights.h5"])],
)
def test_a_missing_framework_is_named(package, members, tmp_path, monkeypatch):
    from nn2code.frontends.exporting import export

    monkeypatch.setattr(export, "find_spec", lambda name: name != package)
    monkeypatch.delitem(sys.modules, package, raising=False)
    with pytest.raises(nn2code.Error, match=f"pip install {package}"):
        nn2code.convert(archive(tmp_path / "model", **dict.fromkeys(members, "")), tmp_path / "out")


def test_no_framework_is_imported_for_other_models(tmp_path):
    onnx.save(onnx_models.parse("g (float[3] x) => (y) { y = Neg(x) }"), tmp_path / "net.onnx")
    code = "import sys, nn2code; nn2code.convert('net.onnx', 'out', 'numpy'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "onnx" in loaded.stdout.split() and not {"torch", "keras", "tensorflow"} & set(loaded.stdout.split())
