"""Transposed convolutions with one filter for each channel."""

import numpy as np

from nn2code.backends.cpp.emitters.layers import epilogue_text, pitched_inputs, residual_input
from nn2code.backends.cpp.emitters.windows import window_text
from nn2code.backends.cpp.lowering import has_depthwise_transpose
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.tuning.sizes import PANEL
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.layers import Layer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import ops
from nn2code.mir.types import FLOAT32


def _fits(step: Step) -> bool:
    assert isinstance(step.plan, Layer)
    op = step.plan.node.op
    return isinstance(op, ops.ConvTranspose) and has_depthwise_transpose(op, *step.plan.node.inputs)


@emits(Layer, when=_fits, pitched=pitched_inputs, overwrites=residual_input)
def depthwise_transpose(out: Writer, plan: Layer, step: Step) -> None:
    op, (x, weights), (y,) = plan.node.op, plan.node.inputs, step.outputs
    assert isinstance(op, ops.ConvTranspose) and weights.data is not None
    taps = np.pad(np.moveaxis(weights.data, 0, -1).astype(FLOAT32).reshape(-1), (0, PANEL))
    out.workspace(shared=y.shape[-2] * 12)
    settings = out.array(taps, "weights"), window_text(out, op, weights.shape[1:-1]), epilogue_text(out, plan.epilogue)
    out.call("depthwise_transpose", "depthwise_transpose", x, *settings, y)
