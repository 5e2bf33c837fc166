"""Where a `df.model` comes from and runs: a file on the CPU, or a graph on the simulated device."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dflow.errors import DeviceError, GraphError, OptionError, logger
from dflow.models import Model, Port, describe
from dflow.models.source import resolve
from dflow.models.threads import check_threads


class ModelSource(NamedTuple):
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dynamically_quantized: bool
    weight: float  # its claim on the graph's threads
    is_local: bool  # it is bound to a context of this process
    open: Callable[[int | None], Any]


def model_source(
    source: Any, device: Any, threads: int | None, fallback: str | None, name: object
) -> ModelSource:
    check_threads(threads)
    if fallback not in (None, "cpu"):
        raise OptionError(f'fallback can only be "cpu", not {fallback!r}')
    if hasattr(source, "context") and hasattr(source, "run"):
        if device not in (None, source.context) or fallback:
            raise OptionError(
                "a CompiledGraph is bound to its context and has no CPU form; for device= or "
                "fallback=, give df.model the ONNX model itself"
            )
        label = str(name or "model")
        ports = source.inputs, source.outputs, source.dynamically_quantized
        return ModelSource(label, *ports, 0, True, partial(_Borrowed, source))
    stem = (
        os.path.splitext(os.path.basename(source))[0]
        if isinstance(source, str | os.PathLike)
        else ""
    )
    label = str(name or stem or "model")
    try:
        source = resolve(source)
        inputs, outputs, dynamic, nbytes = describe(source)
    except GraphError as error:
        raise type(error)(f"node {label!r}: {error.message}", error.error_code) from None
    if device in (None, "cpu"):
        return ModelSource(label, inputs, outputs, dynamic, nbytes or 1, False, _OnCpu(source))
    if device != "npu" and not hasattr(device, "compile"):
        raise OptionError(f'node {label!r}: device is "cpu", "npu" or a context, not {device!r}')
    on_device = partial(_OnDevice, _OnCpu(source), device, fallback is not None)
    return ModelSource(label, inputs, outputs, dynamic, 0, device != "npu", on_device)


class _OnCpu:
    """Opens the model. Pickles by content, so that it reaches a worker on another machine."""

    def __init__(self, source: Any, name: str | None = None) -> None:
        self.source, self._name = source, name

    def __call__(self, threads: int | None) -> Model:
        return Model(self.source, threads=threads, name=self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        from dflow.models.source import label, self_contained

        return _OnCpu, (self_contained(self.source), self._name or label(self.source))


class _Borrowed:
    """The user's CompiledGraph, which outlives the node and may have other users."""

    def __init__(self, compiled: Any, threads: int | None) -> None:
        self.outputs, self.run = compiled.outputs, compiled.run

    def terminate(self) -> None:
        pass

    def close(self) -> None:
        pass


class _OnDevice:
    """A model compiled for a context: the given one, or with "npu" one of its own."""

    def __init__(self, on_cpu: _OnCpu, device: Any, falls_back: bool, threads: int | None) -> None:
        from dflow.device import create_context

        self._owns_context = device == "npu"
        self._context = create_context() if self._owns_context else device
        self._on_cpu = partial(on_cpu, threads) if falls_back else None
        self._cpu: Model | None = None
        try:
            self._compiled = self._context.compile(on_cpu.source)
        except DeviceError:
            if not self._fall_back():
                self._release_context()
                raise
            self._compiled = None
        self.outputs = (self._cpu or self._compiled).outputs

    def run(self, *values: object) -> list[Any]:
        if self._cpu is None:
            try:
                results: list[Any] = self._compiled.run(*values)
                return results
            except DeviceError:
                if not self._fall_back():
                    raise
        assert self._cpu is not None
        return self._cpu.run(*values)

    def _fall_back(self) -> bool:
        if self._on_cpu is None or not self._context.lost.done():
            return False
        self._cpu = self._on_cpu()
        logger().warning("the device was lost, so %s now runs on the CPU", self._cpu.name)
        return True

    def terminate(self) -> None:
        (self._cpu or self._compiled).terminate()

    def close(self) -> None:
        self._on_cpu = None
        if self._cpu is not None:
            self._cpu.close()
        if self._compiled is not None:
            self._compiled.destroy()
        self._release_context()

    def _release_context(self) -> None:
        if self._owns_context:
            self._context.destroy()


def file_of(source: ModelSource) -> str | bytes | None:
    """Its path or its content; None for a CompiledGraph."""
    load = source.open.args[0] if isinstance(source.open, partial) else source.open
    return load.source if isinstance(load, _OnCpu) else None
