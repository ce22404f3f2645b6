"""The page of inspect --html, in a real browser."""

import browsers
import onnx_models
import pytest
from onnx import helper

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as driver:
        yield driver


@pytest.fixture
def show(browser, run, tmp_path):
    """Opens a model's page, and gives a function that finds elements."""

    def show(path):
        run("inspect", path, "--html", "page.html")
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield show
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def is_in_view(element, find):
    box, frame = element.rect, find("main")[0].rect
    return all(
        frame[at] <= box[at] <= frame[at] + frame[size] - box[size] for at, size in (("x", "width"), ("y", "height"))
    )


def test_looking_around(show, cnn, browser):
    from selenium.webdriver import ActionChains

    find = show(cnn)
    nodes = find("#read .node")
    assert len(nodes) == 11 and all(is_in_view(node, find) for node in nodes)
    conv = next(node for node in nodes if "conv2" in node.text)
    conv.click()
    assert "9,216" in find("#details")[0].text

    before = conv.rect
    find("#zoom-in")[0].click()
    assert conv.rect["width"] == pytest.approx(1.5 * before["width"], rel=0.02)
    left = conv.rect["x"]
    ActionChains(browser).drag_and_drop_by_offset(conv, 120, 0).perform()
    assert conv.rect["x"] == pytest.approx(left + 120, abs=3)
    find("#fit")[0].click()
    assert conv.rect == pytest.approx(before, abs=3)

    find("#search")[0].send_keys("NORM")
    find("[data-view=optimised]")[0].click()
    assert not conv.is_displayed() and "conv2\nnorm" in find("#details")[0].text
    find("[data-view=arena]")[0].click()
    find("#search")[0].clear()
    find("#search")[0].send_keys("pool")
    assert "256 bytes" in find("#details")[0].text


def test_two_thousand_nodes(show, save):
    lines = [
        f"t{i + 1} = Add(t{i}, t{0 if i % 200 == 0 else i - 3})" if i % 4 == 0 else f"t{i + 1} = Sin(t{i})"
        for i in range(2000)
    ]
    find = show(save("g (float[4] t0) => (t2000) {" + "\n".join(lines) + "}"))
    assert len(find("#read [id^=read-n]")) == 2002
    find("#search")[0].send_keys("t1777")
    assert find("#found")[0].text == "1 of 3"
    (chosen,) = find(".chosen")
    assert "t1777" in chosen.text and is_in_view(chosen, find) and chosen.rect["height"] > 30
    find("#search")[0].send_keys("\n")
    assert "t1778" in find(".chosen")[0].text

    find("#search")[0].clear()
    find("#search")[0].send_keys("t1801")
    find("#read-link1801_0")[0].click()
    assert is_in_view(find("#read-n0")[0], find)


def test_names_stay_text(show, save, browser):
    names = ["</script><script>document.title='ran'</script>", '<img src=x>"&amp;', "a\\N --> <!-- b\\", "名前"]
    model = onnx_models.parse("g (float[4] x) => (y) { y = own.Magic(t4) }")
    for i, name in enumerate(names):
        model.graph.node.append(helper.make_node("Sin", [f"t{i}" if i else "x"], [f"t{i + 1}"], name))
    find = show(save(model, "<b>net.onnx"))
    assert browser.title.startswith("<b>net.onnx") and not find("img, b")
    for name, node in zip(names, find("#read .node")[1:], strict=False):
        node.click()
        assert name[-40:] in node.text and name in find("#details")[0].text
    assert "own.Magic" in find("#facts")[0].text


def test_nested_graphs_are_framed(show, save):
    find = show(
        save("""g (float[3] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (p) { p = Sin(x) }, else_branch = b () => (q) { q = Cos(x) }> }""")
    )
    find("[data-view=optimised]")[0].click()
    assert len(find("#optimised .cluster")) == 2
