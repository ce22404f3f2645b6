"""The tuning file, and the graphs that runs are replayed as."""

import ctypes
import random

import corpus
import decoders
import gpu
import nets
import numpy as np
import pytest
import tuning_files
from onnx_models import theirs

import nn2code

pytestmark = [gpu.needed, pytest.mark.slow]


@pytest.fixture(scope="module")
def net():
    net = nets.Net()
    x = net("Relu", net("Conv", net.input(2, 16, 12, 12), net.filter(32, 16, 3, 3), net.random(32)))
    return net.output(net("MatMul", net("Conv", x, net.filter(8, 32, 3, 3)), net.filter(24, 8).T))


def result(folder, net):
    got = nn2code.load(folder)(net.inputs)
    corpus.assert_matches(got, theirs(net.model, net.inputs), 1e-2, 2e-2)
    return next(iter(got.values()))


@pytest.fixture
def tuned(net, tmp_path):
    folder = nets.convert(net.model, tmp_path, "cuda", fp16=True)
    return folder, folder / "net.tuning", result(folder, net)


def test_later_instances_time_nothing_and_give_the_same_bits(net, tuned):
    folder, file, first = tuned
    assert len(tuning_files.read(file)) == 3
    written = file.stat().st_ino
    for _ in range(2):
        np.testing.assert_array_equal(result(folder, net), first)
    assert file.stat().st_ino == written  # any new choice replaces it


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "recipes", "other machine"])
def test_a_damaged_or_stale_file_is_ignored(damage, net, tuned):
    folder, file, _ = tuned
    recipes, data = tuning_files.read(file), bytearray(file.read_bytes())
    if damage == "recipes":
        tuning_files.write(file, dict(zip(recipes, [b"t99", b"df{}", b"ba" + bytes(7)], strict=True)))
    elif damage == "other machine":
        tuning_files.write(file, {b"Other " + key: b"t0" for key in recipes})
    else:
        data[random.Random(0).randrange(len(data))] ^= 1
        file.write_bytes(data[: {"empty": 0, "cut": len(data) // 2, "flipped": len(data)}[damage]])
    written = file.read_bytes()
    result(folder, net)
    assert file.read_bytes() != written and set(recipes) <= set(tuning_files.read(file))
    assert len(tuning_files.read(file)) == (6 if damage == "other machine" else 3)


def test_a_program_names_another_file_or_none(net, tmp_path):
    folder = nets.convert(net.model, tmp_path, "cuda", fp16=True)
    for path in (None, bytes(tmp_path / "missing" / "kept"), bytes(tmp_path / "kept")):
        model = nn2code.load(folder)
        assert gpu.library_of(folder).net_use_tuning(model._handle, ctypes.c_char_p(path)) == 0
        corpus.assert_matches(model(net.inputs), theirs(net.model, net.inputs), 1e-2, 2e-2)
    assert len(tuning_files.read(tmp_path / "kept")) == 3 and not (folder / "net.tuning").exists()


def test_converting_again_keeps_the_file(net, tuned, tmp_path):
    _, file, _ = tuned
    before = file.read_bytes()
    nets.convert(net.model, tmp_path, "cuda", fp16=True)
    assert file.read_bytes() == before


@pytest.mark.skipif(not gpu.IS_EMULATED, reason="only the emulated GPU counts graphs")
@pytest.mark.parametrize("form", ["spelled", "fused"])
def test_a_decoder_replays_its_graphs_whatever_the_length(form, tmp_path):
    folder = nets.convert(decoders.decoder(form), tmp_path, "cuda", decoder=True, fp16=True, context=140)
    model, ids = nn2code.load(folder), decoders.tokens(1, 140)
    made, played = (ctypes.c_int.in_dll(gpu.library_of(folder), f"emulated_graphs_{x}") for x in ("made", "played"))
    for part in np.split(ids[:, :8], [4, 5, 6, 7], 1):
        model({"input_ids": part})
    before = made.value, played.value
    for place in range(8, 140):
        model({"input_ids": ids[:, place : place + 1]})
    assert (made.value - before[0], played.value - before[1]) == (0, 132)
    assert "gpu::download" not in (folder / "net.cpp").read_text()
