"""The ES module, as a program in Node uses it, and the commands on its folder."""

import json
import shutil
import sys
from pathlib import Path

import nets
import numpy as np
import onnx
import pytest
from onnx_models import floats, parse
from programs import call, need

import nn2code
from nn2code.backends.cpp import web
from nn2code.backends.cpp.web import node
from nn2code.backends.manifest import Manifest

HERE = Path(__file__).parent
ODD = 'a"b\\*/</script>${x}`\u2028'
MODEL = """g (float[n, 2] x, int64[1] index, float[2] total, float[1, 3, h, w] picture) => (y, next, copy) {
    y = Gather(x, index)
    step = ReduceSum<keepdims=0>(y, first)
    next = Add(total, step)
    copy = Neg(picture)
}"""


def converted(folder, **options):
    model = parse(MODEL, first=np.int64([0]))
    model.graph.node[-1].output[0] = model.graph.output[-1].name = ODD
    options |= {"states": {"next": "total"}, "image_input": "picture"}
    return nets.convert(model, folder, machine="wasm", **options)


def built(folder):
    need("em++", "node")
    shutil.copy(node.build_wasm(folder, Manifest.read(folder)), folder / "net.wasm")
    return folder


@pytest.mark.slow
@pytest.mark.web
def test_the_interface(tmp_path):
    folder = built(converted(tmp_path))
    shutil.copy(HERE / "interface.mjs", folder)
    assert "fail 0" in call("node", "interface.mjs", ODD, cwd=folder)


@pytest.mark.slow
def test_a_single_file_has_the_same_interface(tmp_path):
    folder = built(converted(tmp_path, single_file=True))
    shutil.copy(HERE / "interface.mjs", folder)
    assert "fail 0" in call("node", "interface.mjs", ODD, cwd=folder)


@pytest.mark.slow
@pytest.mark.parametrize("format, slack", [("grey", 1), ("rgba", 0), ("nv12", 2)])
def test_a_picture_is_converted_to_the_format_of_the_frames(format, slack, tmp_path):
    model = parse("g (float[1, 3, h, w] x) => (y) { y = Neg(x) }")
    folder = built(nets.convert(model, tmp_path, machine="wasm", image_input="x", image_format=format))
    script = """const model = await (await import("./net.mjs")).load();
        const data = Uint8ClampedArray.from({ length: 32 }, (_, i) => [200, 90, 30, 255][i % 4]);
        console.log(JSON.stringify([...model.run({ x: { data, width: 4, height: 2 } }).y.data]))"""
    got = json.loads(call("node", "--input-type=module", "-e", script, cwd=folder))
    want = [0.299 * 200 + 0.587 * 90 + 0.114 * 30] * 3 if format == "grey" else [200, 90, 30]
    np.testing.assert_allclose(got, -np.repeat(want, 8), atol=slack)


@pytest.mark.slow
@pytest.mark.web
def test_the_types_take_right_calls_and_refuse_wrong_ones(tmp_path):
    need("tsc")
    folder = converted(tmp_path)
    (folder / "use.ts").write_text("""import { load } from "./net";
        export async function use(picture: ImageData) {
          const model = await load({ threads: 2, weights: new URL("http://127.0.0.1/w") });
          const [x, index] = [{ data: new Float32Array(2), shape: [1, 2] }, new BigInt64Array(1)];
          const y: Float32Array = model.run({ x, index, picture }).y.data;
          // @ts-expect-error
          model.run({ x, picture });
          // @ts-expect-error
          model.run({ x: index, index, picture });
          // @ts-expect-error
          model.run({ x, index, picture }).z;
          model.free();
        }""")
    call("tsc", "--strict", "--noEmit", "--target", "es2020", "--moduleResolution", "node", "use.ts", cwd=folder)


@pytest.mark.slow
@pytest.mark.web
def test_the_commands_run_in_node(tmp_path):
    need("em++", "node")
    x, w = floats(9, 40), floats(40, 24)
    onnx.save(parse("g (float[9, 40] x) => (y) { y = MatMul(x, w) }", w=w), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=x)

    def command(line):
        return call(sys.executable, "-m", "nn2code", *line.split(), cwd=tmp_path)

    nn2code.convert(tmp_path / "net.onnx", tmp_path / "out", machine="wasm")
    command("run out --inputs in.npz --outputs out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], x @ w, 1e-4, 1e-5)
    assert json.loads(command("verify net.onnx --machine wasm --json"))["matches"]
    report = json.loads(command("bench out --seconds 0 --profile --json"))
    assert report["median"] > 0 and [layer["seconds"] > 0 for layer in report["profile"]["layers"]] == [True]


@pytest.mark.slow
@pytest.mark.web
def test_node_ends_with_its_workers_and_names_wrong_weights(tmp_path):
    need("em++", "node")
    folder = converted(tmp_path)
    nn2code.load(folder, threads=3).close()
    (folder / "net.weights").write_bytes(b"other")
    with pytest.raises(nn2code.Error, match="weights"):
        nn2code.load(folder)


def test_what_cannot_work_is_refused(tmp_path, monkeypatch):
    model = parse("g (float[99] x) => (y) { y = Mul(x, w) }", w=floats(99))
    with pytest.raises(nn2code.Error, match="the c target cannot be compiled for the machine 'wasm'"):
        nets.convert(model, tmp_path, "c", machine="wasm")
    folder = nets.convert(model, tmp_path, machine="wasm")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(nn2code.Error, match=r"takes em\+\+ and node"):
        nn2code.load(folder)
    monkeypatch.setattr(web, "MOST_WEIGHTS_BYTES", 100)
    with pytest.raises(nn2code.Error, match="less than 2 GiB"):
        nets.convert(model, tmp_path, machine="wasm")
