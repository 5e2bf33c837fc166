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
  dflow run --profile report.html pipeline.py
  dflow run --isolate pipeline.py"""


def declare(parser: argparse.ArgumentParser) -> None:
    profiling.declare(parser)
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="the name is a module's, as in python -m"
    )
    parser.add_argument(
        "--isolate",
        action="store_true",
        help="give each instance of a function or class a process of its own, as CANN does",
    )
    # One argument for both, since argparse would drop a "--" between two.
    parser.add_argument(
        "words", metavar="script.py", nargs=argparse.PARSER, help="the script and its arguments"
    )


def run(options: argparse.Namespace) -> int:
    from dflow.compat import run_module, run_script
    from dflow.graph.isolation import isolate_instances

    if options.isolate:
        isolate_instances()
    script, *arguments = options.words[options.words[0] == "--" :]
    if options.is_module:
        with profiling.as_asked(options):
            return run_module(script, arguments)
    if os.path.isdir(script):
        raise WrongUse(f"{script} is a folder; name the script in it")
    if not os.path.exists(script):
        raise Failed(f"{script}: No such file or directory")
    with profiling.as_asked(options):
        return run_script(script, arguments)
