"""Runs programs that were written for CANN DataFlow."""

from dflow.compat._import_name import install
from dflow.compat._scripts import run_module, run_script

__all__ = ["install", "run_module", "run_script"]
