"""Ops against LiteRT's reference kernels, in forms that its converter seldom writes."""

import corpus
import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_models import RELU, SAME, TANH, Net, floats, integers, options
from tflite_scenarios import SCENARIOS

from nn2code import frontends
from nn2code.frontends.options import ReadOptions
from nn2code.mir import InvalidModel
from nn2code.mir.interpreter import Interpreter

F32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def agree(tmp_path):
    def check(net, runs=1, tolerance=1e-5):
        model = Interpreter(frontends.read([net.save(tmp_path)]))
        for want in net.reference(runs):
            corpus.assert_matches(model(net.feeds), want, tolerance, tolerance)

    return check


@pytest.mark.parametrize("scenario, dtype", SCENARIOS, ids=lambda x: getattr(x, "__name__", str(x)))
def test_integer_ops_are_exact(scenario, dtype, rng, agree):
    net = Net()
    for _ in range(8):
        scenario(net, rng, dtype)
    agree(net, tolerance=0)


def lstm_tensors(net, rng, depth, cells, *, coupled=False, peepholes=False, projected=False):
    width = 3 if projected else cells

    def maybe(present, *shape):
        return floats(rng, *shape) / 2 if present else None

    def gates(present, *shape, count=3):
        return [maybe(present and not coupled, *shape), *(maybe(present, *shape) for _ in range(count))]

    weights = [*gates(True, cells, depth), *gates(True, cells, width), *gates(peepholes, cells, count=2)]
    weights += [*gates(True, cells), maybe(projected, width, cells), maybe(projected, width)]
    return weights, [net.tensor(F32, shape=(2, n), variable=True) for n in (width, cells)], gates(True, cells)


@pytest.mark.parametrize("name", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("form", ["plain", "coupled", "peepholes", "projected", "normalised"])
def test_lstm_keeps_its_state(name, form, rng, agree):
    net, flags = Net(), {} if form in ("plain", "normalised") else {form: True}
    weights, states, norms = lstm_tensors(net, rng, 4, 5, **flags)
    x = net.input(floats(rng, 2, 4) if name == "LSTM" else floats(rng, 2, 6, 4))
    kind = "LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM"
    table = options(kind, fusedActivationFunction=TANH, cellClip=0.9, projClip=0.4)
    net.op(name, [x, *weights, *states, *(norms if form == "normalised" else [])], net.output(F32), table)
    agree(net, runs=2)


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_layers(merged, rng, agree):
    net = Net()
    x = net.input(floats(rng, 6, 2, 4) if merged else floats(rng, 2, 6, 4))
    fields = {"fusedActivationFunction": TANH, "mergeOutputs": merged, "timeMajor": merged}
    (forward, first, _), (backward, second, _) = (lstm_tensors(net, rng, 4, 5) for _ in range(2))
    inputs, outputs = (
        [x, *forward, *backward, *first, *second, *[None] * 9],
        [net.output(F32) for _ in range(2 - merged)],
    )
    net.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, options("BidirectionalSequenceLSTM", **fields))
    inputs = [x]
    for _ in range(2):
        inputs += [floats(rng, 3, 4), floats(rng, 3, 3), floats(rng, 3), net.tensor(F32, shape=(2, 3), variable=True)]
    outputs = [net.output(F32) for _ in range(2 - merged)]
    net.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [*inputs, None, None, None],
        outputs,
        options("BidirectionalSequenceRNN", **fields),
    )
    agree(net, runs=2)


def test_rnn(rng, agree):
    net = Net()
    state = net.tensor(F32, shape=(2, 3), variable=True)
    inputs = [net.input(floats(rng, 2, 4)), floats(rng, 3, 4), floats(rng, 3, 3), floats(rng, 3), state]
    net.op("RNN", inputs, net.output(F32), options("RNN", fusedActivationFunction=RELU))
    agree(net, runs=3)


@pytest.mark.parametrize("form", ["plain", "coupled", "peepholes", "projected"])
def test_integer_lstm_is_exact(form, rng, agree):
    net, cells = Net(), 16

    def gates(present, dtype, scale, *shape, count=4):
        made = [
            net.constant(integers(rng, dtype, *shape) >> (18 if dtype == np.int32 else 0), scale * (1 + i / 7))
            for i in range(count)
        ]
        return [None if not present or (i == 0 and form == "coupled") else tensor for i, tensor in enumerate(made)]

    inputs = [net.input(integers(rng, np.int8, 2, 20, 8), 0.02, 5)]
    inputs += gates(True, np.int8, 0.004, cells, 8) + gates(True, np.int8, 0.003, cells, cells)
    inputs += gates(form == "peepholes", np.int16, 1e-5, cells, count=3) + gates(True, np.int32, 8e-5, cells)
    inputs += [net.constant(integers(rng, np.int8, cells, cells), 0.004) if form == "projected" else None, None]
    inputs += [net.tensor(np.int8, 0.007, -3, shape=(2, cells), variable=True)]
    inputs += [net.tensor(np.int16, 2**-11, shape=(2, cells), variable=True)]
    inner = [net.tensor(np.int8, 0.007, 0 if form == "projected" else -3) for _ in range(5)]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=2.5)
    net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, net.output(np.int8, 0.007, -3), table, intermediates=inner)
    agree(net, runs=2, tolerance=0)


def test_integer_svdf_is_exact(rng, agree):
    net = Net()
    inputs = [net.input(integers(rng, np.int8, 2, 9), 0.02, 5), net.constant(integers(rng, np.int8, 8, 9), 0.01)]
    inputs += [net.constant(integers(rng, np.int16, 8, 3) >> 3, 2e-4), net.constant(np.int32([9, -70000, 0, 5]), 4e-7)]
    inputs += [net.tensor(np.int16, 0.002, shape=(2, 24), variable=True)]
    net.op("SVDF", inputs, net.output(np.int8, 0.05, 7), options("SVDF", rank=2, fusedActivationFunction=RELU))
    agree(net, runs=4, tolerance=0)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_layers_quantise_their_input(asymmetric, rng, agree):
    net = Net()
    x, weights = net.input(floats(rng, 3, 32) + 1), net.constant(integers(rng, np.int8, 8, 32), 0.01)
    table = options("FullyConnected", asymmetricQuantizeInputs=asymmetric)
    net.op("FULLY_CONNECTED", [x, weights, floats(rng, 8)], net.output(F32), table)
    agree(net)


@pytest.mark.parametrize(
    "begin, end, strides, masks",
    [
        ([0, -1], [0, 0], [1, -2], {"ellipsisMask": 1, "endMask": 2}),
        ([1, 0, -2], [2, 0, 0], [1, 1, 1], {"newAxisMask": 2, "shrinkAxisMask": 4}),
        ([0, 0, 1], [0, 0, 3], [1, 1, 1], {"ellipsisMask": 1, "newAxisMask": 2}),
        ([1, 1, 0], [1, 2, 3], [1, 1, 2], {"offset": True}),
        ([1, 9, -9], [9, 1, 99], [1, -1, 3], {}),
    ],
)
@pytest.mark.parametrize("from_inputs", [False, True])
def test_strided_slice(begin, end, strides, masks, from_inputs, rng, agree):
    net = Net()
    x = net.input(floats(rng, 3, 4, 5), open_axes=[1])
    from_inputs &= "offset" not in masks  # LiteRT crashes on the two together
    bounds = [net.input(np.int32(bound)) if from_inputs else bound for bound in (begin, end)]
    net.op("STRIDED_SLICE", [x, *bounds, strides], net.output(F32), options("StridedSlice", **masks))
    agree(net)


def test_rare_moves(rng, agree):
    net = Net()
    x = net.input(floats(rng, 4, 3, 5))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        net.op(f"UNSORTED_SEGMENT_{kind}", [x, [2, -1, 0, 2], np.int32(4)], net.output(F32))
    net.op("DILATE", [x, [1, 2, 3], F32(7)], net.output(F32))
    net.op("GATHER", [x, [[4, 0]] * 4], net.output(F32), options("Gather", axis=2, batchDims=1))
    net.op("DYNAMIC_UPDATE_SLICE", [x, floats(rng, 2, 2, 5), net.input(np.int32([9, 1, 0]))], net.output(F32))
    net.op("SLICE", [x, net.input(np.int32([1, 0, 2])), net.input(np.int32([-1, 2, -1]))], net.output(F32))
    net.op("MATRIX_SET_DIAG", [x, floats(rng, 4, 3)], net.output(F32))
    pieces = net.op("BITCAST", [x], net.output(np.uint8))
    net.op("BITCAST", [pieces], net.output(np.int32))
    agree(net)


def test_two_dimensional_fft(rng, agree):
    net = Net()
    z = net.op("RFFT2D", [net.input(floats(rng, 2, 5, 6)), [4, 8]], net.tensor(np.complex64))
    squared = net.op("MUL", [z, z], net.tensor(np.complex64), options("Mul"))
    for name in ("REAL", "IMAG"):
        net.op(name, [squared], net.output(F32))
    agree(net, tolerance=1e-4)


@pytest.mark.parametrize("regular, per_box", [(False, 1), (False, 2), (True, 1)])
def test_detections(regular, per_box, rng, agree):
    net = Net()
    settings = {"max_detections": 6, "max_classes_per_detection": per_box, "num_classes": 3, "use_regular_nms": regular}
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "detections_per_class": 2}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [net.input(floats(rng, 1, 50, 4)), net.input(rng.random((1, 50, 4), F32)), rng.random((50, 4), F32)]
    net.op(
        "TFLite_Detection_PostProcess", inputs, [net.output(F32) for _ in range(4)], custom=flexbuffers.Dumps(settings)
    )
    agree(net)


def test_open_sizes_follow_the_input(rng, tmp_path):
    net = Net()
    x = net.input(integers(rng, np.int8, 1, 8, 8, 3), 0.02, 3, open_axes=[0, 1, 2])
    weights, bias = net.constant(integers(rng, np.int8, 4, 3, 3, 3), 0.01), net.constant(np.int32([1, 2, 3, 4]), 2e-4)
    y = net.op(
        "CONV_2D", [x, weights, bias], net.output(np.int8, 0.1), options("Conv2D", padding=SAME, strideH=2, strideW=2)
    )
    for name in ("MEAN", "SUM"):
        net.op(name, [y, [1, 2]], net.output(np.int8, 0.3, 9), options("Reducer"))
    model = Interpreter(frontends.read([net.save(tmp_path)]))
    for shape in [(2, 5, 9, 3), (1, 12, 1, 3)]:
        net.feeds["t0"], net.graph.tensors[x].shape = integers(rng, np.int8, *shape), shape
        corpus.assert_matches(model(net.feeds), net.reference()[0], 0, 0)


def test_int16_softmax_scales_its_input_in_float64(tmp_path):
    """In float32, one value in several thousand comes out a step off."""
    net = Net()
    x = net.input(integers(np.random.default_rng(0), np.int16, 20000, 10), 5.879077e-05)
    net.op("SOFTMAX", [x], net.output(np.int16, 2**-15), options("Softmax", beta=0.7))
    corpus.assert_matches(Interpreter(frontends.read([net.save(tmp_path)]))(net.feeds), net.reference()[0], 0, 0)


def test_micro_rounds_a_dense_layer_twice(tmp_path):
    """5 * 0.25 is 1.25: one rounding gives 1, while 2.5 rounds to 3 and then 1.5 to 2."""
    net = Net()
    inputs = [net.input(np.int8([[5]]), 1.0), net.constant(np.int8([[1]]), 0.25)]
    net.op("FULLY_CONNECTED", inputs, net.output(np.int8, 1.0), options("FullyConnected"))
    modules = [frontends.read([net.save(tmp_path)], ReadOptions(tflite_micro=micro)) for micro in (False, True)]
    assert [Interpreter(module)(net.feeds)["t2"].item() for module in modules] == [1, 2]


@pytest.mark.parametrize("begin_mask", [0, 1])
@pytest.mark.parametrize(("start", "count", "step"), [(-2, 2, 1), (-9, 3, 1), (1, 4, 2), (-1, -3, -1), (9, -2, -1)])
def test_a_slices_offset_counts_from_where_it_really_starts(agree, rng, start, count, step, begin_mask):
    net, table = Net(), options("StridedSlice", offset=True, beginMask=begin_mask)
    net.op("STRIDED_SLICE", [net.input(floats(rng, 6)), [start], [count], [step]], net.output(F32), table)
    agree(net)


@pytest.mark.parametrize("name", ["ADD", "MUL", "MEAN"])
def test_a_scale_that_overflows_the_fixed_point_is_refused(rng, name, tmp_path):
    net = Net()
    x = net.input(integers(rng, np.int8, 2, 3), 0.1)
    table = options("Reducer" if name == "MEAN" else name.title())
    net.op(name, [x, [1] if name == "MEAN" else x], net.output(np.int8, 1e-30), table)
    with pytest.raises(InvalidModel, match="scale is too small"):
        frontends.read([net.save(tmp_path)])
