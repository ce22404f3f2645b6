"""verify on quantised ONNX models, where rounding and the runtime's own faults must not look like ours."""

import numpy as np
import onnx
import onnx_models
import pytest

NUMPY = ("--target", "numpy")


@pytest.fixture
def halves(save):
    """Half of these means lie exactly between two steps, so the order of the arithmetic decides."""
    steps = np.random.default_rng(0).integers(-100, 100, (1, 8, 16, 2)).astype(np.int8)
    text = """g (int8[1, 8, 16, 2] x) => (y) {
        a = DequantizeLinear(x, scale, zero)  [mean] b = AveragePool <kernel_shape = [1, 2]> (a)
        [round] c = QuantizeLinear(b, scale, zero)  d = DequantizeLinear(c, scale, zero)  [last] y = Neg(d) }"""
    return save(text, scale=np.float32(0.0137), zero=np.int8(0)), steps


def average(tmp_path, expression):
    """A lowering in place of the pooling, whose operands are `left` and `right`."""
    (tmp_path / "ops.py").write_text(f"""
def pool(b, x, kernel_shape):
    left, right = b.split(x, 3, [1, 1])
    return {expression}
LOWERINGS = {{"AveragePool": pool}}""")
    return "--lowerings", "ops.py"


def test_a_half_may_round_either_way(run, halves, tmp_path):
    np.savez("in.npz", x=halves[1])
    nudged = average(tmp_path, 'b.apply("mul", b.apply("add", left, right), 0.500001)')
    done = run("verify", halves[0], *NUMPY, *nudged, "--inputs", "in.npz")
    assert "by rounding" in done.out and "so near a half" in done.err


def test_a_step_that_no_half_explains_is_a_fault(run, halves, tmp_path):
    np.savez("in.npz", x=halves[1])
    shifted = average(tmp_path, 'b.apply("add", b.apply("mul", b.apply("add", left, right), 0.5), 0.0137 * 0.6)')
    done = run("verify", halves[0], *NUMPY, *shifted, "--inputs", "in.npz", "--json", status=1)
    assert done.json["fault"]["layer"] == "mean"


def test_expected_values_that_are_a_step_off_are_not_excused(run, halves):
    inputs = {"x": halves[1] // 2 * 2}
    (want,) = onnx_models.theirs(onnx.load(halves[0]), inputs).values()
    want.flat[5] += 0.0137
    np.savez("in.npz", **inputs)
    np.savez("want.npz", y=want)
    run("verify", halves[0], *NUMPY, "--inputs", "in.npz", "--expect", "want.npz", status=1)


ONE, UNSIGNED, SIGNED, LARGE = np.float32(1), np.uint8(0), np.int8(0), np.float32(10_000)
ROWS, COLUMNS = np.full((4, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
IMAGE, FILTERS = ROWS.T.reshape(1, 64, 2, 2), COLUMNS.T.reshape(16, 64, 1, 1)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("MatMulInteger", [ROWS, COLUMNS]),
        ("MatMulInteger", [COLUMNS.T, COLUMNS]),
        ("QLinearMatMul", [ROWS, ONE, UNSIGNED, COLUMNS, ONE, SIGNED, LARGE, UNSIGNED]),
        ("QLinearConv", [IMAGE, ONE, UNSIGNED, FILTERS, ONE, SIGNED, LARGE, UNSIGNED]),
        ("com.microsoft.QGemm", [ROWS, ONE, UNSIGNED, COLUMNS, ONE, SIGNED, None, LARGE, UNSIGNED]),
        ("com.microsoft.MatMulIntegerToFloat", [ROWS, COLUMNS, ONE, ONE]),
        ("com.microsoft.DynamicQuantizeMatMul", [ROWS.astype(np.float32), COLUMNS, ONE]),
    ],
)
def test_the_runtime_is_kept_from_saturating(run, save, op, operands):
    model, inputs = onnx_models.single(op, operands, constants=range(1, len(operands)))
    np.savez("in.npz", **inputs)
    assert "matches ONNX Runtime" in run("verify", save(model), *NUMPY, "--inputs", "in.npz").out


def test_the_runtime_is_no_reference_for_random_numbers(run, save):
    path = save("g (float[4] x) => (y) { y = RandomNormalLike(x) }")
    assert "other random numbers" in run("verify", path, *NUMPY).err
