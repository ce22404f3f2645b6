"""Models quantised here, on Arm's targets under emulation."""

import arm
import corpus
import float_nets
import nets
import numpy as np
import onnx_models
import pytest
from float_nets import distance, real_outputs
from programs import need

import nn2code
from nn2code.quantising.report import Report

pytestmark = pytest.mark.slow


def require(target):
    need("arm-none-eabi-gcc", "qemu-system-arm") if target == "c" else arm.require_acl()


@pytest.mark.parametrize(("target", "machine"), [("c", "cortex-m4"), ("acl-neon", "any")])
@pytest.mark.parametrize("part", range(3))
def test_every_layer_stays_as_near_as_reported(target, machine, part, tmp_path):
    require(target)
    net = float_nets.cnn([layer for kind in float_nets.LAYERS[part::3] for layer in (kind, "conv")])
    np.savez(tmp_path / "samples.npz", **float_nets.samples(net, 40))
    folder = nets.convert(net.model, tmp_path, target, machine=machine, int8=True, calibrate=tmp_path / "samples.npz")
    (reported,) = Report.read(folder).errors.values()
    (want,) = onnx_models.theirs(net.model, net.inputs).values()
    assert distance(real_outputs(nn2code.load(folder, threads=1), net.inputs), want) < 2 * reported < 0.2


def moved(crops, count):
    """Mirrored, shifted and dimmed copies. None is one of the crops themselves."""
    rng = np.random.default_rng(0)
    for i in range(count):
        x = np.roll(crops[i % len(crops)], rng.choice([-4, -2, 2, 4], 2), (1, 2))
        yield (x[:, :: rng.choice([1, -1])] * np.float32(rng.uniform(0.7, 1)))[None]


@pytest.mark.parametrize(
    ("target", "machine", "integer_only"),
    [
        ("c", "cortex-m4", False),
        ("c", "cortex-m0", True),
        pytest.param("acl-neon", "any", False, marks=pytest.mark.arm),
    ],
)
def test_mtcnn_still_finds_the_face(target, machine, integer_only, tmp_path):
    case = corpus.case("caffe", "real_mtcnn_onet")
    require(target)
    crops = case.inputs["data"]
    np.savez(tmp_path / "samples.npz", data=list(moved(crops, 60)))
    options = {"machine": machine, "integer_only": integer_only, "input_dims": {"data": (1, 3, 48, 48)}}
    options |= {"int8": True, "calibrate": tmp_path / "samples.npz"}
    notes = nn2code.convert(case.files, tmp_path / "out", target, **options)
    assert "IntegerConv" not in " ".join(notes), "the convolutions fell back from ACL"
    model = nn2code.load(tmp_path / "out", threads=1)
    names = [port.name for port in model.manifest.signatures[0].outputs]
    results = zip(*(real_outputs(model, {"data": crop[None]}) for crop in crops), strict=True)
    got, want = dict(zip(names, map(np.concatenate, results), strict=True)), case.outputs
    assert got["prob1"].argmax(1).tolist() == want["prob1"].argmax(1).tolist()
    assert np.abs(got["prob1"] - want["prob1"]).max() < 0.05
    assert np.abs(got["conv6-3"] - want["conv6-3"]).max() * 48 < 1, "a landmark has moved by a pixel"
