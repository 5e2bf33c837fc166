"""Comparisons and truth values, which are uint8: any non-zero is true, and results are 0 or 1."""

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import ordered, widen


class Logical(Family):
    def _compare(self, name: str, op: str, a: Operand, b: Operand, label: str) -> Operand:
        call = OperatorCall(self, name, label, a=a, b=b)
        truth = ordered(a._value).test(op, ordered(b._value))
        if name == "not_equal":
            truth = truth.apply("Not")
        return call.result(truth, call.broadcast(a.shape, b.shape), "uint8")

    def _connect(self, name: str, op: str, a: Operand, b: Operand, label: str) -> Operand:
        call = OperatorCall(self, name, label, a=a, b=b)
        truth = a._value.cast(bool).apply(op, b._value.cast(bool))
        return call.result(truth, call.broadcast(a.shape, b.shape))

    def equal(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a == b`."""
        return self._compare("equal", "Equal", a, b, label)

    def not_equal(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a != b`."""
        return self._compare("not_equal", "Equal", a, b, label)

    def greater(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a > b`."""
        return self._compare("greater", "Greater", a, b, label)

    def greater_or_equal(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a >= b`."""
        return self._compare("greater_or_equal", "GreaterOrEqual", a, b, label)

    def lesser(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a < b`."""
        return self._compare("lesser", "Less", a, b, label)

    def lesser_or_equal(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """`a <= b`."""
        return self._compare("lesser_or_equal", "LessOrEqual", a, b, label)

    def logical_and(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """1 where both are non-zero."""
        return self._connect("logical_and", "And", a, b, label)

    def logical_or(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """1 where either is non-zero."""
        return self._connect("logical_or", "Or", a, b, label)

    def logical_xor(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """1 where exactly one is non-zero."""
        return self._connect("logical_xor", "Xor", a, b, label)

    def logical_not(self, a: Operand, *, label: str = "") -> Operand:
        """1 where `a` is zero."""
        return OperatorCall(self, "logical_not", label, a=a).result(
            a._value.cast(bool).apply("Not")
        )

    def is_nan(self, a: Operand, *, label: str = "") -> Operand:
        """1 where `a` is NaN."""
        call = OperatorCall(self, "is_nan", label, a=a)
        return call.result(widen(a._value).test("IsNaN"), dtype="uint8")

    def is_infinite(self, a: Operand, *, label: str = "") -> Operand:
        """1 where `a` is infinite, of either sign."""
        call = OperatorCall(self, "is_infinite", label, a=a)
        return call.result(widen(a._value).test("IsInf"), dtype="uint8")

    def where(
        self, condition: Operand, true_value: Operand, false_value: Operand, *, label: str = ""
    ) -> Operand:
        """`true_value` where `condition` is non-zero, else `false_value`. All three broadcast."""
        call = OperatorCall(
            self,
            "where",
            label,
            condition=condition,
            true_value=true_value,
            false_value=false_value,
        )
        shape = call.broadcast(condition.shape, true_value.shape, false_value.shape)
        truth = condition._value.cast(bool)
        chosen = truth.select(widen(true_value._value), widen(false_value._value))
        return call.result(chosen, shape, true_value.dtype)
