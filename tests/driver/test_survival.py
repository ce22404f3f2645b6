"""Files that are no models, models past the limits, odd names, and generated code that is misused."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import corpus
import numpy as np
import onnx
import onnx_models
import pytest
from onnx import helper
from onnx_models import floats

import nn2code

TARGETS = ["numpy", "cpp"]
NAMES = [
    *('a"b', "a'b", "a.b", "a/b", "a_b", "A_B", "*/ x /*", "// x\\", "x\ny = 1\n#error", '"""', "${x};@x@", "{{ x }}"),
    *("class", "lambda", "self", "np", "inputs", "NULL", "0", "%s%n", "??/", "名前", "имя", "\x1b[2J", "[bold]", "a=b"),
]


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return content.getvalue()


def with_external_weights(location):
    model = onnx_models.parse("g (float[4] x) => (y) { y = Add(x, w) }", w=floats(4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


BAD_FILES = {
    "empty": b"",
    "truncated": onnx_models.parse("g (float[4] x) => (y) { y = Add(x, w) }", w=floats(99, 4)).SerializeToString()[
        :900
    ],
    "LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML": b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>",
    "zip archive": zipped("net.onnx"),
    "PyTorch": zipped("archive/data.pkl"),
    "Keras": b"\x89HDF\r\n\x1a\n" + bytes(99),
    "cycle": onnx_models.parse("g (float[4] x) => (y) { a = Add(x, y)  y = Relu(a) }").SerializeToString(),
    "absent.bin": with_external_weights("absent.bin"),
    "outside": with_external_weights("../other.bin"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(run, cause):
    os.mkdir("model")
    Path("model/net.onnx").write_bytes(BAD_FILES[cause])
    Path("other.bin").write_bytes(bytes(16))
    for command in (["convert", "-o", "out"], ["verify"]):
        done = run(*command, "model/net.onnx", status=2)
        assert cause in done.err and not done.out and not os.path.exists("out")


def test_nodes_out_of_order_are_accepted(run, save):
    run("verify", save("g (float[4] x) => (y) { y = Relu(b)  b = Neg(a)  a = Sin(x) }"), "--target", "numpy")


def test_names_that_are_not_utf8_stay_distinct(run):
    content = onnx_models.parse("g (float[4] xA, float[4] xB) => (y) { y = Sub(xA, xB) }").SerializeToString()
    Path("net.onnx").write_bytes(content.replace(b"xA", b"x\xfe").replace(b"xB", b"x\xff"))
    run("convert", "net.onnx", "-o", "out", "--target", "numpy")
    assert nn2code.load("out")({"x\\xfe": [3] * 4, "x\\xff": [1] * 4})["y"].tolist() == [2] * 4


def nested(depth):
    body = "v0 = Relu(x)"
    for i in range(depth):
        other = f"e () => (w{i}) {{ w{i} = Neg(x) }}"
        body = f"v{i + 1} = If(c) <then_branch = t () => (v{i}) {{ {body} }}, else_branch = {other}>"
    return f"g (float[4] x, bool c) => (v{depth}) {{ {body} }}"


def doubling_functions(depth):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    calls = [f"{header} f{i + 1} (x) => (y) {{ a = own.f{i}(x)  y = own.f{i}(a) }}" for i in range(depth)]
    return "\n".join(
        [f"g (float[4] x) => (y) {{ y = own.f{depth}(x) }}", f"{header} f0 (x) => (y) {{ y = Sin(x) }}", *calls]
    )


PAST_LIMITS = {
    "elements": "g (float[1] x) => (y) { s = Constant <value_ints = [999999, 999999]> ()  y = Expand(x, s) }",
    "constant": "g () => (y) { s = Constant <value_ints = [999999, 999999]> ()  y = ConstantOfShape(s) }",
    "rank": f"g (float[{', '.join('1' * 13)}] x) => (y) {{ y = Relu(x) }}",
    "nesting": nested(33),
    "nodes": doubling_functions(24),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize("kind", PAST_LIMITS)
def test_a_model_past_a_limit_is_refused_cheaply(tmp_path, kind):
    import resource

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    header = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'
    (tmp_path / "net.onnx").write_bytes(onnx.parser.C.parse_model(header + PAST_LIMITS[kind])[2])
    command = [sys.executable, "-m", "nn2code", "convert", "net.onnx", "-o", "out"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, preexec_fn=confine)
    assert done.returncode == 2 and "limit" in done.stderr, done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_odd_names_stay_text_and_distinct(run, save, target):
    nodes = [helper.make_node("Sin", [name], [name + " "], name) for name in NAMES]
    inputs = [helper.make_tensor_value_info(name, 1, [None]) for name in NAMES]
    graph = helper.make_graph(nodes, "*/", inputs, [onnx.ValueInfoProto(name=name + " ") for name in NAMES])
    path = save(helper.make_model(graph), "9 net's ${x}.onnx")
    shown = run("convert", path, "-o", "out", "--target", target, "--input-dim", "a=b=2").out
    assert "\x1b" not in shown and "[bold]" in shown
    given = {name: floats(2, seed=i) for i, name in enumerate(NAMES)}
    corpus.assert_matches(nn2code.load("out")(given), {name + " ": np.sin(x) for name, x in given.items()}, 1e-5, 1e-6)
    if target == "cpp":
        assert not [name for name in NAMES if len(name) > 6 and name in Path("out/CMakeLists.txt").read_text()]
        strict = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
        subprocess.run(["c++", "-std=c++17", *strict, *Path("out").glob("*.cpp")], check=True)
        subprocess.run(["cc", "-std=c99", *strict, *Path("out").glob("*.h")], check=True)


@pytest.mark.parametrize("target", [*TARGETS, "acl-neon", "cuda"])
def test_no_file_depends_on_the_systems_encoding(cnn, target, tmp_path):
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    command = [sys.executable, *strict, "-m", "nn2code", "convert", cnn, "-o", tmp_path / "out", "--target", target]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("target", TARGETS)
def test_generated_code_refuses_misuse(run, save, target):
    text = "g (int64[2] i) => (y) { y = Gather(w, i) }"
    for seed, folder in enumerate(("out", "other")):
        run("convert", save(text, w=floats(50, 4, seed=seed)), "-o", folder, "--target", target)
    for index in (50, -51, 2**40):
        np.savez("in.npz", i=np.array([0, index]))
        assert str(index) in run("run", "out", "--inputs", "in.npz", status=2).err
    np.savez("in.npz", i=np.array([0, -50]))
    run("run", "out", "--inputs", "in.npz")
    own, other = (Path(folder, "net.weights").read_bytes() for folder in ("out", "other"))
    for content, cause in ((own[:-1], "truncated"), (b"", "truncated"), (other, "another model")):
        os.remove("out/net.weights")
        Path("out/net.weights").write_bytes(content)
        assert cause in run("run", "out", "--inputs", "in.npz", status=2).err
