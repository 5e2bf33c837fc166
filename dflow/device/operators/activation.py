"""Activation functions. Those that subtract nearly equal numbers are computed in float64."""

import math

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import (
    maximum,
    minimum,
    ordered,
    saturate,
    sigmoid,
    unordered,
    widen,
)
from dflow.device.operators._values import constant


class Activation(Family):
    def _activation(self, name: str, op: str, input: Operand, label: str) -> Operand:
        return OperatorCall(self, name, label, input=input).result(widen(input._value).apply(op))

    def relu(self, input: Operand, *, label: str = "") -> Operand:
        """`max(input, 0)`."""
        call = OperatorCall(self, "relu", label, input=input)
        x = widen(input._value)
        return call.result(x.apply("Relu") if x.is_float else maximum(x, 0))

    def sigmoid(self, input: Operand, *, label: str = "") -> Operand:
        """`1 / (1 + exp(-input))`."""
        return OperatorCall(self, "sigmoid", label, input=input).result(
            sigmoid(widen(input._value))
        )

    def tanh(self, input: Operand, *, label: str = "") -> Operand:
        """The hyperbolic tangent."""
        return self._activation("tanh", "Tanh", input, label)

    def softplus(self, input: Operand, *, label: str = "") -> Operand:
        """`log(1 + exp(input))`."""
        return self._activation("softplus", "Softplus", input, label)

    def softsign(self, input: Operand, *, label: str = "") -> Operand:
        """`input / (1 + abs(input))`."""
        call = OperatorCall(self, "softsign", label, input=input)
        x = widen(input._value)
        return call.result(x / (x.apply("Abs") + 1))

    def gelu(self, input: Operand, *, label: str = "") -> Operand:
        """`input * (1 + erf(input / sqrt(2))) / 2`."""
        return self._activation("gelu", "Gelu", input, label)

    def hard_swish(self, input: Operand, *, label: str = "") -> Operand:
        """`input * clamp(input + 3, 0, 6) / 6`."""
        call = OperatorCall(self, "hard_swish", label, input=input)
        x = widen(input._value)
        return call.result(x * ((x + 3).apply("Clip", 0, 6) / 6))

    def softmax(self, input: Operand, axis: int, *, label: str = "") -> Operand:
        """Exponentials, scaled so that they add up to 1 along `axis`."""
        call = OperatorCall(self, "softmax", label, input=input)
        axis = call.axis(axis, len(input.shape))
        return call.result(widen(input._value).apply("Softmax", axis=axis))

    def prelu(self, input: Operand, slope: Operand, *, label: str = "") -> Operand:
        """`input * slope` where `input` is negative, else `input`. Both broadcast."""
        call = OperatorCall(self, "prelu", label, input=input, slope=slope)
        shape = call.broadcast(input.shape, slope.shape)
        x, factor = widen(input._value), widen(slope._value)
        if x.is_float and shape == input.shape:
            return call.result(x.apply("PRelu", factor))
        return call.result((x < 0).select(x * factor, x), shape)

    def elu(self, input: Operand, *, alpha: float = 1.0, label: str = "") -> Operand:
        """`alpha * (exp(input) - 1)` where `input` is negative, else `input`."""
        call = OperatorCall(self, "elu", label, input=input)
        x = input._value.cast(np.float64)
        # exp(x) - 1 = 2t / (1 - t) with t = tanh(x / 2), which stays accurate near zero.
        t = (x * 0.5).apply("Tanh")
        return call.result((x < 0).select(t / (t - 1) * (-2 * call.finite("alpha", alpha)), x))

    def leaky_relu(self, input: Operand, *, alpha: float = 0.01, label: str = "") -> Operand:
        """`alpha * input` where `input` is negative, else `input`."""
        call = OperatorCall(self, "leaky_relu", label, input=input)
        alpha = call.finite("alpha", alpha)
        return call.result(widen(input._value).apply("LeakyRelu", alpha=alpha))

    def hard_sigmoid(
        self, input: Operand, *, alpha: float = 0.2, beta: float = 0.5, label: str = ""
    ) -> Operand:
        """`clamp(alpha * input + beta, 0, 1)`."""
        call = OperatorCall(self, "hard_sigmoid", label, input=input)
        x = input._value.cast(np.float64)
        line = x * call.finite("alpha", alpha) + call.finite("beta", beta)
        return call.result(line.cast(np.float32).apply("Clip", 0, 1))

    def linear(
        self, input: Operand, *, alpha: float = 1.0, beta: float = 0.0, label: str = ""
    ) -> Operand:
        """`alpha * input + beta`."""
        call = OperatorCall(self, "linear", label, input=input)
        x = input._value.cast(np.float64)
        return call.result(x * call.finite("alpha", alpha) + call.finite("beta", beta))

    def clamp(
        self,
        input: Operand,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
        label: str = "",
    ) -> Operand:
        """Limit to a range. The bounds are cast to the input's type; a float NaN is no bound."""
        call = OperatorCall(self, "clamp", label, input=input)
        dtype = input._value.dtype
        low = saturate(
            -math.inf if min_value is None else call.number("min_value", min_value), dtype
        )
        high = saturate(
            math.inf if max_value is None else call.number("max_value", max_value), dtype
        )
        if low > high:
            call.fail(f"min_value {low} is greater than max_value {high}")
        x = ordered(input._value)
        least = ordered(constant(-math.inf if math.isnan(low) else low, dtype))
        most = ordered(constant(math.inf if math.isnan(high) else high, dtype))
        if x.is_float:
            return call.result(x.apply("Clip", least, most))
        return call.result(unordered(minimum(maximum(x, least), most), dtype))
