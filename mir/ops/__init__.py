"""The ops of MIR."""

from nn2code.mir.ops.attention import Attention
from nn2code.mir.ops.blocks import BlockMatMul, BlockRows, MatrixColumns
from nn2code.mir.ops.control import If, Loop
from nn2code.mir.ops.detection import NonMaxSuppression, NonZero, RoiAlign, RoiPool, Unique
from nn2code.mir.ops.elementwise import Bitcast, Cast, Elementwise
from nn2code.mir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from nn2code.mir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nn2code.mir.ops.quantised import (
    Dequantize,
    IntegerConv,
    IntegerMatMul,
    Lookup,
    QuantisedAdd,
    QuantisedAveragePool,
    QuantisedL2Normalize,
    QuantisedMean,
    QuantisedMultiply,
    QuantisedResize,
    QuantisedSoftmax,
    QuantisedSoftmax16,
    Quantize,
    Requantize,
)
from nn2code.mir.ops.reductions import ArgReduce, Cumulate, Determinant, MatMul, Normalize, Reduce, Softmax, TopK
from nn2code.mir.ops.signal import Fourier
from nn2code.mir.ops.sizes import Check, Iota, ReadSizes, Sizes
from nn2code.mir.ops.windows import Conv, ConvTranspose, LocalResponseNorm, OverlapAdd, PoolIndices, PoolOp, Resize
