"""What `Context.compile` gives."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dflow.device.compiled import CompiledGraph
from dflow.device.whole_model.report import Report
from dflow.dtypes import ScaleOffset


class CompiledModel(CompiledGraph):
    """An ONNX model on a context, with the model's own inputs and outputs.

    `encodings` maps the name of each quantized activation to the encoding that calibration chose.
    """

    precision: str
    encodings: Mapping[str, ScaleOffset]
    _reporter: Callable[[Iterable[Mapping[str, Any]]], Report] | None = None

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

    def destroy(self) -> None:
        super().destroy()
        self._reporter = None  # it holds the float32 weights
