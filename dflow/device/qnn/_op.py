"""What the translation of one op is given."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.qnn._data import is_fixed_point
from dflow.device.qnn.op_wrappers import OpWrapper
from dflow.device.qnn.quant_info import pairs_of
from dflow.device.qnn.tensor_wrappers import TensorWrapper

_Item = TypeVar("_Item")


class Op:
    """An op's operands and parameters. A parameter without a default is required.

    Whatever is wrong raises TypeError; the compiler adds the op's name.
    """

    def __init__(self, wrapper: OpWrapper, operands: list[Operand | None]) -> None:
        self._wrapper = wrapper
        self._operands = operands
        self._params = dict(wrapper._params)
        self.unread = set(self._params)
        self.output_shapes = [tensor._dims for tensor in wrapper._outputs]
        if len(self._params) < len(wrapper._params):
            raise TypeError(f"a parameter occurs twice among {[n for n, _ in wrapper._params]}")

    def inputs(self, count: int | None = None) -> list[Operand]:
        """Exactly `count` inputs, or one or more."""
        return self.optional_inputs(count or max(1, len(self._operands)), 0)[0]

    def optional_inputs(
        self, required: int, optional: int
    ) -> tuple[list[Operand], list[Operand | None]]:
        given, most = self._operands, required + optional
        if not required <= len(given) <= most:
            expected = f"{required} to {most}" if optional else required
            raise TypeError(f"the number of inputs is {len(given)}, expected {expected}")
        first = [operand for operand in given[:required] if operand]
        if len(first) < required:
            raise TypeError(f"input {given.index(None)} is required, but is a NULL tensor")
        return first, given[required:] + [None] * (most - len(given))

    def input(self) -> Operand:
        return self.inputs(1)[0]

    def _value(self, name: str, default: Any) -> Any:
        self.unread.discard(name)
        param = self._params.get(name)
        if param is None:
            value = default
        else:
            value = param._values() if isinstance(param, TensorWrapper) else param._number
        if value is None:
            raise TypeError(f"the parameter {name!r} is missing, or has no data")
        return np.asarray(value)

    def number(self, name: str, default: float | None = None) -> float:
        value = self._value(name, default)
        if value.size != 1:
            raise TypeError(f"the parameter {name!r} must be a scalar")
        number: float = value.item()
        return number

    def real(self, name: str, default: float) -> float:
        """As `number`, but a fixed-point scalar is a level of the first input's encoding."""
        number, param = self.number(name, default), self._params.get(name)
        if param is None or isinstance(param, TensorWrapper) or not is_fixed_point(param.dataType):
            return number
        pairs, _ = pairs_of(self._wrapper._inputs[0]._encoding)
        if len(pairs) != 1:
            raise TypeError(f"a fixed-point {name!r} needs an input with one scale and offset")
        return (number + pairs[0].offset) * pairs[0].scale

    def integers(
        self, name: str, count: int | None = None, default: Sequence[int] | None = None
    ) -> list[int]:
        value = self._value(name, default)
        if value.size and value.dtype.kind == "f":
            raise TypeError(f"the parameter {name!r} must have an integer type")
        if count is not None and value.size != count:
            raise TypeError(f"the parameter {name!r} has {value.size} values, expected {count}")
        items: list[int] = value.ravel().tolist()
        return items

    def integer(self, name: str, default: int | None = None) -> int:
        return self.integers(name, 1, None if default is None else [default])[0]

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, int(default)))

    def choice(self, name: str, options: Sequence[_Item], default: int | None = None) -> _Item:
        index = self.integer(name, default)
        if not 0 <= index < len(options):
            raise TypeError(f"the parameter {name!r} is {index}, expected 0 to {len(options) - 1}")
        return options[index]

    def axis(self, rank: int, default: int | None = None) -> int:
        axis = self.integer("axis", default)
        if not -rank <= axis < rank:
            raise TypeError(f"the parameter 'axis' is {axis}, but there are {rank} axes")
        return axis % rank


Translation = Callable[[GraphBuilder, Op], Operand | list[Operand]]
