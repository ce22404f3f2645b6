"""The example's page in Chromium. It is built as its user builds it, with CMake."""

import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import browsers
import manual
import pytest
from PIL import Image
from programs import call, need

pytestmark = [pytest.mark.slow, pytest.mark.web]
EXAMPLES = manual.ROOT / "examples"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need("emcmake", "cmake")
    folder = tmp_path_factory.mktemp("faces")
    fetch = "import find_face; find_face.fetch_photograph()"
    call(sys.executable, "-B", "-c", fetch, cwd=folder, PYTHONPATH=str(EXAMPLES))
    return folder


@pytest.fixture(scope="module")
def isolated(folder):
    command = [sys.executable, "-B", EXAMPLES / "serve_faces.py", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        yield next(line for line in server.stdout if line.startswith("Open ")).split()[1]
        server.terminate()


@pytest.fixture(scope="module")
def plain(folder, isolated):
    handler = partial(SimpleHTTPRequestHandler, directory=folder / "demo/web/build")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as driver:
        yield driver


def status(browser, start):
    from selenium.webdriver.support.wait import WebDriverWait

    line = browser.find_element("css selector", "[role=status]")
    WebDriverWait(browser, 60, 0.05).until(lambda _: line.text.startswith(start), f"no status starts with {start!r}")
    return line.text


@pytest.mark.parametrize("server", ["isolated", "plain"])
def test_it_finds_the_faces_in_a_picked_picture(server, browser, folder, request):
    face, pair = Image.open(folder / "demo/astronaut.png").crop((96, 0, 352, 256)), Image.new("RGB", (512, 256))
    for left in (0, 256):
        pair.paste(face, (left, 0))
    pair.save(folder / "pair.png")
    browser.get(request.getfixturevalue(server))
    status(browser, "Pick")
    picker = browser.find_element("css selector", "input")
    picker.send_keys(str(folder / "demo/face.tflite"))
    status(browser, "Cannot use")
    picker.send_keys(str(folder / "pair.png"))
    cores = browser.execute_script("return navigator.hardwareConcurrency")
    assert status(browser, "Faces: 2").endswith(f"Threads: {min(cores, 4) if server == 'isolated' else 1}.")
    found = re.findall(r"x=(\d+), y=(\d+)", browser.find_element("css selector", "ol").text)
    centres = [int(number) for centre in sorted(found) for number in centre]
    assert centres == pytest.approx([128, 130, 384, 130], abs=12)


def test_a_worker_gets_threads_and_the_same_results(browser, isolated):
    browser.get(isolated)
    work = f"""const {{ load }} = await import("{isolated}face.mjs"), input = new ImageData(300, 200);
        input.data.forEach((_, i) => (input.data[i] = i * i));
        const models = [await load({{ threads: 1 }}), await load({{ threads: 3 }})];
        postMessage(models.map((model) => [model.threads, [...model.run({{ input }}).classificators.data]]));"""
    start = """const url = URL.createObjectURL(new Blob([arguments[0]], { type: "text/javascript" }));
        new Worker(url, { type: "module" }).onmessage = ({ data }) => arguments[1](data);"""
    (one, alone), (three, shared) = browser.execute_async_script(start, work)
    assert (one, three) == (1, 3) and len(set(alone)) > 800
    assert shared == pytest.approx(alone, rel=1e-4, abs=1e-4)


def test_a_failed_download_names_its_cause(browser, plain):
    browser.get(plain)
    script = "import('./face.mjs').then((m) => m.load({ weights: 'gone' })).catch((e) => arguments[0](e.message))"
    assert browser.execute_async_script(script).startswith("cannot load the weights from gone: status 404")
