"""Compiles MediaPipe's face detector to WebAssembly, and serves a page that finds the faces in a picture of yours.

It needs Emscripten and CMake. The page is left in `demo/web/build`, and any web server can serve it from there.
"""

import argparse
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from find_face import DEMO, fetch_detector

import nn2code


class IsolatingHandler(SimpleHTTPRequestHandler):
    """Browsers give threads only to a page with these two headers."""

    extensions_map = {".mjs": "text/javascript"}

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def build(folder: Path) -> Path:
    picture = {"image_input": "input", "image_format": "rgba", "fit": "letterbox", "mean": 127.5, "scale": 127.5}
    nn2code.convert(fetch_detector(), folder, name="face", machine="wasm", **picture)
    subprocess.run(["emcmake", "cmake", "-B", "build"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build", "--parallel", "2"], cwd=folder, check=True)
    return shutil.copytree(Path(__file__).with_name("faces"), folder / "build", dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    if missing := [tool for tool in ("emcmake", "cmake") if not shutil.which(tool)]:
        parser.error(f"cannot find {' or '.join(missing)}; on Debian, install emscripten and cmake")
    handler = partial(IsolatingHandler, directory=build(DEMO / "web"))
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server, suppress(KeyboardInterrupt):
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
