"""PyTorch's models by each way in, against PyTorch."""

import json
import subprocess
import sys
from collections import OrderedDict
from importlib.util import find_spec

import numpy as np
import pytest

import nn2code

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("onnxscript"), reason="needs the torch extra")]
OUTPUTS = {"cnn": ["output"], "transformer": ["hidden", "pooled"], "recurrent": ["output_0", "output_1"]}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def make(torch):
    return pytest.importorskip("torch_models").make


def command(*words):
    return subprocess.run([sys.executable, "-m", "nn2code", *map(str, words)], capture_output=True, text=True)


def assert_matches(folder, module, inputs):
    from torch.utils._pytree import tree_leaves

    got = nn2code.load(folder)({name: x.numpy() for name, x in inputs.items()})
    for ours, theirs in zip(got.values(), tree_leaves(module(**inputs)), strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)
    return list(got)


@pytest.mark.parametrize("kind", OUTPUTS)
def test_each_way_in(kind, torch, make, tmp_path):
    module, example, shapes, other = make(kind)
    program = torch.export.export(module, example, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "net.pt2")
    exported = torch.onnx.export(program, dynamo=True, verbose=False)
    proto = exported.model_proto
    nn2code.convert(module, tmp_path / "module", example_inputs=example, dynamic_shapes=shapes)
    assert assert_matches(tmp_path / "module", module, other) == OUTPUTS[kind]
    for way, model in {"program": program, "file": tmp_path / "net.pt2", "onnx": exported, "proto": proto}.items():
        nn2code.convert(model, tmp_path / way, "numpy")
        names = assert_matches(tmp_path / way, module, other)
        assert names == ([y.name for y in proto.graph.output] if way == "proto" else OUTPUTS[kind])
    assert exported.model_proto == proto, "the user's program was changed"


def test_a_module_keeps_its_number_of_steps_open(torch, make, tmp_path):
    module, example, _, _ = make("recurrent")
    shapes = {"steps": dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)}
    nn2code.convert(module, tmp_path, "numpy", example_inputs=example, dynamic_shapes=shapes)
    assert_matches(tmp_path, module, {"steps": torch.randn(3, 11, 3)})


def test_layers_keep_their_modules_names(make, tmp_path):
    module, (image,), _, _ = make("cnn")
    nn2code.convert(module, tmp_path, example_inputs={"image": image})
    sources = [step["sources"] for step in json.loads((tmp_path / "manifest.json").read_text())["steps"]]
    assert ["stem.0", "stem.1", "stem.2"] in sources and ["block", "add"] in sources
    assert "stem.0" in (tmp_path / "cnn.cpp").read_text()
    nn2code.convert(module, tmp_path, "numpy", example_inputs=image, outputs=["stem.2"])
    assert_matches(tmp_path, lambda image: module.stem(image), {"image": image})


def test_an_error_names_the_module(torch, tmp_path):
    class Picker(torch.nn.Module):
        def forward(self, x):
            return x.nonzero()

    module = torch.nn.Sequential(OrderedDict(head=torch.nn.Sequential(OrderedDict(picker=Picker())))).eval()
    with pytest.raises(nn2code.Error, match="'head.picker'.*the data decides"):
        nn2code.convert(module, tmp_path, "c", example_inputs=torch.ones(3))


def test_verify_and_inspect_take_a_file(torch, make, tmp_path):
    module, example, shapes, _ = make("cnn")
    torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), tmp_path / "net.pt2")
    path = (tmp_path / "net.pt2").rename(tmp_path / "Net.PT2")
    done = command("verify", path, "--target", "numpy", "--json")
    assert (done.returncode, done.stderr, json.loads(done.stdout)["reading_checked_by"]) == (0, "", "PyTorch")
    report = json.loads(command("inspect", path, "--json").stdout)
    assert report["format"] == "PyTorch" and "stem.0" in [x["name"] for x in report["signatures"][0]["layers"]]


def test_training_mode_is_refused(torch, make, tmp_path):
    module, example, _, _ = make("cnn")
    with pytest.raises(nn2code.Error, match=r"(?s)the module is in training mode.*model\.eval\(\)"):
        nn2code.convert(module.train(), tmp_path / "out", example_inputs=example)
    with pytest.raises(nn2code.Error, match="exported in training mode.*'stem.1', 'drop'"):
        nn2code.convert(torch.export.export(module, example), tmp_path / "out")
    module.eval().drop.train()
    with pytest.raises(nn2code.Error, match="'drop' is in training mode"):
        nn2code.convert(module, tmp_path / "out", example_inputs=example)
    assert not (tmp_path / "out").exists()


def test_a_failed_export_gives_its_cause(torch, make, tmp_path, capfd):
    module, _, _, _ = make("cnn")
    with pytest.raises(
        nn2code.Error, match=r"(?s)cannot export.*channel.*Cnn.forward, at .*torch_models.py:\d"
    ) as caught:
        nn2code.convert(module, tmp_path / "out", example_inputs=(torch.zeros(1, 5, 8, 8),))
    assert len(str(caught.value).splitlines()) < 9 and capfd.readouterr() == ("", "")
    with pytest.raises(nn2code.Error, match="needs example inputs"):
        nn2code.convert(module, tmp_path / "out")


def test_a_tensor_that_is_returned_twice_has_both_names(torch, tmp_path):
    class Twice(torch.nn.Module):
        def forward(self, x, factor):
            y = x * factor
            return {"last": y, "unused": None, "all": [x, y]}

    nn2code.convert(Twice().eval(), tmp_path, "numpy", example_inputs=(torch.ones(2), 3.0))
    got = nn2code.load(tmp_path)({"x": np.float32([1, 2])})
    assert {name: y.tolist() for name, y in got.items()} == {"last": [3, 6], "all_0": [1, 2], "all_1": [3, 6]}


def test_a_branch_on_a_size_gets_a_note(torch, tmp_path):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[1] < 8 else x - 1

    settings = {"example_inputs": torch.ones(3, 5), "dynamic_shapes": [(torch.export.Dim.DYNAMIC,) * 2]}
    (note,) = nn2code.convert(Branching().eval(), tmp_path, "numpy", **settings)
    assert "axis 1 of 'x' is at most 7" in note


def test_a_buffer_that_changes_is_refused(torch, tmp_path):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    with pytest.raises(nn2code.Error, match="changes its buffers 'total'"):
        nn2code.convert(Counter().eval(), tmp_path, example_inputs=(torch.ones(2),))
