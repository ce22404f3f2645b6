"""Follows a page of the manual as its reader would: runs its commands, and compiles or runs its code."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import typer
from markdown_it import MarkdownIt

from nn2code import cli
from nn2code.backends.cpp import build
from nn2code.backends.manifest import Manifest

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "benchmarks/README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
_INSTALLS = re.compile(r"(sudo apt-get|pip install|npm install|micromamba|nn2code setup-acl)\b")
_FILE_NAME = re.compile(r"(?:#|//) ([\w.]+\.\w+)\n")


def blocks(page):
    """Each block of code, with its language. An indented one holds shell commands."""
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    return [(t.info or "shell", t.content) for t in tokens if t.type in ("code_block", "fence")]


def commands(block):
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in block.replace("\\\n", "").splitlines())
    return [command.strip() for line in lines for command in line.split(" && ") if command.strip()]


def flags_of(command):
    return {flag for parameter in typer.main.get_command(cli.app).commands[command].params for flag in parameter.opts}


class Reader:
    def __init__(self, folder, *, generated="out", given="", environment=None):
        """A fragment of C or C++ uses the model in `generated`, and the variables that `given` declares."""
        self.folder, self.printed = folder, ""
        self._generated, self._given = folder / generated, given
        search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = os.environ | {"PATH": search, "PYTHONPATH": str(self._generated)} | (environment or {})
        (folder / "examples").symlink_to(ROOT / "examples")

    def follow(self, page):
        for language, text in blocks(page):
            if named := _FILE_NAME.match(text):
                (self.folder / named[1]).write_text(text, encoding="utf-8")
            elif language != "text":
                {"shell": self._shell, "python": self._python, "cpp": self._cpp, "c": self._c}[language](text)

    def _call(self, *command, cwd=None):
        settings = {"cwd": cwd or self.folder, "env": self._environment, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, text=True, **settings)
        assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        self.printed += done.stdout

    def _shell(self, block):
        script = []
        for command in commands(block):
            words, flags = shlex.split(command), set(re.findall(r"(?<![\w-])--[\w-]+", command))
            if _INSTALLS.match(command):
                continue  # .ci/run installs what it can of these, in its own way
            if words[0] == "nn2code" and words[2] in ("FILE...", "DIR"):
                assert flags <= flags_of(words[1]), command
            elif words[0] == "pytest":
                self._call(*words, "--collect-only", "-q", cwd=ROOT)
            elif words[0] == "python" and not words[1].startswith(("examples/", "-m")):  # measures, or rewrites sources
                assert all(f'"{flag}"' in (ROOT / words[1]).read_text(encoding="utf-8") for flag in flags), command
                assert (ROOT / words[1]).is_file(), command
            else:
                script.append(command.replace("/path/to/ComputeLibrary", "$ACL_ROOT"))
        self._call("bash", "-ec", "\n".join(script))

    def _python(self, text):
        if text.startswith("@"):  # an excerpt
            sources = [path for folder in ("mir", "backends") for path in (ROOT / folder).rglob("*.py")]
            assert any(text in path.read_text(encoding="utf-8") for path in sources), text
        else:
            self._call(sys.executable, "-c", text)

    def _cpp(self, text):
        if text.startswith("class Layers"):
            assert text in (self._generated / "net.cpp").read_text(encoding="utf-8")
            return
        body = re.sub(r"#include.*", "", text)
        self._run_program("c++", "fragment.cpp", f"int main() {{\n{self._given}\n{body}}}")

    def _c(self, text):
        if "NAME_" in text:  # declarations, which must agree with the header's
            return self._run_program("cc", "fragment.c", text.replace("NAME_", "net_") + "int main(void) { return 0; }")
        use = 'options.weights_path = "net.weights"; net_model *model; return net_create(&options, &model);'
        self._run_program("cc", "fragment.c", f"int main(void) {{\n{text}{use}}}")

    def _run_program(self, compiler, file, text):
        """Links the kernels of the build cache."""
        manifest, toolchain = Manifest.read(self._generated), build.Toolchain.of_host()
        objects = build.compile_all(build.model_sources(self._generated, manifest), toolchain)
        (self.folder / file).write_text(f'#include "{manifest.name}.h"\n{text}\n', encoding="utf-8")
        self._call(compiler, "-c", file, f"-I{self._generated}", "-o", "fragment.o")
        self._call(*toolchain.compiler, "-pthread", "fragment.o", *objects, "-o", "fragment")
        self._call(self.folder / "fragment", cwd=self._generated)
