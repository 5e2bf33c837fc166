"""`dflow run`."""

import argparse
import os

from dflow.cli import profiling
from dflow.cli.failures import Failed, WrongUse

SUMMARY = "run a script, also one written for CANN DataFlow"
DESCRIPTION = """\
Run a Python script as `python script.py` would, with `import dataflow` giving dflow.
The exit status is the script's. Options for dflow go before the script's name.

  dflow run pipeline.py --epochs 3
  dflow run --profile report.html pipeline.py"""


def declare(parser: argparse.ArgumentParser) -> None:
    profiling.declare(parser)
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="the name is a module's, as in python -m"
    )
    parser.add_argument("script", metavar="script.py")
    rest = parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    rest.required = False


def run(options: argparse.Namespace) -> int:
    from dflow.compat import run_module, run_script

    if options.is_module:
        with profiling.as_asked(options):
            return run_module(options.script, options.arguments)
    if os.path.isdir(options.script):
        raise WrongUse(f"{options.script} is a folder; name the script in it")
    if not os.path.exists(options.script):
        raise Failed(f"{options.script}: No such file or directory")
    with profiling.as_asked(options):
        return run_script(options.script, options.arguments)
