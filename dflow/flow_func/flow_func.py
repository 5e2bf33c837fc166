"""All of `dflow.flow_func`, and the log types and levels, under the name that CANN gives them."""

from dflow.flow_func import *  # noqa: F403
from dflow.flow_func import __all__ as _shared
from dflow.flow_func._logs import LogLevel, LogType

DEBUG_LOG, RUN_LOG = LogType
DEBUG, INFO, WARN, ERROR = LogLevel

__all__ = ["DEBUG", "DEBUG_LOG", "ERROR", "INFO", "RUN_LOG", "WARN"]
__all__ += _shared
