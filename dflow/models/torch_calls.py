"""Calls PyTorch code on tensors, eagerly or as the graph that `torch.export` makes of it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dflow._extras import require
from dflow.dtypes import DT_BF16, DType, TensorDesc
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, GraphError

# Sizes to trace a dynamic axis with. A small one costs least, but may not survive a convolution.
_TRIAL_SIZES = (4, 32, 224)


def _torch() -> Any:
    return require("torch", "torch", "npu_model")


def call_with_tensors(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Raises TypeError unless all that goes in and comes out is torch tensors."""
    tensor = _torch().Tensor
    for position, value in enumerate((*args, *kwargs.values())):
        if not isinstance(value, tensor):
            raise TypeError(
                f"npu_model takes torch tensors, but input {position} is {type(value).__name__}; "
                "send one with graph.feed"
            )

    def output(value: Any) -> Any:
        if not isinstance(value, tensor):
            raise TypeError(f"npu_model must give torch tensors, not {type(value).__name__}")
        return value.detach() if value.requires_grad else value

    result = function(*args, **kwargs)
    if not isinstance(result, tuple | list):
        return output(result)
    return output(result[0]) if len(result) == 1 else tuple(map(output, result))


class TorchInstance:
    """An object of `cls`, with a method for each of `entries`: exported if that has descs."""

    def __init__(
        self,
        cls: type,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        entries: Mapping[str, Sequence[TensorDesc] | None],
    ) -> None:
        target = cls(*args, **kwargs)
        is_module = isinstance(target, _torch().nn.Module)
        for name, descs in entries.items():
            method = getattr(target, name)
            if descs:
                method = _Exported(target, method, descs)
            elif is_module and name == "forward":
                method = target  # which also runs the module's hooks
            setattr(self, name, functools.partial(call_with_tensors, method))


class _Exported:
    def __init__(
        self, owner: object, method: Callable[..., Any], descs: Sequence[TensorDesc]
    ) -> None:
        torch = _torch()
        parameters = inspect.signature(method).parameters
        self._descs = descs

        class Entry(torch.nn.Module):  # type: ignore[misc, name-defined]
            def forward(self, inputs: Sequence[Any]) -> Any:
                named = zip(parameters.values(), inputs, strict=True)
                keywords = {p.name: value for p, value in named if p.kind == p.KEYWORD_ONLY}
                return method(*inputs[: len(inputs) - len(keywords)], **keywords)

        entry = Entry()
        entry.owner = owner  # so that its weights become the graph's
        auto = torch.export.Dim.AUTO
        axes = [{i: auto for i, size in enumerate(d.shape) if size < 0} or None for d in descs]
        failures = []
        for trial in _TRIAL_SIZES if any(axes) else _TRIAL_SIZES[:1]:
            examples = [
                torch.ones([trial if size < 0 else size for size in d.shape], dtype=_dtype(d.dtype))
                for d in descs
            ]
            try:
                with torch.no_grad():
                    program = torch.export.export(entry, (examples,), dynamic_shapes=(axes,))
            except Exception as error:
                failures.append(error)
            else:
                self._graph = program.module()
                return
        raise GraphError(
            f"torch.export cannot make a graph of {type(owner).__name__} for these input_descs "
            f"(optimize_level=1 needs none): {failures[0]}"
        ) from failures[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = [*args, *kwargs.values()]
        for position, (value, desc) in enumerate(zip(inputs, self._descs, strict=True)):
            given = f"input {position} is {value.dtype} of shape {list(value.shape)}"
            if value.dtype != _dtype(desc.dtype):
                raise GraphError(f"{given}, but input_descs has {desc}", DATATYPE_INVALID)
            if value.ndim != len(desc.shape) or any(
                0 <= wanted != size for wanted, size in zip(desc.shape, value.shape, strict=True)
            ):
                raise GraphError(f"{given}, but input_descs has {desc}", SHAPE_INVALID)
        with _torch().no_grad():
            return self._graph(inputs)


@functools.cache
def _dtype(dtype: DType) -> Any:
    return getattr(_torch(), "bfloat16" if dtype == DT_BF16 else dtype.to_numpy().name)
