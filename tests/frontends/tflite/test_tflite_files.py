"""The model's edges, compact storage, and files that are damaged or cannot be supported."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_models import SAME, Net, floats, integers, options

from nn2code.frontends import tflite
from nn2code.frontends.options import ReadOptions
from nn2code.mir import Error, InvalidModel, Port, Unsupported
from nn2code.mir.interpreter import Interpreter


@pytest.fixture
def net():
    """Input t0, weights t1, bias t2, and the layers' results t3, t5 and t6."""
    rng, net = np.random.default_rng(0), Net()
    x = net.input(integers(rng, np.int8, 1, 4, 4, 2), 0.5, -3, open_axes=[0])
    weights, bias = net.constant(integers(rng, np.int8, 3, 2, 2, 2), [0.1, 0.2, 0.3]), net.constant(np.int32([1, 2, 3]))
    y = net.op(
        "CONV_2D", [x, weights, bias], net.tensor(np.int8, 9.0), options("Conv2D", padding=SAME, strideH=1, strideW=1)
    )
    shape = net.constant(np.int32([-1, 48]))
    net.op("SOFTMAX", [net.op("RESHAPE", [y, shape], net.tensor(np.int8, 9.0))], net.output(np.int8, 2**-8, -128))
    return net


def read(net, folder, **choices):
    return tflite.read([net.save(folder)], ReadOptions(**choices))


def test_ports_carry_scales_and_the_signatures_names(net, tmp_path):
    signature, entry = schema.SignatureDefT(), schema.TensorMapT()
    entry.name, entry.tensorIndex = "image", 0
    signature.signatureKey, signature.inputs = "classify", [entry]
    net.model.signatureDefs = [signature]
    (found,) = read(net, tmp_path, input_dims={"image": (5, 4, 4, 2)}).signatures
    assert (found.name, found.inputs) == ("classify", [Port("t0", "image", 0.5, -3)])
    assert found.graph.outputs[0].shape == (5, 48)


@pytest.mark.parametrize("number", [schema.TensorType.STRING, schema.TensorType.RESOURCE, -119])
def test_a_result_that_holds_no_numbers_is_refused(number, tmp_path):
    net = Net()
    net.op("BATCH_MATMUL", [net.input(np.ones((2, 2), np.float32))] * 2, net.output(np.float32), options("BatchMatMul"))
    net.graph.tensors[-1].type = number
    with pytest.raises(Unsupported, match="holds .* values"):
        read(net, tmp_path)


def test_an_op_is_not_blamed_for_the_fault_before_it(net, tmp_path):
    words = net.op("Spell", [6], net.tensor("string"))
    net.op("Count", [net.op("ABS", [words], net.tensor(np.float32))], net.output(np.float32))
    with pytest.raises(Unsupported, match="(?s)Spell.*Count") as caught:
        read(net, tmp_path)
    assert "ABS" not in str(caught.value)


def test_cutting_the_graph_avoids_an_unknown_op(net, tmp_path):
    net.op("Mystery", [6], net.output(np.float32))
    assert list(Interpreter(read(net, tmp_path, outputs=["t3"]))(net.feeds)) == ["t3"]


def test_one_run_names_every_unsupported_op(net, tmp_path):
    for name in ("Mystery", "FlexErf", "HASHTABLE_SIZE"):
        net.op(name, [net.graph.outputs[-1]], net.output(np.float32))
    with pytest.raises(Unsupported, match="(?s)Mystery.*HASHTABLE_SIZE.*--output.*FlexErf.*TFLITE_BUILTINS"):
        read(net, tmp_path)


@pytest.mark.parametrize(
    "part, field, value, message",
    [
        ("operator", "opcodeIndex", 99, "code is number 99"),
        ("operator", "inputs", [0, 77, 2], "number 77"),
        ("operator", "inputs", [0, -1, 2], "weights.* is absent"),
        ("operator", "inputs", [5, 1, 2], "no earlier op writes it"),
        ("operator", "builtinOptions", None, "options are absent"),
        ("weights", "buffer", 1000, "buffer of 't1'"),
        ("weights", "shape", [3, 2, 2, 2000], "24 bytes"),
        ("weights", "shape", [3, -2, 2, -2], "has the shape"),
        ("weights", "shape", [2, 3, 2, 2], "3 scales"),
        ("buffer", "offset", 10**6, "cut short"),
    ],
)
def test_a_field_out_of_range_is_named(net, tmp_path, part, field, value, message):
    parts = {"operator": net.graph.operators[0], "weights": net.graph.tensors[1], "buffer": net.model.buffers[1]}
    setattr(parts[part], field, value)
    with pytest.raises(InvalidModel, match=message):
        read(net, tmp_path)


def test_no_damage_escapes_as_another_exception(net, tmp_path):
    rng, content, path = np.random.default_rng(0), net.content(), tmp_path / "damaged.tflite"
    refused = 0
    for place in range(0, len(content), 2):
        path.write_bytes(
            content[:place] + bytes([rng.integers(256)]) + content[place + 1 :] if place % 8 else content[:place]
        )
        try:
            tflite.read([path], ReadOptions())
        except Error:
            refused += 1
    assert refused > len(content) // 10


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net = Net()
    net.op("IF", [net.input(np.array([True]))], net.output(bool), options("If"))
    with pytest.raises(InvalidModel, match="calls itself"):
        read(net, tmp_path)


def test_blockwise_int4_weights(tmp_path):
    net, x = Net(), floats(np.random.default_rng(0), 1, 4)
    weights, scales = net.constant(np.uint8([0x21, 0x8F, 0x07, 0xE3])), net.constant(np.float16([[1, 2], [4, 8]]))
    tensor = net.graph.tensors[weights]
    tensor.type, tensor.shape, tensor.quantization = schema.TensorType.INT4, [2, 4], schema.QuantizationParametersT()
    blocks = tensor.quantization.details = schema.BlockwiseQuantizationT()
    tensor.quantization.detailsType, blocks.scales, blocks.zeroPoints, blocks.blockSize = 2, scales, -1, 2
    net.op("FULLY_CONNECTED", [net.input(x), weights], net.output(np.float32), options("FullyConnected"))
    (got,) = Interpreter(read(net, tmp_path))(net.feeds).values()
    np.testing.assert_allclose(got, x @ np.float32([[1, 2, -2, -16], [28, 0, 24, -16]]).T, rtol=1e-6)
