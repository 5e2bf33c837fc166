"""Matrix products."""

import math

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import widen


def _check_inner(call: OperatorCall, columns: int, rows: int) -> None:
    if columns != rows:
        call.fail(f"a has {columns} columns but b has {rows} rows")


class Matrix(Family):
    def matmul(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """The product over the last two axes. The axes before them broadcast."""
        call = OperatorCall(self, "matmul", label, a=a, b=b)
        _check_inner(call, a.shape[-1], b.shape[-2])
        shape = (*call.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        product = widen(a._value).apply("MatMul", widen(b._value))
        return call.result(product, shape, operations=2 * math.prod(shape) * a.shape[-1])

    def gemm(
        self,
        a: Operand,
        b: Operand,
        *,
        c: Operand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> Operand:
        """`alpha * a @ b + beta * c`, where `c` broadcasts to the product."""
        call = OperatorCall(self, "gemm", label, {"c": c}, a=a, b=b)
        rows, inner = a.shape[::-1] if call.flag("a_transpose", a_transpose) else a.shape
        depth, columns = b.shape[::-1] if call.flag("b_transpose", b_transpose) else b.shape
        _check_inner(call, inner, depth)
        if c is not None:
            call.expect_broadcast("c", c.shape, (rows, columns))
        product = widen(a._value).apply(
            "Gemm",
            *(widen(operand._value) for operand in call.operands[1:]),
            alpha=call.finite("alpha", alpha),
            beta=call.finite("beta", beta),
            transA=int(a_transpose),
            transB=int(b_transpose),
        )
        return call.result(product, (rows, columns), operations=2 * rows * columns * inner)
