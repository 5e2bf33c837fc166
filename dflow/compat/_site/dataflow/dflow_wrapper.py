"""Another name for `dflow.compat.dflow_wrapper`."""

import sys

import dflow.compat.dflow_wrapper

sys.modules[__name__] = dflow.compat.dflow_wrapper
