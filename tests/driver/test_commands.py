"""convert, run and bench, and the Python API."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import corpus
import numpy as np
import onnx_models
import pytest
from onnx_models import floats
from PIL import Image

import nn2code
from nn2code.arrays import read_arrays, write_arrays
from nn2code.options import Options

NUMPY = ("--target", "numpy")


def check(path):
    corpus.assert_matches(dict(np.load(path)), dict(np.load("want.npz")), 1e-4, 1e-5)


@pytest.mark.parametrize("target", ["numpy", "cpp"])
def test_convert_then_run(run, cnn, tmp_path, target):
    done = run("convert", cnn, "-o", "my net", "--target", target)
    assert "float32[1, 3, 8, 8]" in done.out and done.out.endswith("nn2code bench 'my net'\n") and not done.err
    files = sorted((tmp_path / "my net").rglob("*"))
    done = run("run", "my net", "--inputs", "in.npz", "--outputs", "got.npz", "--threads", 2, "--json")
    check("got.npz")
    assert done.json["outputs"]["y"]["largest"][0]["index"] == np.load("want.npz")["y"].argmax()
    assert sorted((tmp_path / "my net").rglob("*")) == files


def test_the_api(cnn, tmp_path):
    nn2code.convert(cnn, tmp_path / "out", "numpy", "cut", input_dims={"x": (None, 3, 8, 8)}, outputs=["b", "y"])
    model = nn2code.load(tmp_path / "out")
    got = model({"x": np.load(tmp_path / "in.npz")["x"].repeat(2, axis=0)})
    assert model.manifest.name == "cut" and got["b"].shape == (2, 4, 8, 8)
    np.testing.assert_allclose(got["y"][1:], np.load(tmp_path / "want.npz")["y"], atol=1e-5)


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, nn2code.cli; print(sorted({'numpy', 'onnx', 'jinja2'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_options_reach_the_model(run, save):
    path = save("g (float[2] x, float[?] h, int64 k) => (y) { f = Cast <to = 1> (k)  m = Mul(x, f)  y = Add(m, h) }")
    options = ("--input-dim", "x=3", "--input-dim", "h=3", "--input-value", "k=4", "--state", "y=h")
    report = run("convert", path, "-o", "out", *NUMPY, *options, "--json").json
    assert [port["name"] for port in report["signatures"][0]["inputs"]] == ["x"]
    model = nn2code.load("out")
    assert [model({"x": np.ones(3, np.float32)})["y"][0] for _ in range(2)] == [4, 8]


@pytest.mark.parametrize("command", ["convert", "verify", "inspect"])
def test_every_option_is_a_flag(run, command, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    text = run(command, "--help").out
    assert all(field.metadata["flag"].spelling in text for field in fields(Options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--input-dim", "data=1,3,8,8"], "the inputs are 'x'"),
        (["--input-dim", "1,3,8,8"], "has no '='"),
        (["--input-dim", "x=1x3x8x8"], "is no shape"),
        (["--input-dim", "x=1", "--input-dim", "x=2"], "twice"),
        (["--input-dim", "x=1,3,99999999999,8"], "limit"),
        (["--input-value", "x=one"], "not a number"),
        (["--input-value", 'x="1"'], "not a number"),
        (["--input-value", "x=[1],2"], "not a number"),
        (["--input-value", "x="], "not a number"),
        (["--output", "z"], "no tensor"),
        (["--state", "y=x"], "its output is"),
        (["--target", "fortran"], "the targets are"),
        (["--name", "my net"], "my_net"),
        (["--fp16", "--bf16"], "one of"),
        (["--seed", "x"], "--seed"),
        (["--lowerings", "missing.py"], "missing.py"),
        (["-o", "net.onnx"], "is a file"),
        (["-o", "net.onnx/out"], "Not a directory"),
    ],
)
def test_a_bad_option_is_named(run, cnn, options, cause):
    done = run("convert", cnn, "-o", "out", *options, status=2)
    assert cause in done.err and not done.out and not os.path.exists("out")


def test_bad_inputs_are_named(run, cnn, tmp_path):
    run("convert", cnn, "-o", "out", *NUMPY)
    np.savez("name.npz", data=floats(1, 3, 8, 8))
    np.savez("type.npz", x=np.zeros((1, 3, 8, 8)))
    np.savez("shape.npz", x=floats(1, 8, 8, 3))
    np.savez("objects.npz", x=np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:300])
    causes = {"name": "lacks input 'x'", "type": "not float64", "shape": "not float32[1, 8, 8, 3]"}
    for name, cause in (causes | {"objects": "numeric", "cut": "not an .npz", "missing": "No such file"}).items():
        assert cause in run("run", "out", "--inputs", f"{name}.npz", "--outputs", "got.npz", status=2).err
    assert "it has 'main'" in run("run", "out", "--inputs", "in.npz", "--signature", "other", status=2).err
    assert "cannot write" in run("run", "out", "--inputs", "in.npz", "--outputs", "no/got.npz", status=2).err
    assert "takes 'x'" in run("run", "out", status=2).err
    assert "no output of nn2code" in run("bench", ".", status=2).err
    assert not os.path.exists("got.npz")


def test_outputs_replace_only_earlier_outputs(run, cnn):
    run("convert", cnn, "-o", "out", "--target", "numpy")
    before = Path("in.npz").read_bytes()
    assert "did not write" in run("run", "out", "--inputs", "in.npz", "--outputs", "in.npz", status=2).err
    assert Path("in.npz").read_bytes() == before
    for _ in range(2):
        run("run", "out", "--inputs", "in.npz", "--outputs", "got.npz")


def test_a_missing_compiler_is_named(run, cnn, monkeypatch):
    run("convert", cnn, "-o", "out")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no-such-compiler" in run("run", "out", "--inputs", "in.npz", status=2).err


def test_npz_keys_hold_any_name(tmp_path):
    names = ["file", "allow_pickle", "a", "a.npy", "/x/../y:0", "名 前", ""]
    write_arrays(tmp_path / "x.npz", {name: np.array(i) for i, name in enumerate(names)})
    assert read_arrays(tmp_path / "x.npz", []) == {name: i for i, name in enumerate(names)}


def test_one_input_may_be_an_array_or_a_picture(run, save):
    run("convert", save("g (uint8[1, ?, ?, 3] x) => (y) { y = Identity(x) }"), "-o", "out", *NUMPY)
    pixels = np.arange(18, dtype=np.uint8).reshape(1, 2, 3, 3)
    np.save("x.npy", pixels)
    Image.fromarray(pixels[0]).save("x.png")
    for file in ("x.npy", "x.png"):
        run("run", "out", "--inputs", file, "--outputs", "got.npz")
        assert np.array_equal(np.load("got.npz")["y"], pixels)


@pytest.mark.parametrize("frames", ["--image-type=uint8", "--image-type=float32", "--image-format=nv12"])
def test_a_photograph_gives_the_best_classes(frames, run, save):
    path = save("g (float[1, 3, 4, 4] x) => (y) { a = Flatten(x)  y = MatMul(a, w) }", w=np.eye(48, dtype="f")[:, ::8])
    run("convert", path, "-o", "out", *NUMPY, "--image-input", "x", frames, "--reverse-channels", "--mean", "0,0,100")
    for name in ("x.png", "x.JPG"):
        Image.new("RGB", (33, 21), (200, 150, 30)).save(name)
        summary = run("run", "out", "--inputs", name, "--outputs", "got.npz").out
        assert "y: float32[1, 6], from " in summary and re.search(r"best: [23] \(1[45]", summary)
        want = (np.asarray(Image.open(name))[0, 0, ::-1] - [0, 0, 100]).repeat(2)
        np.testing.assert_allclose(np.load("got.npz")["y"][0], want, atol=1.6 if "nv12" in frames else 1e-4)
    run("bench", "out", "--seconds", 0.01)
    Path("x.png").write_bytes(Path("x.png").read_bytes()[:50])
    assert "as a picture" in run("run", "out", "--inputs", "x.png", status=2).err
    run("convert", path, "-o", "out", *NUMPY)
    assert "--image-input" in run("run", "out", "--inputs", "x.JPG", status=2).err


def test_bench_finds_sizes_that_the_model_takes(run, save):
    path = save("g (float[?, ?] x) => (y) { y = Add(x, w) }", w=floats(224))
    run("convert", path, "-o", "out", *NUMPY)
    report = run("bench", "out", "--seconds", 0, "--json").json
    assert report["inputs"] == {"x": [1, 224]} and 0 < report["fastest"] <= report["median"] <= report["ninth_decile"]
    assert platform.platform() in report["computer"] and not report["emulated"]


@pytest.mark.slow
def test_a_profile_sets_each_layer_against_a_limit(run, save):
    path = save(
        "g (float[256, 256] x) => (y, z) { [dense] y = MatMul(x, w)  [flip] z = Transpose(x) }", w=floats(256, 256)
    )
    run("convert", path, "-o", "out")
    layers = run("bench", "out", "--profile", "--seconds", 0, "--json").json["profile"]["layers"]
    assert [(x["label"], x["limit"]) for x in layers] == [("dense", "arithmetic"), ("flip", "bandwidth")]
    assert layers[0]["multiply_adds"] == 256**3 and all(x["share_of_limit"] > 0 for x in layers)
    assert "multiply-adds/s" in run("bench", "out", "--profile", "--seconds", 0).out


@pytest.mark.slow
def test_two_runs_share_a_folder_and_the_cache(run, save):
    # New weights make the model's own file new to the cache, so both runs want to build it.
    model = onnx_models.parse(
        "g (float[4] x) => (y) { y = Add(x, w) }", w=np.random.default_rng().random(4, np.float32)
    )
    np.savez("in.npz", x=floats(4))
    np.savez("want.npz", **onnx_models.theirs(model, {"x": floats(4)}))
    run("convert", save(model), "-o", "out")
    command = [sys.executable, "-m", "nn2code", "run", "out", "--inputs", "in.npz", "--outputs"]
    for process, file in [(subprocess.Popen([*command, file]), file) for file in ("a.npz", "b.npz")]:
        assert process.wait() == 0
        check(file)


def test_progress_shows_on_a_terminal(run, cnn, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Reading the model" in run("convert", cnn, "-o", "out", *NUMPY).err


def test_version_and_completion(run, monkeypatch):
    assert run("--version").out == f"nn2code {nn2code.__version__}\n"
    for name, text in {
        "_NN2CODE_COMPLETE": "complete_bash",
        "COMP_WORDS": "nn2code convert --inp",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, text)
    assert run().out.split() == ["--input-dim", "--input-value"]
