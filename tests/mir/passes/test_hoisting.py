"""Products leave a loop only where the trips go through a sequence, and the numbers stay ONNX Runtime's."""

import corpus
import numpy as np
import pytest
from nets import Net
from onnx_models import parse, read, theirs

from nn2code.mir import ops, passes
from nn2code.mir.interpreter import Interpreter
from nn2code.mir.passes import hoisting
from nn2code.mir.verifier import verify

APART = "a = MatMul(row, w)  b = MatMul(h, u)  sum = Add(a, b)"
JOINED = "both = Concat <axis = 1> (row, h)  wu = Concat <axis = 0> (w, u)  sum = MatMul(both, wu)"
BY_DATA = "flat = ReduceSum <keepdims = 0> (h)  odd = Greater(flat, zero)  at = Cast <to = 7> (odd)"


@pytest.mark.parametrize("product", [APART, JOINED])
@pytest.mark.parametrize(
    ("index", "is_hoisted"),
    [("at = Identity(trip)", True), ("at = Identity(count)", True), ("at = Sub(last, trip)", True), (BY_DATA, False)],
)
def test_the_input_s_product_leaves_the_loop(product, index, is_hoisted):
    random = Net().random
    text = f"""g (float[T, 2, 5] x, float[2, 3] start, int64 trips, bool go) => (y, n, ys)
        <int64 none = {{0}}, int64 one = {{1}}, float zero = {{0}}> {{
        last = Sub(trips, one)
        y, n, ys = Loop (trips, go, start, none) <
            body = step (int64 trip, bool on, float[2, 3] h, int64 count) => (again, next, more, kept) {{
                {index}  row = Gather(x, at)  {product}  next = Tanh(sum)
                again = Identity(on)  more = Add(count, one)  kept = Neg(next)
            }}>
    }}"""
    model = parse(text, w=random(5, 3), u=random(3, 3))
    module = hoisting.run(passes.optimise(read(model)))
    verify(module, "hoisting")
    assert any(isinstance(node.op, ops.MatMul) for node in module.signatures[0].graph.nodes) == is_hoisted
    for trips in (1, 6):
        inputs = {"x": random(6, 2, 5), "start": random(2, 3), "trips": np.array(trips), "go": np.array(True)}
        corpus.assert_matches(Interpreter(module)(inputs), theirs(model, inputs), 1e-5, 1e-6)
