"""What differs on Arm boards and on Apple's systems. Apple's own tools do not run here, so its branches do."""

import re

import nets
import pytest
from onnx_models import floats, parse
from programs import STRICT, call, need, whole_library

ARM = "aarch64-linux-gnu-g++"
FLAGS = ["-std=c++17", "-O2", *STRICT, "-DNN2CODE_NAMESPACE=nn"]


@pytest.mark.slow
@pytest.mark.arm
@pytest.mark.parametrize("flag", ["-march=armv8-a+crypto", "-march=armv8.3-a", "-mcpu=cortex-a72"])
def test_integer_kernels_compile_with_the_dot_product_for_any_architecture(flag, tmp_path):
    need(ARM)
    call(ARM, *FLAGS, "-O1", flag, "-c", whole_library(tmp_path, "arm64") / "kernels/integer_conv.cpp", cwd=tmp_path)
    assert "sdot" in call("aarch64-linux-gnu-objdump", "-d", "integer_conv.o", cwd=tmp_path)


SYSTEMS = {
    "-D__APPLE__": (
        "sys/sysctl.h",
        """inline int sysctlbyname(const char* name, void* answer, size_t*, void*, size_t) {
             return (*static_cast<int*>(answer) = 1), std::strstr(std::getenv("HAS"), name) ? 0 : -1;
           }""",
        [f"hw.optional.arm.FEAT_{name}" for name in ("DotProd", "I8MM", "FP16")],
    ),
    "-D_WIN32": (
        "windows.h",
        """using DWORD = int;
           inline bool IsProcessorFeaturePresent(DWORD number) { return number == std::atoi(std::getenv("HAS")); }""",
        ["43", "66", "67"],
    ),
}


@pytest.mark.slow
@pytest.mark.arm
@pytest.mark.parametrize("system", SYSTEMS)
def test_each_system_is_asked_for_the_features_of_arm(system, tmp_path):
    need(ARM, "qemu-aarch64")
    header, stand_in, names = SYSTEMS[system]
    (tmp_path / "sys").mkdir()
    (tmp_path / header).write_text(stand_in)
    (tmp_path / "main.cpp").write_text("""#include "runtime/cpu.cpp"
        void nn::fail(const char*, ...) { std::abort(); }
        int main() {
          return nn::processor_has("dotprod") + 2 * nn::processor_has("i8mm") + 4 * nn::processor_has("fp16");
        }""")
    call(ARM, *FLAGS, system, "-I.", f"-I{whole_library(tmp_path, 'arm64')}", "-static", "main.cpp", cwd=tmp_path)
    for name, status in zip(["0", *names], (0, 1, 2, 4), strict=True):
        assert not call("qemu-aarch64", "a.out", cwd=tmp_path, status=status, HAS=name)


@pytest.mark.parametrize("name", ["LeNet", "lenet"])
def test_embedded_weights_assemble_for_macos_under_any_name(name, tmp_path):
    need("clang++")
    folder = nets.convert(parse("g (float[99] x) => (y) { y = Mul(x, w) }", w=floats(99)), tmp_path, name=name)
    text = call(
        "clang++", "-std=c++17", "-E", "-D__APPLE__", "-U__ELF__", "-DNN2CODE_EMBED_WEIGHTS", f"{name}.cpp", cwd=folder
    )
    (embedding,) = re.findall(r"^__asm__\(.*incbin.*", text, re.MULTILINE)
    (folder / "alone.cpp").write_text(f"using size_t = unsigned long;\n{embedding}")
    call("clang++", "--target=arm64-apple-macos11", "-c", "alone.cpp", cwd=folder)
    # The assembler hides a name that starts with L, and the linker one that starts with l.
    assert not re.search(r"\.globl \" \"[Ll]", embedding)
    assert (folder / f"{name}.weights").read_bytes() in (folder / "alone.o").read_bytes()
