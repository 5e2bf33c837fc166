"""Finds the back end for a model, whichever framework wrote it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dflow.errors import GraphError
from dflow.models.from_mindir import MindIRModel
from dflow.models.from_onnx import load_onnx
from dflow.models.from_tensorflow import load_frozen_graph
from dflow.models.litert_file import read_litert
from dflow.models.litert_model import LiteRTModel
from dflow.models.load_options import LoadOptions
from dflow.models.onnx_model import Model
from dflow.models.settings import DEFAULTS, Settings
from dflow.models.source import Description, describe, is_litert, label, read_bytes, resolve
from dflow.models.tensorflow_model import TensorFlowModel

_ASCEND_ONLY = {
    ".air": "an AIR file, which only Ascend's compiler reads; export the network to ONNX as "
    "{onnx!r}, which then runs in its place, or with mindspore.export(..., file_format='MINDIR')",
    ".om": "an OM file, compiled for Ascend hardware; use the ONNX, TensorFlow frozen graph or "
    "MindIR file that it was compiled from, or export one",
}
_FRAMEWORK_OF = {".onnx": "onnx", ".mindir": "mindspore", ".tflite": "tensorflow"}


def runs_on_litert(source: str | bytes) -> bool:
    """A broken `.tflite` file counts too, so that it is refused as what it should have been."""
    if is_litert(source):
        return True
    is_named = isinstance(source, str) and source.lower().endswith(".tflite")
    return is_named and not read_bytes(source, 64).startswith(b"\x08")


def describe_model(source: str | bytes) -> Description:
    """Of an ONNX or LiteRT model. Raises GraphError for a broken one."""
    return read_litert(source).description if runs_on_litert(source) else describe(source)


def open_model(
    source: str | bytes, threads: int | None, name: str | None, settings: Settings
) -> Model | LiteRTModel:
    if runs_on_litert(source):
        return LiteRTModel(source, threads, name, settings)
    return Model(source, threads=threads, name=name, settings=settings)


def load_graph_model(
    framework: object,
    file: str | os.PathLike[str],
    load_params: Mapping[str, str] | None = None,
    inputs_tensor_desc: Sequence[Mapping[str, Any]] | None = None,
    *,
    threads: int | None = None,
    settings: Settings = DEFAULTS,
) -> Model | LiteRTModel | MindIRModel | TensorFlowModel:
    """Load the model of a GraphProcessPoint. Raises GraphError.

    `framework` is "onnx", "tensorflow" or "mindspore", or an enum member of such a name.
    `inputs_tensor_desc` is the list of that name in a graph config file.
    """
    path = os.fsdecode(resolve(file))
    kind = str(getattr(framework, "name", framework)).lower()
    stem, suffix = os.path.splitext(path)
    suffix, beside = suffix.lower(), f"{stem}.onnx"
    if kind not in ("onnx", "tensorflow", "mindspore"):
        raise GraphError(f"the framework is onnx, tensorflow or mindspore, not {framework!r}")
    if kind == "mindspore" and suffix in (".air", ".onnx"):  # in CANN, it means an AIR file
        if suffix == ".air" and os.path.isfile(beside):
            path, suffix = beside, ".onnx"
        kind = "onnx"
    if suffix in _ASCEND_ONLY:
        what = _ASCEND_ONLY[suffix].format(onnx=os.path.basename(beside))
        raise GraphError(f"{label(path)} is {what}")
    if (likely := _FRAMEWORK_OF.get(suffix, kind)) != kind:
        raise GraphError(f"{label(path)} is not a {kind} file; use Framework.{likely.upper()}")
    if "saved_model.pb" in (os.listdir(path) if os.path.isdir(path) else [os.path.basename(path)]):
        raise GraphError(
            f"{label(path)} is a TensorFlow SavedModel; freeze it with "
            "convert_variables_to_constants_v2, or convert it to ONNX with tf2onnx"
        )
    read_bytes(path, 64)  # a missing file is reported before the seconds that an import takes
    options = LoadOptions(label(path), load_params, inputs_tensor_desc)
    if kind == "mindspore":
        settings.refuse(options.model, "MindSpore runs it")
        return MindIRModel(path, options)
    if kind == "tensorflow" and runs_on_litert(path):
        return _load_litert(path, options, threads, settings)
    return (load_onnx if kind == "onnx" else load_frozen_graph)(path, options, threads, settings)


def _load_litert(
    path: str, options: LoadOptions, threads: int | None, settings: Settings
) -> LiteRTModel:
    model = LiteRTModel(path, threads, None, settings)
    if options.output_names or tuple(options.inputs(model.inputs)) != model.inputs:
        model.close()
        raise GraphError(
            f"{model.name} is a LiteRT model, whose ports neither load_params nor a graph config "
            "can change; convert it with the ports you need"
        )
    return model
