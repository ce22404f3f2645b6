"""--int8 and --weights on the command line: samples, the report, and verify."""

import os
from pathlib import Path

import float_nets
import nets
import numpy as np
import onnx_models
import pytest
from onnx_models import floats
from PIL import Image

import nn2code

INT8 = ("net.onnx", "--target", "numpy", "--int8", "--calibrate")


@pytest.fixture
def samples(cnn, tmp_path):
    np.savez(tmp_path / "samples.npz", x=(x := floats(40, 1, 3, 8, 8)))
    return x


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_the_reported_error_is_that_of_new_inputs(run, samples, cnn):
    done = run("convert", *INT8, "samples.npz", "-o", "out", "--json").json
    report, model = done["quantisation"], nn2code.load("out")
    assert (report["calibrated_on"], report["measured_on"]) == (32, 8) and {"conv1", "dense"} < report["layers"].keys()
    inputs = [{"x": x} for x in floats(12, 1, 3, 8, 8)]
    want = [onnx_models.theirs(onnx_models.onnx.load(cnn), x)["y"] for x in inputs]
    assert report["errors"]["y"] == pytest.approx(float_nets.distance([model(x)["y"] for x in inputs], want), rel=0.4)
    assert any("not calibrated on" in note for note in done["notes"])


def test_the_same_samples_give_the_same_bytes_in_any_form(run, samples):
    os.mkdir("folder")
    for i, x in enumerate(samples):
        np.savez(f"folder/{i:02}.npz", x=x)
    os.rename("folder/00.npz", "folder/00.NPZ")
    Path("folder/._01.npz").write_bytes(b"what macOS leaves")
    np.savez_compressed("other.npz", x=np.asfortranarray(samples).astype(">f4"), labels=np.zeros(3))
    np.save("plain.npy", samples)
    run("convert", *INT8, "samples.npz", "-o", "first")
    for given in ("folder", "other.npz", "plain.npy"):
        run("convert", *INT8, given, "-o", "out")
        assert contents("out") == contents("first")


def with_nan(x):
    x[7, 0, 1, 2, 3] = np.nan
    return {"x": x}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: {"input": x}, "bad.npz lacks input 'x'"),
        (lambda x: {"x": x[:, 0]}, "bad.npz: input 'x' must be float32[samples, 1, 3, 8, 8], not float32[40, 3, 8, 8]"),
        (lambda x: {"x": x.astype(float)}, "not float64"),
        (lambda x: {"x": x.astype(object)}, "not object"),
        (with_nan, "bad.npz, sample 7: input 'x' holds NaN"),
        (lambda x: {"x": x[:2]}, "bad.npz holds 2 samples, too few"),
        (lambda x: {"x": x[:0]}, "bad.npz holds 0 samples"),
        (lambda x: {"x": 0 * np.abs(x)}, "bad.npz holds 1 different sample, too few"),
    ],
)
def test_bad_samples_are_named(change, cause, run, samples):
    np.savez("bad.npz", **change(samples))
    assert cause in run("convert", *INT8, "bad.npz", "-o", "out", status=2).err and not os.path.exists("out")


def test_every_bad_file_of_a_folder_is_named(run, samples):
    os.mkdir("folder")
    assert "holds no .npz files" in run("convert", *INT8, "folder", "-o", "out", status=2).err
    np.savez("folder/a.npz", x=samples[0, 0])
    np.savez("folder/b.npz", x=samples[0] + np.inf)
    Path("folder/c.npz").write_bytes(whole := Path("samples.npz").read_bytes()[:-99])
    lines = run("convert", *INT8, "folder", "-o", "out", status=2).err
    assert all(
        cause in lines for cause in ("a.npz: input 'x' must be", "b.npz: input 'x' holds an inf", "c.npz is not")
    )
    Path("cut.npz").write_bytes(whole)
    assert "cut.npz is not a whole" in run("convert", *INT8, "cut.npz", "-o", "out", status=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--int8", "needs samples"),
        ("--calibrate samples.npz", "needs --int8"),
        ("--weights int2", "int8 or int4"),
        ("--weights int4 --target c", "would widen"),
        ("--int8 --calibrate absent", "cannot read absent"),
        ("--int8 --calibrate samples.npz --max-error 5", "between 0 and 1"),
        ("--int8 --calibrate samples.npz --keep-float conv9", "'conv9', which is no layer"),
    ],
)
def test_bad_options_are_named(words, cause, run, samples):
    assert cause in run("convert", "net.onnx", "-o", "out", *words.split(), status=2).err


def test_options_of_the_wrong_type_are_named(cnn, samples, tmp_path):
    with pytest.raises(nn2code.Error, match="(?s)takes a path.*ndarray.*numpy.savez"):
        nn2code.convert(cnn, tmp_path / "out", int8=True, calibrate=samples)
    with pytest.raises(nn2code.Error, match="between 0 and 1"):
        nn2code.convert(cnn, tmp_path / "out", int8=True, calibrate=tmp_path / "samples.npz", max_error="2%")


@pytest.mark.parametrize("target", ["c", "acl-neon"])
def test_open_sizes_are_refused_before_the_samples_are_read(target, run, save):
    save("g (float[?, 8] x) => (y) { y = MatMul(x, w) }", w=floats(8, 8))
    words = ("net.onnx", "--target", target, "--int8", "--calibrate", "absent", "-o", "out")
    assert "needs fixed sizes" in run("convert", *words, status=2).err


def test_the_worst_layer_is_found_and_kept_in_float(run, save):
    """Its two inputs are nearly equal, and it takes their difference."""
    net = nets.Net()
    x = net("MatMul", net.input(4, 16), net.filter(16, 16))
    x = net("MatMul", x, np.hstack([np.eye(16), np.eye(16) * 1.03]).astype(np.float32))
    worst = net("MatMul", x, np.vstack([-np.eye(16), np.eye(16)]).astype(np.float32))
    save(net.output(y := net("MatMul", worst, net.filter(16, 16))).model)
    np.savez("samples.npz", **float_nets.samples(net, 12))

    def report(*more):
        return run("convert", *INT8, "samples.npz", "-o", "out", "--json", *more).json["quantisation"]

    plain = report()
    assert next(iter(plain["layers"])) == worst and plain["errors"][y] > 0.2
    for kept in (report("--keep-float", "*2", "--keep-float", "matmul1"), report("--max-error", "4%")):
        assert worst in kept["kept_in_float"] and len(kept["kept_in_float"]) < 3 and kept["errors"][y] <= 0.04
    assert report("--max-error", "1e-7")["errors"][y] == 0


def test_integer_only_names_every_float_layer(run, save):
    text = """g (float[2, 8] x) => (y) {
        a = MatMul(x, w)  [norm] b = LayerNormalization(a, gain)  [ratio] y = Div(a, b) }"""
    save(text, w=floats(8, 8), gain=floats(8))
    lines = run("convert", *INT8, "absent", "--integer-only", "-o", "out", status=2).err
    assert "'norm'" in lines and "'ratio'" in lines


def test_a_folder_of_pictures(run, cnn):
    os.mkdir("pictures")
    for i in range(6):
        pixels = np.random.default_rng(i).integers(0, 256, (8 + i, 9, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{i}.{'PNG' if i else 'jpg'}")
    assert "--image-input" in run("convert", *INT8, "pictures", "-o", "out", status=2).err
    image = ("pictures", "--image-input", "x", "--mean", "127", "--scale", "64")
    for more in ((), ("--frame-size", "8,8", "--integer-only")):
        done = run("convert", *INT8, *image, *more, "-o", "out", "--json").json
        assert done["quantisation"]["errors"]["y"] < 0.08 and "too few to trust" in " ".join(done["notes"])


def test_verify_judges_by_the_reported_error(run, samples):
    assert run("verify", *INT8, "samples.npz", "--json").json["reading_checked_by"] == "ONNX Runtime"
    run("convert", *INT8, "samples.npz", "-o", "out", "--integer-only")
    assert "from the float model" in run("verify", "net.onnx", "out", "--inputs", "in.npz").out
    np.savez("far.npz", x=30 * samples[0])
    assert "unlike its samples" in run("verify", "net.onnx", "-o", "out", "--inputs", "far.npz", status=1).out
    run("verify", "net.onnx", "-o", "out", "--inputs", "in.npz", "--rtol", "1e-4", status=1)
    assert "--folder out" in run("verify", "out", status=2).err
    run("convert", "net.onnx", "--target", "numpy", "-o", "out")
    assert "not converted with --int8" in run("verify", "net.onnx", "-o", "out", "--inputs", "in.npz", status=2).err


def test_verify_with_rounded_weights(run, save):
    save("g (float[3, 64] x) => (y) { y = MatMul(x, w) }", w=floats(64, 32))
    done = run("verify", "net.onnx", "--weights", "int4", "--target", "numpy", "--json").json
    assert done["reading_checked_by"] == "ONNX Runtime" and "from the float model's" in " ".join(done["notes"])
