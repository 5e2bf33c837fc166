"""What `Context.compile` gives."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dflow.device.compiled import CompiledGraph
from dflow.device.whole_model.report import Report
from dflow.dtypes import ScaleOffset
from dflow.profiler.files import replacing


class CompiledModel(CompiledGraph):
    """An ONNX model on a context, with the model's own inputs and outputs.

    `precision`, `overrides` and `calibrator` are the arguments with which `Context.compile` gives
    it. `encodings` maps the name of each quantized activation to its encoding.
    """

    precision: str
    overrides: Mapping[str, str]
    calibrator: str
    encodings: Mapping[str, ScaleOffset]
    _reporter: Callable[[Iterable[Mapping[str, Any]]], Report] | None = None
    _exporter: Callable[[], bytes] | None = None

    def report(self, samples: Iterable[Mapping[str, Any]]) -> Report:
        """Say how the model fares on `samples`, dicts from input names to arrays.

        Blocks, and computes on the calling thread. Samples are read one at a time and not kept.
        Raises ValueError or TypeError for samples that the model cannot take.
        """
        reporter = self._reporter
        self.context._check_alive()
        self._live_program()
        assert reporter is not None
        return reporter(samples)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its roundings as a standard ONNX file, in the QDQ form. Blocks.

        The file is replaced only by a whole one. Raises OSError if it cannot be written.
        """
        exporter = self._exporter
        self.context._check_alive()
        self._live_program()
        assert exporter is not None
        with replacing(os.path.expanduser(path)) as file:
            file.write(exporter())

    def destroy(self) -> None:
        super().destroy()
        self._reporter = self._exporter = None  # they hold the float32 weights
