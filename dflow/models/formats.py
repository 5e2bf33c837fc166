"""Loads the model of a GraphProcessPoint, whichever framework wrote it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dflow.errors import GraphError
from dflow.models.from_mindir import MindIRModel
from dflow.models.from_onnx import load_onnx
from dflow.models.from_tensorflow import load_frozen_graph
from dflow.models.load_options import LoadOptions
from dflow.models.onnx_model import Model
from dflow.models.source import label, read_bytes, resolve
from dflow.models.tensorflow_model import TensorFlowModel

_ASCEND_ONLY = {
    ".air": "an AIR file, which only Ascend's compiler reads; export the network with "
    "mindspore.export(..., file_format='MINDIR') or to ONNX instead",
    ".om": "an OM file, compiled for Ascend hardware; use the ONNX, TensorFlow frozen graph or "
    "MindIR file that it was compiled from, or export one",
}
_FRAMEWORK_OF = {".onnx": "onnx", ".mindir": "mindspore"}


def load_graph_model(
    framework: object,
    file: str | os.PathLike[str],
    load_params: Mapping[str, str] | None = None,
    inputs_tensor_desc: Sequence[Mapping[str, Any]] | None = None,
    *,
    threads: int | None = None,
) -> Model | MindIRModel | TensorFlowModel:
    """Load an ONNX file, a TensorFlow frozen graph or a MindIR file. Raises GraphError.

    `framework` is "onnx", "tensorflow" or "mindspore", or an enum member of such a name.
    `inputs_tensor_desc` is the list of that name in a graph config file.
    """
    path = os.fsdecode(resolve(file))
    kind = str(getattr(framework, "name", framework)).lower()
    suffix = os.path.splitext(path)[1].lower()
    if kind not in ("onnx", "tensorflow", "mindspore"):
        raise GraphError(f"the framework is onnx, tensorflow or mindspore, not {framework!r}")
    if suffix in _ASCEND_ONLY:
        raise GraphError(f"{label(path)} is {_ASCEND_ONLY[suffix]}")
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
        return MindIRModel(path, options)
    return (load_onnx if kind == "onnx" else load_frozen_graph)(path, options, threads)
