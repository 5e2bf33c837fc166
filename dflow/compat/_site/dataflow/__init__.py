"""CANN DataFlow's Python API, on dflow."""

from dflow import __version__ as __version__
from dflow.compat import install as _install

from . import data_type as data_type
from . import data_wrapper as data_wrapper
from . import dflow_wrapper as dflow_wrapper
from . import flow_func as flow_func
from . import utils as utils
from .dataflow import *  # noqa: F403
from .dataflow import __all__ as __all__

if __name__ == "dataflow":  # perhaps found through PYTHONPATH, in a process of the program's own
    _install()
