"""The `--profile` option."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator

from dflow.cli.failures import WrongUse


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        metavar="OUT",
        help="write a report (.html) or a trace for Perfetto (.json, or a folder for trace.json), "
        "and print the summary",
    )
    parser.add_argument(
        "--call-stack", action="store_true", help="with --profile: attach Python frames to ranges"
    )


@contextlib.contextmanager
def as_asked(options: argparse.Namespace) -> Iterator[None]:
    """Profile the block. The output is written even if the block fails."""
    path = options.profile
    if path is None:
        if options.call_stack:
            raise WrongUse("--call-stack needs --profile OUT")
        yield
        return
    from dflow.profiler import profile

    ending = os.path.splitext(path)[1].lower()
    if not path or (ending not in ("", ".json", ".html", ".htm") and not os.path.isdir(path)):
        raise WrongUse(f"--profile takes a name that ends in .html or .json, not {path!r}")
    with profile(path, call_stack=options.call_stack) as recorded:
        yield
    print(f"{recorded.summary()}\nWrote {recorded.path}", file=sys.stderr)
