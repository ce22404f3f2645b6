"""`--decoder` on models that are built here, against ONNX Runtime."""

import json

import decoders
import gpu
import nets
import numpy as np
import onnx
import onnx_models
import pytest
from typer.testing import CliRunner

import nn2code
from nn2code import cli

each_target = pytest.mark.parametrize("target", ["numpy", "cpp", pytest.param("cuda", marks=gpu.needed)])


def feed(model, ids, cuts):
    """The logits after each piece."""
    return np.concatenate([model({"input_ids": part})["logits"] for part in np.split(ids, cuts, 1)], 1)


def check(model, source, ids, cuts, tolerance=1e-4):
    want = decoders.all_logits(source, ids)[:, np.array([*cuts, ids.shape[1]]) - 1]
    np.testing.assert_allclose(feed(model, ids, cuts), want, tolerance, tolerance * np.abs(want).max())


@each_target
@pytest.mark.parametrize("form", ["spelled", "fused"])
def test_prompts_of_any_length_and_tokens_after_them(form, target, tmp_path):
    source = decoders.decoder(form)
    model = nets.load(source, tmp_path, target, decoder=True)
    (signature,) = model.manifest.signatures
    assert [(x.name, x.shape) for x in signature.inputs + signature.outputs] == [
        ("input_ids", [None, None]),
        ("logits", [None, 1, decoders.VOCABULARY]),
    ]
    check(model, source, decoders.tokens(1, 560), [1, 2, 9, 420, *range(421, 430), 500])
    model.reset()
    check(model, source, decoders.tokens(3, 230), [200, 201, 203])


@pytest.mark.parametrize(("form", "weights", "allowed"), [("spelled", "int8", 0.03), ("fused", "int4", 0.3)])
def test_float_weights_are_rounded_to_blocks(form, weights, allowed, tmp_path):
    source, ids = decoders.decoder(form), decoders.tokens(1, 12)
    model = nets.load(source, tmp_path, "numpy", decoder=True, weights=weights)
    got, want = feed(model, ids, [9, 10, 11]), decoders.all_logits(source, ids)[:, 8:]
    assert allowed / 10 < np.linalg.norm(got - want) / np.linalg.norm(want) < allowed


def test_half_precision_halves_the_cache(tmp_path):
    source = decoders.decoder()
    folder = nets.convert(source, tmp_path, decoder=True, fp16=True)
    assert "cx.constant(nn::float16, {0, 1, 2, 16}" in (folder / "net.cpp").read_text()
    model = nn2code.load(folder)
    assert not any("Cast" in step.kind and "Concat" in step.kind for step in model.manifest.steps)
    check(model, source, decoders.tokens(2, 300), [70, 71, 290, 291], 1e-2)


@each_target
@pytest.mark.parametrize("place", [0, 400])
def test_a_failed_run_leaves_the_cache_as_it_was(place, target, tmp_path):
    source, ids = decoders.decoder(), decoders.tokens(1, 40)
    model, want = nets.load(source, tmp_path, target, decoder=True), decoders.all_logits(source, ids)
    bad = decoders.tokens(1, 410)
    bad[0, place] = decoders.VOCABULARY
    failures = [(bad, "out of"), (ids[:, :0], "at least one token")]
    for first in (0, 20):
        for given, complaint in failures + [(np.tile(ids, (2, 1)), "batch has changed")] * bool(first):
            with pytest.raises(nn2code.Error, match=complaint):
                model({"input_ids": given})
        got = model({"input_ids": ids[:, first : first + 20]})["logits"]
        np.testing.assert_allclose(got[:, 0], want[:, first + 19], 1e-4, 1e-4)


@each_target
def test_a_run_past_the_context_fails_and_changes_nothing(target, tmp_path):
    source, ids = decoders.decoder("fused"), decoders.tokens(1, 250)
    model = nets.load(source, tmp_path, target, decoder=True, context=250)
    model({"input_ids": ids[:, :10]})
    with pytest.raises(nn2code.Error, match="context of 250 tokens is full"):
        model({"input_ids": ids[:, 9:]})
    got = model({"input_ids": ids[:, 10:]})["logits"]
    np.testing.assert_allclose(got[:, 0], decoders.all_logits(source, ids)[:, -1], 1e-4, 1e-4)
    with pytest.raises(nn2code.Error, match="context of 250 tokens is full"):
        model({"input_ids": ids[:, :1]})


def _anonymous(form):
    source = decoders.decoder(form)
    names = {x.name: f"a{i}" for i, x in enumerate(source.graph.input) if "past" in x.name}
    return source, decoders.renamed(
        source, names | {y.name: f"b{i + 1}" for i, y in enumerate(source.graph.output) if i}
    )


def test_a_cache_is_told_from_the_graph_or_named(tmp_path):
    source, anonymous = _anonymous("spelled")
    check(nets.load(anonymous, tmp_path, "numpy", decoder=True), source, decoders.tokens(1, 9), [4])
    source, anonymous = _anonymous("fused")
    with pytest.raises(
        nn2code.Error, match=r"(?s)cannot tell which outputs.*--state 'present.\*=past_key_values.\*'.*'a2'"
    ):
        nets.convert(anonymous, tmp_path, "numpy", decoder=True)
    check(
        nets.load(anonymous, tmp_path, "numpy", decoder=True, states={"b*": "a*"}), source, decoders.tokens(1, 9), [4]
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"context": 8}, "needs --decoder"),
        ({"decoder": True, "context": 0}, "from 1 to"),
        ({"decoder": True, "target": "c"}, "needs open sizes"),
        ({"decoder": True, "input_dims": {"length": 4}}, "one token or any number"),
        ({"decoder": True, "states": {"logits": "nothing"}}, "pairs no output"),
        ({"states": {"present.*.*": "past_key_values.*"}}, r"one \* on each side"),
        ({"states": {"future.*": "past_key_values.*"}}, "no output matches 'future"),
        ({"input_dims": {"batch": 1}}, "no input or axis.*'batch_size'"),
        ({"input_dims": {"batch_size": (1, 2)}}, "2 sizes, not one"),
    ],
)
def test_refusals(options, complaint, tmp_path):
    with pytest.raises(nn2code.Error, match=complaint):
        nets.convert(decoders.decoder(), tmp_path, **options)


def test_a_model_for_one_token_takes_any_number(tmp_path):
    source = decoders.decoder()
    model = nets.load(source, tmp_path, decoder=True, input_dims={"length": 1, "batch_size": 2})
    assert model.manifest.signatures[0].inputs[0].shape == [2, None]
    check(model, source, decoders.tokens(2, 12), [5, 6])


@each_target
def test_wildcards_keep_a_cache_as_plain_state(target, tmp_path):
    source, ids = decoders.decoder(), decoders.tokens(1, 12)
    options = {"states": {"present.*": "past_key_values.*"}, "outputs": ["logits"], "input_dims": {"batch_size": 1}}
    folder = nets.convert(source, tmp_path, target, **options)
    model, want = nn2code.load(folder), decoders.all_logits(source, ids)
    for first, end in ((0, 7), (7, 8), (8, 12)):
        feeds = {"input_ids": ids[:, first:end], "attention_mask": np.ones((1, end), np.int64)}
        (got,) = model({**feeds, "position_ids": np.arange(first, end)[None]}).values()
        np.testing.assert_allclose(got, want[:, first:end], 1e-4, 1e-4)
    assert target == "numpy" or (folder / "net.cpp").read_text().count("cx.extend(") >= 4


@each_target
@pytest.mark.parametrize("narrow", [{}, {"fp16": True}, {"bf16": True}], ids=str)
def test_a_tied_embedding_is_stored_once(narrow, target, tmp_path):
    table, ids = onnx_models.floats(500, 40), np.array([[0, -1, 17]])
    text = "g (int64[1, 3] ids) => (y) { x = Gather(table, ids)  y = MatMul(x, head) }"
    source = onnx_models.parse(text, table=table, head=table.T.copy())
    folder = nets.convert(source, tmp_path, target, **narrow)
    assert (folder / "net.weights").stat().st_size < table.nbytes * (0.55 if narrow else 1.1)
    want = onnx_models.theirs(source, {"ids": ids})["y"]
    np.testing.assert_allclose(nn2code.load(folder)({"ids": ids})["y"], want, atol=0.4 if narrow else 1e-4)


def command(*words):
    done = CliRunner().invoke(cli.app, list(map(str, words)))
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("form", ["spelled", "fused"])
def test_verify_compares_with_onnx_runtime(form, tmp_path):
    onnx.save(decoders.decoder(form, rounded=form == "fused"), tmp_path / "m.onnx")
    report = command("verify", tmp_path / "m.onnx", "--decoder")
    assert "ONNX Runtime" in report and "unconfirmed" not in report
    assert ("by 8-bit rounding" in report) == (form == "fused")


def test_bench_counts_tokens_and_totals_kinds(tmp_path):
    folder = nets.convert(decoders.decoder("fused"), tmp_path, decoder=True, context=250)
    report = json.loads(command("bench", folder, "--seconds", 0, "--prompt", 240, "--json"))
    assert report["inputs"] == {"input_ids": [1, 240]} and min(report["tokens_per_second"].values()) > 0
    printed = command("bench", folder, "--seconds", 0, "--profile")
    assert printed.split()[:2] == ["Kind", "Layers"] and "Tokens a second" in printed
