"""Keras's models against Keras, on the backend that KERAS_BACKEND names, or else on PyTorch."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx_models import floats

import nn2code

pytestmark = pytest.mark.slow


@pytest.fixture
def keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    return keras


def cnn(keras):
    L = keras.layers
    layers = [
        L.Conv2D(4, 3, name="stem"),
        L.BatchNormalization(),
        L.ReLU(),
        L.MaxPool2D(),
        L.GlobalAvgPool2D(),
        L.Dropout(0.5),
    ]
    model = keras.Sequential([keras.Input((None, None, 3), name="image"), *layers, L.Dense(5, name="head")])
    return model, {"image": floats(3, 8, 9, 3)}


def transformer(keras):
    L, tokens = keras.layers, keras.Input((6,), dtype="int32", name="tokens")
    x = L.Embedding(50, 16)(tokens)
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 8)(x, x))
    model = keras.Model(tokens, L.Dense(4, activation="gelu", name="head")(x))
    return model, {"tokens": np.arange(24, dtype=np.int32).reshape(4, 6)}


def recurrent(keras):
    L, inputs = keras.layers, {"steps": keras.Input((5, 3)), "extra": keras.Input((4,))}
    y = L.GRU(4)(L.LSTM(6, return_sequences=True)(inputs["steps"]))
    return keras.Model(inputs, {"head": y + inputs["extra"]}), {"steps": floats(4, 5, 3), "extra": floats(4, 4)}


@pytest.mark.parametrize("build", [cnn, transformer, recurrent])
def test_each_way_in(build, keras, tmp_path):
    model, inputs = build(keras)
    (want,) = keras.tree.flatten(model.predict(inputs if len(inputs) > 1 else list(inputs.values())[0], verbose=0))
    model.save(tmp_path / "net.keras")
    for given, target in ((model, "numpy"), (tmp_path / "net.keras", "cpp")):
        nn2code.convert(given, tmp_path / target, target)
        np.testing.assert_allclose(nn2code.load(tmp_path / target)(inputs)["head"], want, 1e-4, 1e-5, strict=True)


def test_layers_keep_their_names_and_verify_asks_keras(keras, tmp_path):
    model, _ = cnn(keras)
    nn2code.convert(model, tmp_path / "out")
    steps = json.loads((tmp_path / "out" / "manifest.json").read_text())["steps"]
    assert {"stem", "head"} <= {name for step in steps for name in step["sources"]}
    model.save(tmp_path / "net.keras")
    path = (tmp_path / "net.keras").rename(tmp_path / "NET.KERAS")
    words = [sys.executable, "-m", "nn2code", "verify", path, "--target", "numpy", "--json"]
    assert json.loads(subprocess.run(words, capture_output=True, check=True).stdout)["reading_checked_by"] == "Keras"


def test_a_subclass_keeps_the_keys_of_its_outputs(keras, tmp_path):
    class Two(keras.Model):
        def call(self, x):
            return {"twice": x * 2, "less": x - 1}

    model, x = Two(), floats(2, 3)
    want = model(x)
    nn2code.convert(model, tmp_path, "numpy")
    got = nn2code.load(tmp_path)({"input": x})
    for name in ("twice", "less"):
        np.testing.assert_array_equal(got[name], keras.ops.convert_to_numpy(want[name]))


def test_a_size_that_tracing_fixes_is_refused(keras, tmp_path):
    if keras.backend.backend() != "torch":
        pytest.skip("only the torch backend traces with made-up sizes")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x / len(x), output_shape=(4,))])
    with pytest.raises(nn2code.Error, match="has fixed a size"):
        nn2code.convert(model, tmp_path / "out")


def test_a_file_with_code_in_it_is_not_run(keras, tmp_path):
    keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / "net.keras")
    with pytest.raises(nn2code.Error, match="(?s)cannot load it.*Lambda.*from Python"):
        nn2code.convert(tmp_path / "net.keras", tmp_path / "out")
