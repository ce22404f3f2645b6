"""Runs an exported model in the framework that it came from."""

from collections.abc import Sequence

import onnx

from nn2code.arrays import Arrays
from nn2code.conversion import Conversion
from nn2code.frontends.onnx.ports import declared_type
from nn2code.peers import fixed_input


def run(conversion: Conversion, inputs: Arrays, signature: str, tensors: Sequence[str]) -> Arrays:
    export, feeds = conversion.source.export, dict(inputs)
    assert export and export.run
    for x in onnx.load_model(export.path, load_external_data=False).graph.input:
        if x.name in conversion.options.input_values:
            feeds[x.name] = fixed_input(conversion, x.name, *declared_type(x.type))
    return {name: y for name, y in export.run(feeds).items() if name in tensors}
