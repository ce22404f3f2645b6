"""The whole corpus on every target that this machine can run. The quick run takes a few cases of each format."""

import random

import arm
import c_machines
import corpus
import gpu
import instruction_sets
import pytest
import sanitizers
from programs import need

import nn2code

pytestmark = pytest.mark.skipif(not corpus.ROOT.is_dir(), reason=corpus.ABSENT)
QUICK = {
    "caffe": ["net_googlenet", "pool_average_divisor", "fork_detection_output"],
    "caffe2": ["net_shufflenet"],
    "onnx": ["net_faster_rcnn_none", "net_gpt2", "flow_while_growing", "flow_if_else", "ops_data_sizes_empty"],
    "tflite": ["real_face_detection_fp16", "signatures_f32", "variables_f32", "real_vww_int8"],
}
SLICE = {"caffe": 3, "caffe2": 3, "onnx": 10, "tflite": 8}
WEB_SLICE = {"caffe": 2, "caffe2": 2, "onnx": 3, "tflite": 3}
each_case = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{format}/{case.name}", marks=() if case.name in quick else pytest.mark.slow)
        for format, quick in QUICK.items()
        for case in corpus.cases(format)
    ],
)
each_batch_of_float_cases = pytest.mark.parametrize(
    "cases",
    [
        pytest.param(cases, id=f"{format}/{cases[0].name}..{cases[-1].name}")
        for format in QUICK
        for cases in arm.batches(corpus.cases(format, exclude=arm.QUANTISED))
    ],
)


def convert(case, target, folder, **options):
    nn2code.convert(case.files, folder / "out", target=target, name="net", input_dims=case.input_dims, **options)
    return folder / "out"


def check(case, model):
    for run in case.runs:
        case.check(model(run.inputs, signature=run.signature), run.outputs)


@each_case
@pytest.mark.parametrize("target", ["numpy", "cpp", pytest.param("cuda", marks=gpu.needed)])
def test_case_matches_its_framework(case, target, tmp_path):
    check(case, nn2code.load(convert(case, target, tmp_path), threads=2))


def seeded_slice(counts=SLICE):
    """A few local cases of each format. A seed for each name keeps the choice steady as the corpus grows."""
    for format, count in counts.items():
        local = [case for case in corpus.cases(format) if not case.is_fetched]
        yield from sorted(local, key=lambda case: random.Random(case.name).random())[:count]


each_of_a_slice = pytest.mark.parametrize(
    "case", list(seeded_slice()), ids=lambda case: f"{case.folder.parent.name}/{case.name}"
)


@pytest.mark.slow
@each_case
@pytest.mark.parametrize("machine", ["avx2", "native"])
def test_case_matches_for_one_machine(case, machine, tmp_path):
    if machine not in (*instruction_sets.NATIVE, "native"):
        pytest.skip(f"this processor lacks {machine}")
    check(case, nn2code.load(convert(case, "cpp", tmp_path, machine=machine), threads=2))


@pytest.mark.slow
@each_of_a_slice
def test_case_matches_on_arm64(case, tmp_path):
    need("aarch64-linux-gnu-g++", "qemu-aarch64")
    check(case, nn2code.load(convert(case, "cpp", tmp_path, machine="arm64"), threads=2))


@pytest.mark.slow
@each_case
def test_case_matches_in_node(case, tmp_path):
    need("em++", "node")
    check(case, nn2code.load(convert(case, "cpp", tmp_path, machine="wasm"), threads=2))


@pytest.mark.slow
@pytest.mark.web
@pytest.mark.parametrize("case", list(seeded_slice(WEB_SLICE)), ids=lambda c: f"{c.folder.parent.name}/{c.name}")
def test_a_few_cases_match_in_node(case, tmp_path):
    test_case_matches_in_node(case, tmp_path)


@pytest.mark.slow
@each_of_a_slice
def test_case_matches_as_a_single_file(case, tmp_path):
    check(case, nn2code.load(convert(case, "cpp", tmp_path, machine="native", single_file=True), threads=2))


@pytest.mark.slow
@each_of_a_slice
def test_a_seeded_slice_is_clean_under_sanitizers(case, tmp_path):
    test_case_is_clean_under_sanitizers(case, tmp_path)


@pytest.mark.slow
@each_case
def test_case_is_clean_under_sanitizers(case, tmp_path):
    with sanitizers.load(convert(case, "cpp", tmp_path), threads=2) as model:
        check(case, model)


@pytest.mark.slow
@gpu.real_needed
@each_of_a_slice
def test_case_is_clean_on_cuda(case):
    name = f"{case.folder.parent.name}/{case.name}"
    gpu.assert_clean_under_the_sanitizer(f"{__file__}::test_case_matches_its_framework[cuda-{name}]")


def check_c(case, machine, folder):
    """With the sizes of its inputs pinned. The docs list the reasons for which it may be refused."""
    dims = {name: x.shape for run in case.runs for name, x in run.inputs.items() if not run.signature}
    try:
        options = {"name": "net", "machine": machine, "input_dims": case.input_dims | dims}
        nn2code.convert(case.files, folder / "out", "c", **options)
        model = c_machines.load(folder / "out")
    except nn2code.Error as error:
        if any(reason in str(error) for reason in c_machines.REFUSALS):
            pytest.skip(str(error))
        raise
    check(case, model)
    model.close()


def integer_cases():
    return corpus.cases("tflite", "*int8*", "*int16*")


@pytest.mark.slow
@each_case
def test_case_matches_as_c(case, tmp_path):
    check_c(case, "any", tmp_path)


@pytest.mark.slow
@each_of_a_slice
@pytest.mark.parametrize("machine", ["any", "native"])
def test_a_seeded_slice_matches_as_c(case, machine, tmp_path):
    check_c(case, machine, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("case", integer_cases(), ids=lambda case: case.name)
@pytest.mark.parametrize("machine", c_machines.BOARDS)
def test_integer_case_matches_on_a_board(case, machine, tmp_path):
    check_c(case, machine, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("case", integer_cases()[::8], ids=lambda case: case.name)
@pytest.mark.parametrize("machine", c_machines.BOARDS)
def test_a_seeded_slice_matches_on_a_board(case, machine, tmp_path):
    check_c(case, machine, tmp_path)


@pytest.mark.slow
@each_batch_of_float_cases
@pytest.mark.parametrize("target", arm.TARGETS)
def test_float_cases_match_on_acl(cases, target, tmp_path):
    arm.check_cases(cases, target, tmp_path)
