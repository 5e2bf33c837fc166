"""Element-wise arithmetic on two operands, which broadcast as in NumPy."""

import operator

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import Combine, maximum, minimum, ordered, unordered, widen
from dflow.device.operators._values import Value


def _wrapping(combine: Combine) -> Combine:
    return lambda a, b: combine(widen(a), widen(b))


def _choosing(combine: Combine) -> Combine:
    return lambda a, b: unordered(combine(ordered(a), ordered(b)), a.dtype)


def _divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return widen(a) / widen(b)
    # The processor traps on x / 0 and on the lowest integer / -1, so neither may reach it.
    if a.dtype == np.uint64:
        zero = widen(b).test("Equal", 0).cast(np.uint64)
        return a / (b + zero) * (zero.like(1) - zero)
    a, b = widen(a), widen(b)
    trapping = b.test("Equal", 0).apply("Or", b.test("Equal", -1))
    return trapping.select(a * b, a / trapping.select(b.like(1), b))


def _power(base: Value, exponent: Value) -> Value:
    if base.is_float:
        return widen(base).apply("Pow", widen(exponent))
    # Square and multiply, since Pow goes through float64 and rounds past 2**53. From 64 up only
    # the bases 0, 1 and -1 do not overflow, and for those the exponent's parity decides.
    signed = exponent.dtype.kind == "i"
    base, exponent = widen(base), widen(exponent)
    negative = exponent < 0
    large = negative.apply("Or", exponent > 63)
    bits = large.select(exponent.apply("BitwiseAnd", 1) + 62, exponent)
    power, square = base.like(1), base
    for bit in range(6):
        power = power * (bits.apply("BitwiseAnd", 1 << bit) > 0).select(square, 1)
        square = square * square
    if not signed:
        return power
    fraction = negative.apply("And", (base > 1).apply("Or", base < -1))
    return fraction.select(power.like(0), power)


class Binary(Family):
    def _binary(self, name: str, combine: Combine, a: Operand, b: Operand, label: str) -> Operand:
        call = OperatorCall(self, name, label, a=a, b=b)
        return call.result(combine(a._value, b._value), call.broadcast(a.shape, b.shape))

    def add(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a + b`. Integers wrap."""
        return self._binary("add", _wrapping(operator.add), a, b, label)

    def sub(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a - b`. Integers wrap."""
        return self._binary("sub", _wrapping(operator.sub), a, b, label)

    def mul(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a * b`. Integers wrap."""
        return self._binary("mul", _wrapping(operator.mul), a, b, label)

    def div(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a / b`. Integer division truncates, and gives 0 where `b` is 0."""
        return self._binary("div", _divide, a, b, label)

    def max(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """The greater of `a` and `b`."""
        return self._binary("max", _choosing(maximum), a, b, label)

    def min(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """The lesser of `a` and `b`."""
        return self._binary("min", _choosing(minimum), a, b, label)

    def pow(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a ** b`. An integer result is truncated, and unspecified if it overflows."""
        return self._binary("pow", _power, a, b, label)
