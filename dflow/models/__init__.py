"""Runs models: the one place that opens ONNX Runtime sessions.

Importing this package loads neither ONNX nor ONNX Runtime; the first model does.
"""

from dflow.models.formats import load_graph_model
from dflow.models.onnx_model import Model
from dflow.models.ports import Port
from dflow.models.sessions import Session, open_session, session_options
from dflow.models.source import Description, describe
from dflow.models.threads import available_cpus, share_threads

__all__ = [
    "Description",
    "Model",
    "Port",
    "Session",
    "available_cpus",
    "describe",
    "load_graph_model",
    "open_session",
    "session_options",
    "share_threads",
]
