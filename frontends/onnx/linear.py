"""Matrix products and determinants."""

from nn2code.frontends.onnx.registry import converts
from nn2code.mir import Builder, Value, ops, require
from nn2code.mir.layers.einsum import einsum
from nn2code.mir.types import FLOAT64, is_float


@converts("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


def scaled(b: Builder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    exact = is_float(x.dtype) or float(factor).is_integer()
    return b.apply("mul", x, factor) if exact else b.cast(b.apply("mul", b.cast(x, FLOAT64), factor), x.dtype)


@converts("Gemm")
def gemm_1(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    """ONNX Runtime takes a vector for a matrix of one row."""
    return gemm(b, b.with_rank(x, max(x.rank, 2)), weights, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)


@converts("Gemm", since=29)
def gemm(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(weights.rank == 2, f"its second input must be a matrix, not {weights.type}")
    x = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    y = scaled(b, b.matmul(x, b.transpose(weights, (1, 0)) if transB else weights), alpha)
    return b.apply("add", y, scaled(b, bias, beta)) if bias and beta else y


@converts("Einsum")
def einstein_sum(b: Builder, first: Value, *rest: Value, equation: str) -> Value:
    return einsum(b, equation, first, *rest)


@converts("Det")
def determinant(b: Builder, x: Value) -> Value:
    return b.add(ops.Determinant(), x)
