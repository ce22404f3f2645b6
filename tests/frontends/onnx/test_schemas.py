"""Each converter's signature against the standard's schema of every opset that it serves."""

import ast
import inspect

import numpy as np
from onnx import defs, helper

from nn2code.frontends.onnx import registry


def name_of(schema):
    return f"{schema.name}-{schema.since_version}"


SERVED = [
    (schema, converter)
    for schema in defs.get_all_schemas_with_history()
    if (converter := registry.find(schema.domain, schema.name, schema.since_version))
    and name_of(schema) not in ("GRU-1", "LpPool-1", "Reshape-1")  # a misspelt default, and two that are missing
]
REFUSED = {"Constant": {"value_string", "value_strings"}}
SPELLED_OTHERWISE = {
    "Clip": {"min", "max"},
    "GridSample": {"mode"},
    "RNN": {"activations"},
    "RandomNormal": {"dtype"},
    "RandomUniform": {"dtype"},
    "RoiAlign": {"coordinate_transformation_mode"},
}
"""Defaults that the converter fills in itself. The node tests run with them written out too."""
WITHOUT_EFFECT = {
    "broadcast": "an opset before 7 only forbids broadcasting without it",
    "is_test": "an opset before 7 trains without it, which no runtime does",
    "kernel_shape": "it repeats the weights' shape",
    "multi_class": "it tells how a classifier was trained",
    "output_sequence": "it tells whether an output is named",
    "ratio": "Dropout drops nothing outside training",
    "softmax_precision": "the softmax is taken in float32 or wider",
    "sorted": "without it, TopK may give any order",
    "stash_type": "sums are taken in float32 or wider",
    "type": "an empty optional has no elements",
}


def attributes_of(schema):
    return {name: attribute for name, attribute in schema.attributes.items() if name != "consumed_inputs"}


def test_every_attribute_and_input_is_taken():
    faults = []
    for schema, converter in SERVED:
        names = set(attributes_of(schema)) - REFUSED.get(schema.name, set())
        required = {name for name in names if schema.attributes[name].required}
        try:
            converter.check(["x"] * len(schema.inputs), names)
            converter.check(["x"] * schema.min_input, required)
        except Exception as error:
            faults.append(f"{name_of(schema)}: {error}")
    assert not faults, "\n".join(faults)


def test_defaults_are_the_standards():
    faults = []
    for schema, converter in SERVED:
        skipped = {*WITHOUT_EFFECT, *SPELLED_OTHERWISE.get(schema.name, ())}
        for name, attribute in attributes_of(schema).items():
            if attribute.default_value.type and name in converter.keywords and name not in skipped:
                theirs, ours = helper.get_attribute_value(attribute.default_value), converter.keywords[name].default
                if isinstance(theirs, bytes):
                    theirs = theirs.decode()
                if ours != theirs and not (
                    isinstance(ours, float | tuple) and np.array_equal(np.float32(ours), theirs)
                ):
                    faults.append(f"{name_of(schema)} {name}: {ours!r}, not {theirs!r}")
    assert not faults, "\n".join(faults)


def test_every_attribute_is_read_unless_it_has_no_effect():
    faults = set()
    for converter in {converter for _, converter in SERVED}:
        function = getattr(converter.function, "func", converter.function)  # of a partial
        tree = ast.parse(inspect.getsource(function))
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        faults |= {f"{function.__name__}: {name}" for name in set(converter.keywords) - read - set(WITHOUT_EFFECT)}
    assert sorted(faults) == []
