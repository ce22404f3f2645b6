"""The GPU's own kernels at the sizes that choose each of them, against ONNX Runtime."""

import re

import corpus
import gpu
import language_problems
import ml_dtypes
import nets
import numpy as np
import problems
import pytest
import tuning_files
from onnx_models import theirs
from problems import image, ints, pick

import nn2code

pytestmark = [gpu.needed, pytest.mark.slow]
each_flag = pytest.mark.parametrize("flag", ["fp16", "bf16"])


def many(kind, count, seed=0, opset=20):
    net = nets.Net(seed, opset)
    return net.output(*(kind(net) for _ in range(count)))


def assert_rounded(got, wanted, flag):
    allowed = 3 * float(ml_dtypes.finfo(np.float16 if flag == "fp16" else ml_dtypes.bfloat16).eps)
    for name, want in wanted.items():
        assert got[name].shape == want.shape
        assert np.linalg.norm(got[name] - want) <= allowed * np.linalg.norm(want), name
        assert np.abs(got[name] - want).max(initial=0) <= 4 * allowed * np.abs(want).max(initial=0), name


def assert_within_rounding(net, flag, folder):
    assert_rounded(
        nets.load(net.model, folder, "cuda", **{flag: True})(net.inputs), theirs(net.model, net.inputs), flag
    )
    return (folder / "net-cuda" / "net.cpp").read_text()


def between_layers(net, middle, channels, sizes):
    """`middle` takes and gives an image and its shape. Its tensors are then stored in 16 bits."""
    shape = (pick(net, 1, 2), channels, *sizes)
    x = net("Conv", image(net, shape[0], 8, sizes), net.filter(channels, 8, *[1] * len(sizes)))
    y, shape = middle(x, shape)
    return net("Conv", y, net.filter(8, shape[1], *[1] * len(sizes)))


def depthwise(net):
    window, stride, channels = [pick(net, 1, 3, 7), pick(net, 3, 5, 7)], pick(net, 1, 1, 2), pick(net, 8, 24)
    geometry = window, [stride, stride], [pick(net, 1, 2), 1], ints(net, 0, 3, 4), channels
    sizes = ints(net, 13, 19, 2)
    return between_layers(net, lambda x, s: problems.convolve(net, x, s, channels, *geometry), channels, sizes)


def grouped(net):
    width = pick(net, 4, 8, 16, 32, 24)
    channels = 96 if width == 24 else pick(net, 32, 64)
    geometry = [3, 3], ints(net, 1, 2, 2), ints(net, 1, 2, 2), ints(net, 0, 2, 4), channels // width
    sizes = ints(net, 5, 12, 2)
    return between_layers(net, lambda x, s: problems.convolve(net, x, s, channels, *geometry), channels, sizes)


def squeeze_and_excite(net):
    def middle(x, shape):
        gate = net("Sigmoid", net("Conv", net("GlobalAveragePool", x), net.filter(shape[1], shape[1], 1, 1)))
        return net("Mul", x, gate), shape

    return between_layers(net, middle, pick(net, 8, 12, 40), ints(net, 3, 30, 2))


def pooling(net):
    side = pick(net, 2, 3, 3, 4)
    window = {"kernel_shape": [side] * 2, "strides": ints(net, 1, 2, 2), "pads": ints(net, 0, 1, 4)}
    kind, sizes = pick(net, "MaxPool", "AveragePool"), ints(net, 5, 12, 2)
    return between_layers(net, lambda x, shape: (net(kind, x, **window), shape), 16, sizes)


def flattened_residual(net):
    x = net("MatMul", net.input(2, 5, 8), net.filter(24, 8).T)
    y = net("Gemm", net("Reshape", net("Tanh", x), [10, 24]), net.filter(24, 24), net.random(24))
    return net("LayerNormalization", net("Add", x, net("Reshape", y, [2, 5, 24])), net.random(24))


def upsampling(net):
    def middle(x, shape):
        side, outputs = pick(net, 2, 3, 4), pick(net, 3, 8)
        if pick(net, True, False):
            return net("Resize", x, "", [1.0, 1.0, 2.0, 1.5], mode="linear"), shape
        weights, bias = net.filter(shape[1], outputs, side, side), net.random(outputs)
        y = net("Relu", net("ConvTranspose", x, weights, bias, strides=[2, 2], pads=ints(net, 0, 1, 4)))
        return net("Concat", y, net("Tanh", y), axis=1), (shape[0], 2 * outputs)

    return between_layers(net, middle, 16, ints(net, 4, 9, 2))


def patches(net):
    side, channels = pick(net, 2, 4, 7), pick(net, 1, 3)
    x = image(net, 2, channels, ints(net, 2 * side, 4 * side, 2))
    return net("Conv", x, net.filter(16, channels, side, side), net.random(16), strides=[side, side])


def odd_outputs(net):
    columns = pick(net, 1, 5, 13)
    y = net("Add", net("MatMul", net.input(70, 16), net.filter(columns, 16).T), net.random(columns))
    return problems.epilogue(net, y, (columns,), lambda: net.input(70, columns))


def gated(net):
    x = net(
        "LayerNormalization", net("MatMul", net.input(pick(net, 1, 2, 9), 8), net.filter(200, 8).T), net.random(200)
    )
    gate, up = (net("Add", net("MatMul", x, net.filter(40, 200).T), net.random(40)) for _ in range(2))
    return net("MatMul", net("Mul", net("Mul", gate, net("Sigmoid", gate)), up), net.filter(11, 40).T)


@each_flag
@pytest.mark.parametrize(
    "kind",
    [depthwise, grouped, squeeze_and_excite, pooling, flattened_residual, upsampling, patches, odd_outputs, gated],
)
def test_16_bit_kernels(kind, flag, tmp_path):
    code = assert_within_rounding(many(kind, 14, seed=len(flag + kind.__name__) + (flag == "fp16")), flag, tmp_path)
    assert "gpu::download" not in code
    assert kind is not flattened_residual or code.count(".residual(") == 14
    assert kind is not patches or "gpu::conv" not in code and "gpu::first_conv" not in code


def dense(net):
    """On a real GPU, large enough for a block to take several tiles."""
    channels, outputs = pick(net, 8, 40, 64, 136), pick(net, 8, 24, 96, 200)
    window, strides = pick(net, ([1, 1], [1, 1]), ([1, 1], [2, 2]), ([3, 3], [1, 1]), (ints(net, 1, 4, 2), [2, 3]))
    geometry = window, strides, ints(net, 1, 2, 2), ints(net, 0, 2 * (window != [1, 1]), 4)
    sizes = ints(net, *((7, 9) if gpu.IS_EMULATED else pick(net, (7, 30), (90, 200))), 2)

    def middle(x, shape):
        y, shape = problems.convolve(net, x, shape, outputs, *geometry)
        return problems.convolve(net, y, shape, outputs, [1, 1], [1, 1], [1, 1], [0] * 4)

    def with_residual(x, shape):
        y = net("Conv", x, net.filter(channels, channels, *window), net.random(channels), auto_pad="SAME_UPPER")
        return middle(net(pick(net, "Relu", "Gelu", "HardSwish", "Identity"), net("Add", y, x)), shape)

    return between_layers(net, pick(net, middle, with_residual), channels, sizes)


def tiled_depthwise(net):
    def layer(window, stride):
        channels, sizes = pick(net, 12, 24), ints(net, 9, 19, 2)
        geometry = window, [stride, stride], [1, 1], ints(net, 0, 3, 4), channels
        return between_layers(net, lambda x, s: problems.convolve(net, x, s, channels, *geometry), channels, sizes)

    shapes = [each for side in (3, 5, 7) for each in (([side, side], 1), ([side, side], 2), ([1, side], 1))]
    return net("Concat", *(net("Flatten", layer(*shape), axis=0) for shape in shapes), axis=1)


def small_product(net):
    rows, depth, columns = pick(net, 3, 32), pick(net, 33, 40, 300), pick(net, 1, 6, 24)
    return problems.epilogue(
        net,
        net("MatMul", net.input(rows, depth), net.filter(columns, depth).T),
        (columns,),
        lambda: net.input(rows, columns),
    )


@each_flag
@pytest.mark.parametrize(
    ("kind", "family", "count"),
    [(dense, "t", 10), (dense, "h", 7), (tiled_depthwise, "s", 14), (grouped, "g", 2), (small_product, "s", 3)],
)
def test_every_kernel_that_tuning_may_choose(kind, family, count, flag, tmp_path):
    if family == "h" and not gpu.is_hopper:
        pytest.skip("the GPU is no Hopper")
    net = many(kind, (1 if kind is tiled_depthwise else 3) * (1 if gpu.IS_EMULATED else 4), seed=int(flag == "fp16"))
    assert_within_rounding(net, flag, tmp_path)
    file, want = tmp_path / "net-cuda" / "net.tuning", theirs(net.model, net.inputs)
    chosen = tuning_files.read(file)
    for variant in range(count):
        # Where a recipe does not apply, the layer is tuned again.
        tuning_files.write(file, dict.fromkeys(chosen, recipe := f"{family}{variant}".encode()))
        assert_rounded(nn2code.load(file.parent)(net.inputs), want, flag)
        assert recipe in tuning_files.read(file).values()


def projected_attention(net):
    shared, group, depth = pick(net, 1, 2), pick(net, 1, 1, 3), pick(net, 8, 32, 40, 64, 64, 80, 128, 136)
    tokens, keys = pick(net, (1, 5), (1, 300), (1, 1100), (2, 2), (17, 200), (70, 70), (150, 150), (40, 530))
    batch = 6 if depth == 64 and tokens == 150 else pick(net, 1, 2)  # enough to fill an emulated GPU
    sources = [net.input(batch, tokens, 16)]
    sources += [sources[0] if tokens == keys else net.input(batch, keys, 16)] * 2
    q, k, v = (
        net(
            "Transpose",
            net("Reshape", net("MatMul", x, net.filter(n * depth, 16).T), [0, 0, n, depth]),
            perm=[0, 2, 1, 3],
        )
        for x, n in zip(sources, (shared * group, shared, shared), strict=True)
    )
    seen = net.random(batch, 1, tokens, keys) > -1
    seen[0, 0, -1] = False
    mask = pick(net, None, None, seen, np.where(seen, net.random(*seen.shape), np.float32(-30)))
    settings = {"is_causal": pick(net, 0, 1), "softcap": pick(net, 0.0, 0.0, 2.0)}
    y = net("Attention", q, k, v, *([] if mask is None else [net.input(data=mask)]), **settings)
    y = net("Reshape", net("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    return net("MatMul", y, net.filter(8, shared * group * depth).T)


@each_flag
@pytest.mark.parametrize("seed", range(2))
def test_attention_on_tensor_cores(seed, flag, tmp_path):
    code = assert_within_rounding(many(projected_attention, 14, [seed, flag == "fp16"], opset=23), flag, tmp_path)
    assert code.count("gpu::attention") == 14


@pytest.mark.parametrize("form", language_problems.MASKS)
def test_every_mask_in_both_attention_kernels(form, tmp_path):
    net = many(lambda net: language_problems.spelled_attention(net, form, pick(net, True, False)), 4, len(form))
    corpus.assert_matches(nets.load(net.model, tmp_path, "cuda")(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-5)

    # Products around it make its tensors narrow.
    net, plain_input = nets.Net(len(form)), nets.Net.input

    def projected(*shape, **more):
        x = plain_input(net, *shape, **more)
        return net("MatMul", x, np.eye(shape[-1], dtype=np.float32)) if shape else x

    net.input = projected
    for _ in range(5):
        y = language_problems.spelled_attention(net, form)
        columns = theirs(net.output(y).model, net.inputs)[y].shape[-1]
        net._outputs[-1] = net("MatMul", y, net.filter(8, columns).T)
    assert_within_rounding(net, "fp16", tmp_path / "narrow")


def test_weights_in_blocks_stay_at_their_size(tmp_path):
    net = many(language_problems.block_product, 24)
    code = assert_within_rounding(net, "fp16", tmp_path)
    assert "gpu::block_matmul" in code and "gpu::linear" not in code


def long_reduction(net):
    shape = pick(net, (3, 5000), (70000, 3), (2, 900, 24), (1, 40000), (700, 64), (5, 33, 7, 40))
    axes = pick(net, [0], [1], [-1], [0, -1])
    x, kind = net.input(*shape), pick(net, "ReduceMean", "ReduceMax", "Softmax", "ArgMin", "CumSum")
    if kind == "CumSum":
        return net(kind, net("Cast", net("Mul", x, 9.0), to=7), axes[0])
    return net(kind, x, axes) if kind.startswith("Reduce") else net(kind, x, axis=axes[0])


def test_reductions_that_many_threads_share(tmp_path):
    net = many(long_reduction, 30)
    corpus.assert_matches(nets.load(net.model, tmp_path, "cuda")(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-6)


def few_long_rows(net):
    shape, axes = pick(
        net,
        ((1, 8, 90, 100), [2, 3]),
        ((2, 70001), [1]),
        ((1, 9000, 8), [1]),
        ((300, 300), [0, 1]),
        ((1, 65537), [0, 1]),
    )
    return net(pick(net, "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"), net("Abs", net.input(*shape)), axes)


def test_reductions_in_two_steps(tmp_path):
    net = many(few_long_rows, 12)
    corpus.assert_matches(nets.load(net.model, tmp_path, "cuda")(net.inputs), theirs(net.model, net.inputs), 1e-4, 0)
    assert (tmp_path / "net-cuda" / "net.cpp").read_text().count("gpu::run_loop") >= 24


@pytest.mark.parametrize(("groups", "channels", "side"), [(4, 16, 9), (4, 32, 190), (8, 8, 100), (1, 8, 100)])
def test_group_norms_stay_channels_last_and_take_large_values(groups, channels, side, tmp_path):
    """As PyTorch exports them. The variance is past the range of float16."""
    net = nets.Net()
    x = net("Conv", net.input(1, 8, side, side), net.filter(channels, 8, 1, 1) * 400, net.random(channels) * 400)
    ones, zeros = np.ones(groups, np.float32), np.zeros(groups, np.float32)
    y = net("InstanceNormalization", net("Reshape", x, [0, groups, -1]), ones, zeros)
    y = net("Add", net("Mul", net("Reshape", y, [1, channels, side, side]), net.random(channels, 1, 1)), 0.5)
    code = assert_within_rounding(
        net.output(net("Conv", net("Relu", y), net.filter(8, channels, 1, 1))), "fp16", tmp_path
    )
    assert len(set(re.findall(r"kernels::(\w*transpose\w*)", code))) <= 2  # for the input and the output
