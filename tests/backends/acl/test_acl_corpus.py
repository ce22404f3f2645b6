"""Parts of the corpus on the real library, under the emulator. tests/test_corpus.py has all its float cases."""

import arm
import corpus
import numpy as np
import pytest

import nn2code

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not corpus.ROOT.is_dir(), reason=corpus.ABSENT)]
FORMATS = ("caffe", "caffe2", "onnx", "tflite")


@pytest.mark.arm
@pytest.mark.parametrize("format", FORMATS)
def test_every_pooling_on_neon(format, tmp_path):
    arm.check_cases(
        corpus.cases(format, "pool_*", "report_average_*", "spp", exclude=arm.QUANTISED), "acl-neon", tmp_path
    )


@pytest.mark.arm
def test_networks_of_each_format_on_neon(tmp_path):
    names = {"caffe": "net_alexnet", "caffe2": "net_shufflenet", "onnx": "flow_loop", "tflite": "lstm_f32"}
    arm.check_cases([corpus.case(format, name) for format, name in names.items()], "acl-neon", tmp_path)


@pytest.mark.parametrize("name", ["real_mobilenet_v2_int8", "real_mobilenet_v1_uint8"])
def test_quantised_mobilenets_use_acl_convolutions_and_keep_their_top_class(name, tmp_path):
    arm.require_acl()
    case = corpus.case("tflite", name)
    notes = "\n".join(nn2code.convert(case.files, tmp_path / "out", "acl-neon", "net"))
    assert "--exact-integers" in notes and "IntegerConv" not in notes
    got = nn2code.load(tmp_path / "out")(case.inputs)
    assert {name: np.argmax(y) for name, y in got.items()} == {name: np.argmax(y) for name, y in case.outputs.items()}


def test_exact_integers_are_exact(tmp_path):
    arm.check_cases(
        corpus.cases("tflite", "conv_int8", "depthwise_int8", "dense_int8*"), "acl-neon", tmp_path, exact_integers=True
    )


@pytest.mark.parametrize("target", arm.TARGETS)
@pytest.mark.parametrize("name", ["conv_int8", "depthwise_int8", "dense_int8pertensor"])
def test_8_bit_layers_are_at_most_a_step_from_litert(name, target, tmp_path):
    arm.require_acl(target)
    case = corpus.case("tflite", name)
    assert any("--exact-integers" in note for note in nn2code.convert(case.files, tmp_path / "out", target, "net"))
    corpus.assert_matches(nn2code.load(tmp_path / "out")(case.inputs), case.outputs, rtol=0, atol=1)
