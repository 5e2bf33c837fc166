"""Where a `df.model` comes from and runs: a file, or a graph on the simulated device."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dflow.errors import DeviceError, GraphError, OptionError, logger
from dflow.models import Model, Port
from dflow.models.formats import describe_model, open_model, runs_on_litert
from dflow.models.litert_model import LiteRTModel
from dflow.models.replicas import Replicas
from dflow.models.settings import DEFAULTS, Settings, read_settings
from dflow.models.source import label, resolve, self_contained
from dflow.models.threads import check_threads


class ModelSource(NamedTuple):
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dynamically_quantized: bool
    weight: float  # its claim on the graph's threads
    is_local: bool  # it is bound to a context of this process
    open: Callable[[int | None], Any]
    settings: Settings = DEFAULTS

    def opener(self, replicas: int = 1) -> Callable[[int | None], Any]:
        """What opens the instances of one node. A worker process gets only the file's path."""
        load = self.open
        if isinstance(load, _OnCpu):
            load = Replicas(load, self.settings._replace(replicas=replicas))
        return _travelling(load, by_path=True) or load


def model_source(
    source: Any,
    device: Any,
    threads: int | None,
    fallback: str | None,
    name: object,
    providers: object = None,
    session_options: object = None,
) -> ModelSource:
    check_threads(threads)
    if fallback not in (None, "cpu"):
        raise OptionError(f'fallback can only be "cpu", not {fallback!r}')
    settings = read_settings(providers, session_options)
    is_compiled = hasattr(source, "context") and hasattr(source, "run")
    if settings.are_given and (is_compiled or device not in (None, "cpu")):
        raise OptionError(
            "the simulated NPU takes no providers or session_options; for a real accelerator, "
            "give df.model the file and leave device out"
        )
    if is_compiled:
        if device not in (None, source.context) or fallback:
            raise OptionError(
                "a CompiledGraph is bound to its context and has no CPU form; for device= or "
                "fallback=, give df.model the ONNX model itself"
            )
        ports = source.inputs, source.outputs, source.dynamically_quantized
        return ModelSource(str(name or "model"), *ports, 0, True, partial(_Borrowed, source))
    stem = (
        os.path.splitext(os.path.basename(source))[0]
        if isinstance(source, str | os.PathLike)
        else ""
    )
    node = str(name or stem or "model")
    try:
        source = resolve(source)
        inputs, outputs, dynamic, nbytes = describe_model(source)
    except GraphError as error:
        raise type(error)(f"node {node!r}: {error.message}", error.error_code) from None
    on_cpu = _OnCpu(source)
    if device in (None, "cpu"):
        return ModelSource(node, inputs, outputs, dynamic, nbytes or 1, False, on_cpu, settings)
    if device != "npu" and not hasattr(device, "compile"):
        raise OptionError(f'node {node!r}: device is "cpu", "npu" or a context, not {device!r}')
    if runs_on_litert(source):
        raise OptionError(
            f"node {node!r}: the simulated NPU takes only ONNX; name a LiteRT delegate in providers"
        )
    on_device = partial(_OnDevice, on_cpu, device, fallback is not None)
    return ModelSource(node, inputs, outputs, dynamic, 0, device != "npu", on_device)


class _OnCpu:
    """Opens the model. Unless `by_path`, it pickles by content, for another machine or day."""

    def __init__(self, source: Any, name: str | None = None, by_path: bool = False) -> None:
        self.source, self.name, self._by_path = source, name, by_path

    def __call__(self, threads: int | None, settings: Settings = DEFAULTS) -> Model | LiteRTModel:
        return open_model(self.source, threads, self.name, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._by_path:
            return _OnCpu, (self.source, self.name, True)
        return _OnCpu, (self_contained(self.source), self.name or label(self.source))


def _travelling(opener: Any, *, by_path: bool) -> Callable[[int | None], Any] | None:
    """The opener of a `df.model`'s file, to be pickled in that way. None for any other."""
    if isinstance(opener, Replicas) and isinstance(opener.load, _OnCpu):
        return Replicas(_OnCpu(opener.source, opener.load.name, by_path), opener.settings)
    if isinstance(opener, partial) and opener.func is _OnDevice:
        on_cpu, *others = opener.args
        return partial(_OnDevice, _OnCpu(on_cpu.source, on_cpu.name, by_path), *others)
    return None


def by_content(opener: Any, threads: int | None) -> Callable[[int | None], Any]:
    """An opener for a machine that may have neither the model's file nor its converter.

    So a process point's is loaded here, but without its settings, whose hardware may be only there.
    """
    if (ready := _travelling(opener, by_path=False)) is not None:
        return ready
    model = opener.load(threads, DEFAULTS)
    try:
        if isinstance(model, Model | LiteRTModel):
            return Replicas(_OnCpu(self_contained(model.source), model.name), opener.settings)
        opener.settings.refuse(model.name, "neither ONNX Runtime nor LiteRT runs it")
        return Replicas(partial(_unpickled, pickle.dumps(model)), DEFAULTS)
    finally:
        model.close()


def _unpickled(pickled: bytes, threads: int | None, settings: Settings) -> Any:
    return pickle.loads(pickled)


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
        self._cpu: Model | LiteRTModel | None = None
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
