"""Detectors and streaming models, converted with the options that their users need."""

import corpus
import numpy as np
import onnx
import pytest
from onnx_models import floats, theirs

import nn2code

pytestmark = pytest.mark.slow
targets = pytest.mark.parametrize("target", ["numpy", "cpp"])
rcnns = corpus.parametrize("onnx", "net_*_rcnn*")


def load(case, folder, target, **options):
    nn2code.convert(case.files, folder / "out", target, "net", input_dims=case.input_dims, **options)
    return nn2code.load(folder / "out")


@rcnns
def test_rcnn_finds_the_same_objects_in_16_bits(case, tmp_path):
    got, want = load(case, tmp_path, "cpp", fp16=True)(case.inputs), case.outputs
    for name, tolerance in {"boxes": 0.5, "labels": 0, "scores": 0.01}.items():
        corpus.assert_matches({name: got[name]}, {name: want[name]}, 0, tolerance)


@targets
def test_a_detector_cut_before_its_suppression(target, tmp_path):
    case = corpus.case("onnx", "net_faster_rcnn")
    model = onnx.load(case.files[0])
    cut = next(node.output[0] for node in model.graph.node if node.op_type == "Sigmoid")
    model.graph.ClearField("output")
    model.graph.output.add(name=cut)
    got = load(case, tmp_path, target, outputs=[cut])(case.inputs)
    corpus.assert_matches(got, theirs(model, case.inputs), 1e-4, 1e-5)


@targets
def test_silero_streams_with_its_rate_fixed(target, tmp_path):
    case = corpus.case("onnx", "real_silero_vad")
    shapes = {"input": case.inputs["input"].shape, "state": case.inputs["state"].shape}
    options = {"input_dims": shapes, "input_values": {"sr": 16000}, "states": {"stateN": "state"}}
    nn2code.convert(case.files, tmp_path / "out", target, "vad", **options)
    ours, model = nn2code.load(tmp_path / "out"), onnx.load(case.files[0])
    for _ in range(2):
        state = np.zeros(shapes["state"], np.float32)
        for seed in range(3):
            audio = case.inputs["input"] + 0.01 * floats(*shapes["input"], seed=seed)
            want = theirs(model, {"input": audio, "state": state, "sr": np.array(16000)})
            state = want["stateN"]
            case.check(ours({"input": audio}), want)
        ours.reset()
