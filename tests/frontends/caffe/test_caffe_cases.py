"""Whole models against what the real frameworks gave."""

from pathlib import Path

import corpus
import pytest

from nn2code import frontends
from nn2code.frontends.options import ReadOptions
from nn2code.mir.interpreter import Interpreter

RECORDED = [corpus.Case(folder) for folder in sorted(Path(__file__).parents[1].glob("caffe*/recorded/*"))]
# These need sizes at conversion: for a pyramid's windows, and for the number of groups.
NEEDS_FIXED_SIZES = ["spp", "fork_depthwise"]


def check(case, input_dims):
    model = Interpreter(frontends.read(case.files, ReadOptions(input_dims)))
    for run in case.runs:
        case.check(model(run.inputs), run.outputs)


def all_open(case):
    """Every size open, but for the widths of tables, which tell what kind of rows they hold."""
    return {name: [None, x.shape[1]] if x.ndim == 2 else [None] * x.ndim for name, x in case.inputs.items()}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case.name)
def test_recorded(case):
    check(case, case.input_dims)


@corpus.parametrize("caffe")
def test_caffe_corpus(case):
    check(case, case.input_dims)


@corpus.parametrize("caffe2", exclude=["*int8*"])
def test_caffe2_corpus(case):
    check(case, case.input_dims)


@corpus.parametrize("caffe", exclude=NEEDS_FIXED_SIZES, slow=["net_*", "real_*"])
def test_caffe_corpus_with_open_sizes(case):
    check(case, all_open(case))


@corpus.parametrize("caffe2", exclude=["*int8*"], slow=["net_*", "real_*"])
def test_caffe2_corpus_with_open_sizes(case):
    check(case, all_open(case))


def test_a_global_maximum_of_open_size_skips_nan():
    (case,) = (case for case in RECORDED if case.name == "odd_pooling")
    check(case, all_open(case))


@pytest.mark.parametrize("case", [case for case in RECORDED if case.name != "stateful"], ids=lambda case: case.name)
def test_recorded_with_an_open_batch(case):
    check(case, {name: (None, *x.shape[1:]) for name, x in case.inputs.items()})
