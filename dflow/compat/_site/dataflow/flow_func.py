"""Another name for `dflow.flow_func`."""

import sys

import dflow.flow_func.flow_func

sys.modules[__name__] = dflow.flow_func
sys.modules[f"{__name__}.flow_func"] = dflow.flow_func.flow_func
