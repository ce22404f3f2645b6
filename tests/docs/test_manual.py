"""The README and the docs say what is so."""

import re
import shutil
from importlib.util import find_spec

import arm
import huggingface_hub
import manual
import numpy as np
import onnx
import onnx_models
import pytest
import stand_ins
from programs import call, need

import nn2code
from nn2code.backends.acl import build

FRAME = "const int64_t height = 6, width = 5, row_bytes = 16; const uint8_t bytes[96] = {}, *pixels = bytes;"
WITH_OWN_TEST = ("README.md", "docs/acl.md", "docs/embedding.md", "docs/firmware.md", "docs/lowerings.md")
WITH_OWN_TEST += ("docs/language-models.md", "docs/pytorch.md", "docs/systems.md", "docs/web.md")
each_page = pytest.mark.parametrize("page", manual.PAGES)


@pytest.fixture
def folder(tmp_path):
    stand_ins.write(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in manual.PAGES if page not in WITH_OWN_TEST])
def test_examples(page, folder):
    manual.Reader(folder, given=FRAME).follow(page)


@pytest.mark.slow
def test_the_readme_finds_the_face(tmp_path):
    if not find_spec("onnxscript"):
        pytest.skip("needs the torch extra")
    reader = manual.Reader(tmp_path, generated="demo/face", given=FRAME, environment={"PYTHONPATH": ""})
    reader.follow("README.md")
    assert re.search(r"A face at x=22\d, y=1[23]\d", reader.printed)


@pytest.mark.slow
def test_embedding(folder):
    if missing := [tool for tool in ("cmake", "arm-none-eabi-g++", "qemu-system-arm") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")
    reader = manual.Reader(folder)
    reader.follow("docs/embedding.md")
    want = onnx_models.theirs(onnx.load(folder / "net.onnx"), {"x": np.full((1, 3, 224, 224), 0.5, np.float32)})
    assert float(re.search(r"^[\d.e-]+$", reader.printed, re.MULTILINE)[0]) == pytest.approx(want["y"][0, 0], rel=1e-4)
    assert (folder / "build" / "app").is_file() and (folder / "out" / "output.bin").stat().st_size == 12


@pytest.mark.slow
@pytest.mark.web
def test_web(folder):
    need("emcmake", "cmake", "node")
    reader = manual.Reader(folder, environment={"CMAKE_BUILD_PARALLEL_LEVEL": "2"})
    reader.follow("docs/web.md")
    want = onnx_models.theirs(onnx.load(folder / "net.onnx"), {"x": np.zeros((1, 3, 224, 224), np.float32)})["y"]
    assert float(re.search(r"^\[ 1, \d+ \] (.+)$", reader.printed, re.MULTILINE)[1]) == pytest.approx(want[0, 0], 1e-4)


@pytest.mark.slow
def test_a_call_from_rust(folder):
    need("rustc")
    reader = manual.Reader(folder)
    reader.follow("docs/systems.md")
    want = onnx_models.theirs(onnx.load(folder / "net.onnx"), {"x": np.full((1, 3, 224, 224), 0.5, np.float32)})
    assert float(reader.printed.split()[-1]) == pytest.approx(want["y"][0, 0], rel=1e-4)


@pytest.mark.slow
def test_firmware(folder):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    reader = manual.Reader(folder)
    reader.follow("docs/firmware.md")
    command = "qemu-system-arm -M mps2-an386 -display none -semihosting -kernel firmware.elf".split()
    (scores,) = nn2code.load(folder / "out")({"input_1": np.zeros((1, 49, 10, 1), np.int8)}).values()
    assert call(*command, cwd=folder / "out").split() == [chr(ord("A") + scores.argmax())] * 2


@pytest.mark.slow
def test_acl(folder):
    arm.require_acl()
    onnx.save(stand_ins.convolution_and_pooling().model, folder / "net.onnx")
    cross = {"ACL_ROOT": str(build.sysroot()), "CMAKE_TOOLCHAIN_FILE": str(build.sysroot() / "toolchain.cmake")}
    manual.Reader(folder, environment=cross).follow("docs/acl.md")
    assert (folder / "build" / "net_example").is_file()


@pytest.mark.slow
def test_language_models(tmp_path):
    if not all(map(find_spec, ("torch", "transformers", "onnxruntime_genai"))):
        pytest.skip("needs the decoders extra")
    try:
        huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    except OSError:
        pytest.skip("cannot download SmolLM2")
    reader = manual.Reader(tmp_path, environment={"PYTHONPATH": ""})
    reader.follow("docs/language-models.md")
    assert "Paris" in reader.printed and "Rome" in reader.printed
    assert re.search(r"^(\d+ ){19}\d+$", reader.printed, re.MULTILINE)


@pytest.mark.slow
def test_pytorch_and_keras(tmp_path):
    if not all(map(find_spec, ("onnxscript", "keras"))):
        pytest.skip("needs the torch extra and keras")
    reader = manual.Reader(tmp_path, environment={"KERAS_BACKEND": "torch", "PYTHONPATH": ""})
    reader.follow("docs/pytorch.md")
    assert "PyTorch" in reader.printed and "Keras" in reader.printed


@pytest.mark.slow
def test_lowerings(tmp_path):
    x, alpha = onnx_models.floats(2, 3), np.float32([0.5, 1, 2])
    model = onnx_models.parse("g (float[2, 3] x) => (y) { y = own.Snake(x, alpha) }", alpha=alpha)
    onnx.save(model, tmp_path / "model.onnx")
    manual.Reader(tmp_path).follow("docs/lowerings.md")
    np.testing.assert_allclose(nn2code.load(tmp_path / "out")({"x": x})["y"], x + np.sin(alpha * x) ** 2 / alpha, 1e-5)


@each_page
def test_links_lead_somewhere(page):
    path = manual.ROOT / page
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        assert (target := path.parent / file if file else path).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("command", ["convert", "run", "verify", "bench", "inspect", "setup-acl"])
def test_every_flag_is_documented(command):
    text = " ".join((manual.ROOT / page).read_text(encoding="utf-8") for page in manual.PAGES)
    assert not {flag for flag in manual.flags_of(command) if flag.startswith("--")} - set(re.findall(r"--[\w-]+", text))
