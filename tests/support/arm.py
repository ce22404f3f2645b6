"""Runs generated code for Arm under the emulator. A build is slow, so many models are merged into one."""

from dataclasses import replace
from pathlib import Path

import corpus
import pytest

import nn2code
from nn2code import backends
from nn2code.backends.acl import build
from nn2code.conversion import Conversion
from nn2code.mir import Error, Module
from nn2code.options import Options

TARGETS = ("acl-neon", "acl-cl")
LOOSENESS = 10
"""Of every tolerance, since ACL chooses Winograd's method by itself."""
QUANTISED = ("*int8*", "*int16*", "quant_q*", "*quantised", "report_dense_per_channel", "report_*_zero_point")
_CASES_IN_A_BUILD = 16


def require_acl(target="acl-neon"):
    try:
        build.require_emulator()
    except Error as error:
        pytest.skip(str(error))
    if target == "acl-cl" and not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        pytest.skip("there is no OpenCL device; install pocl-opencl-icd")


def read_pinned(case):
    """The case's module, with each open size fixed to that of its inputs."""
    conversion = Conversion.of(case.files, Options(input_dims=case.input_dims))
    module = conversion.read()
    first = module.signatures[0]
    ports = [port for port, x in zip(first.inputs, first.graph.inputs, strict=False) if not x.type.is_static]
    pins = {port.name: case.inputs[port.name if port.name in case.inputs else port.alias].shape for port in ports}
    return conversion.changed(input_dims=case.input_dims | pins).read() if pins else module


def batches(cases):
    return [cases[first : first + _CASES_IN_A_BUILD] for first in range(0, len(cases), _CASES_IN_A_BUILD)]


def check_cases(cases, target, folder, **options):
    """Names every case that fails. Those without state share one build, as its signatures."""
    require_acl(target)
    modules = {case: read_pinned(case) for case in cases}
    stateless = [case for case in cases if not modules[case].states]
    groups = [[case] for case in cases if case not in stateless] + [stateless] * bool(stateless)
    faults = {}
    for index, group in enumerate(groups):
        signatures = [replace(s, name=f"{case.name} {s.name}") for case in group for s in modules[case].signatures]
        (built := folder / str(index)).mkdir(parents=True)
        merged = Module(signatures, modules[group[0]].states)
        backends.generate(merged, built, backends.TargetOptions(target, "net", **options))
        model = nn2code.load(built, threads=1)
        for case in group:
            try:
                for run in case.runs:
                    got = model(run.inputs, f"{case.name} {run.signature or modules[case].signatures[0].name}")
                    _compare(case, got, run.outputs)
            except (AssertionError, Error) as fault:
                faults[case.name] = str(fault)
    assert cases and not faults, faults


def _compare(case, got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        factor = LOOSENESS if array.dtype.kind == "f" else 1
        corpus.assert_matches({name: got[name]}, {name: array}, *(case.spec[key] * factor for key in ("rtol", "atol")))
