"""The `cuda` target. Without a GPU, generated code is compiled and linked but not run."""

import os
import shutil
import subprocess
from pathlib import Path

import corpus
import gpu
import ml_dtypes
import nets
import numpy as np
import problems
import pytest
from onnx_models import parse, theirs

import nn2code
from nn2code.backends.cuda import build
from nn2code.mir import Error

each_kind = pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)


def detector():
    net = nets.Net()
    x = net("Relu", net("Conv", net.input(1, 3, 20, 20), net.filter(8, 3, 3, 3), net.random(8)))
    scores = net("Conv", net("MaxPool", x, kernel_shape=[2, 2]), net.filter(8, 8, 1, 1))
    return net.output(net("NonZero", net("Greater", net("Mul", scores, scores), 2.0)))


def test_convert_says_what_runs_on_the_host_and_narrows_only_between_layers(tmp_path):
    folder = nets.convert(detector().model, tmp_path, "cuda", fp16=True)
    code = (folder / "net.cpp").read_text()
    assert code.count("gpu::arena(nn::float16") == 2  # after the first layer and after the pooling
    assert code.count("gpu::download") == 1
    command = ["nn2code", "convert", tmp_path / "net.onnx", "-o", folder, "--target", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "NonZero: 'nonzero" in done.stdout + done.stderr


@pytest.mark.parametrize(("op", "libraries"), [("Conv", {"cudnn"}), ("MatMul", {"cublasLt"}), ("Add", set())])
def test_a_folder_links_only_the_libraries_that_it_calls(op, libraries, tmp_path):
    net = nets.Net()
    folder = nets.convert(net.output(net(op, net.input(4, 3, 3, 3), net.random(4, 3, 3, 3))).model, tmp_path, "cuda")
    project = (folder / "CMakeLists.txt").read_text()
    assert {name for name in ("cudnn", "cublasLt") if f"NAMES {name}" in project} == libraries


def test_the_hosts_own_plans_leave_the_gpus_nodes_alone(tmp_path):
    source = parse("g (int8[2, 7] x) => (int64[2, 1] y) { y = ArgMax<axis = 1>(x) }")
    code = (nets.convert(source, tmp_path, "cuda") / "net.cpp").read_text()
    assert "gpu::run_loop" in code and "gpu::download" not in code


def test_the_default_architectures_include_jetson_orin(tmp_path):
    project = (nets.convert(detector().model, tmp_path, "cuda") / "CMakeLists.txt").read_text()
    assert "87-real" in project.partition("set(CMAKE_CUDA_ARCHITECTURES")[2].partition(")")[0].split()


@pytest.mark.skipif(not gpu.ABSENT, reason="this machine has a GPU")
def test_run_without_a_gpu_says_so_before_it_builds(tmp_path):
    net = detector()
    np.savez(tmp_path / "in.npz", **net.inputs)
    command = ["nn2code", "run", nets.convert(net.model, tmp_path, "cuda"), "--inputs", tmp_path / "in.npz"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"NN2CODE_CACHE": str(tmp_path / "cache")}
    )
    assert done.returncode == 2 and "no GPU" in done.stderr and not (tmp_path / "cache").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_generated_code_compiles_and_links(tmp_path):
    roots = build.library_roots(shutil.which("nvcc"))
    try:
        build.find_libraries(roots, ["cudnn", "cublasLt"])
    except Error as error:
        pytest.skip(str(error))
    net = detector()
    net.output(*(kind(net) for kind in problems.KINDS))
    folder = nets.convert(net.model, tmp_path, "cuda", fp16=True)
    places = ";".join(map(str, roots))
    settings = [
        f"-DCUDNN_ROOT={places}",
        "-DCMAKE_CUDA_ARCHITECTURES=90a-real",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror -Ofast",
        "-DCMAKE_CUDA_FLAGS=--use_fast_math -Xcompiler=-ffast-math",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    ]
    for command in (["cmake", "-B", "build", *settings], ["cmake", "--build", "build", f"-j{os.cpu_count()}"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "use_fast_math" not in (folder / "build" / "compile_commands.json").read_text()
    done = subprocess.run([folder / "build" / "net_example"], capture_output=True, text=True)
    assert "CUDA failed" in done.stderr if gpu.ABSENT else done.returncode == 0, done.stderr


@gpu.needed
@each_kind
def test_float32_layers(kind, tmp_path):
    net = problems.many(kind, seed=1)
    model, want = nets.load(net.model, tmp_path, "cuda"), theirs(net.model, net.inputs)
    for _ in range(3):  # chosen, recorded, replayed
        corpus.assert_matches(model(net.inputs), want, 1e-4, 2e-5)


@gpu.needed
@pytest.mark.parametrize("flag", ["fp16", "bf16"])
@pytest.mark.parametrize("kind", [problems.conv, problems.depthwise, problems.matmul, problems.pipeline])
def test_16_bit_layers_are_within_the_rounding_of_their_tensors(kind, flag, tmp_path, monkeypatch):
    monkeypatch.setattr(problems, "CHANNELS", (3, 8, 16, 24, 40, 72, 136))
    net = problems.many(kind, seed=2)
    got = nets.load(net.model, tmp_path, "cuda", **{flag: True})(net.inputs)
    step = float(ml_dtypes.finfo(np.float16 if flag == "fp16" else ml_dtypes.bfloat16).eps)
    for name, want in theirs(net.model, net.inputs).items():
        assert np.linalg.norm(got[name] - want) <= 3 * step * np.linalg.norm(want), name


@gpu.needed
def test_new_inputs_and_sizes_reach_a_recorded_run(tmp_path):
    net = nets.Net()
    x = net("Conv", net.input(1, 3, 9, 9, open_axes=(0, 2, 3)), net.filter(8, 3, 3, 3))
    model = nets.load(net.output(net("Softmax", x, axis=1)).model, tmp_path, "cuda")
    for shape in [(1, 3, 9, 9)] * 4 + [(2, 3, 30, 20)] * 4 + [(1, 3, 9, 9)] * 3:
        inputs = {"x0": net.random(*shape)}
        corpus.assert_matches(model(inputs), theirs(net.model, inputs), 1e-4, 1e-5)


@gpu.needed
def test_an_index_out_of_range_and_too_little_memory_are_errors(tmp_path):
    net = nets.Net()
    model = nets.load(
        net.output(net("Gather", net.random(5, 3), net.input(data=np.int64([4])))).model, tmp_path, "cuda"
    )
    with pytest.raises(Error, match="out of range"):
        model({"x0": np.int64([5])})
    corpus.assert_matches(model(net.inputs), theirs(net.model, net.inputs), 0, 0)
    huge = parse(
        "g (float[1, 1] x, float[?, 1] n) => (float[?, ?] y) { t = Transpose(n) \n s = Mul(n, t) \n y = Add(s, x) }"
    )
    with pytest.raises(Error, match="too little memory|cannot allocate|more than 2"):
        nets.load(huge, tmp_path / "huge", "cuda")({"x": np.float32([[1]]), "n": np.ones((250_000, 1), np.float32)})


@gpu.needed
@pytest.mark.parametrize("options", [{}, {"resize": "cubic", "fit": "crop"}, {"resize": "nearest", "fit": "letterbox"}])
def test_frames_of_mixed_sizes(options, tmp_path):
    """The image tests hold the `numpy` target to OpenCV."""
    net = nets.Net()
    net.output(net("Conv", net.input(1, 3, 24, 20), net.filter(8, 3, 3, 3), pads=[1] * 4))
    options = options | {"image_input": "x0", "reverse_channels": True, "mean": [120, 110, 100], "scale": [60]}
    on_gpu, reference = (nets.load(net.model, tmp_path, target, **options) for target in ("cuda", "numpy"))
    for size in [(24, 20), (90, 131), (90, 131), (90, 131), (1, 1), (24, 20), (3, 400)]:
        frame = {"x0": net.rng.integers(0, 256, (1, *size, 3), np.uint8)}
        corpus.assert_matches(on_gpu(frame), reference(frame), 1e-4, 1e-4)


@gpu.needed
@pytest.mark.parametrize("name", ["net_faster_rcnn", "net_mask_rcnn", "net_faster_rcnn_none"])
def test_detectors_find_the_same_objects_in_fp16(name, tmp_path):
    case = corpus.case("onnx", name)
    nn2code.convert(case.files, tmp_path / "out", target="cuda", name="net", fp16=True)
    got, want = nn2code.load(tmp_path / "out")(case.inputs), case.outputs
    np.testing.assert_array_equal(got["labels"], want["labels"])
    np.testing.assert_allclose(got["boxes"], want["boxes"], atol=0.5)
    np.testing.assert_allclose(got["scores"], want["scores"], atol=0.01)


@gpu.real_needed
@pytest.mark.parametrize(
    "test",
    [
        "test_cuda.py::test_16_bit_layers_are_within_the_rounding_of_their_tensors[conv-fp16]",
        "test_kernels.py::test_16_bit_kernels[depthwise-fp16]",
        "test_kernels.py::test_16_bit_kernels[grouped-fp16]",
        "test_kernels.py::test_16_bit_kernels[squeeze_and_excite-fp16]",
        "test_kernels.py::test_attention_on_tensor_cores[0-fp16]",
        "test_kernels.py::test_weights_in_blocks_stay_at_their_size",
    ],
)
def test_compute_sanitizer_is_clean(test):
    gpu.assert_clean_under_the_sanitizer(f"{Path(__file__).parent}/{test}")
