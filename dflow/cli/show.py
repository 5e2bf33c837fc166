"""`dflow show`."""

import argparse

from dflow.cli import targets

SUMMARY = "print a graph as text, Mermaid, DOT or SVG"
DESCRIPTION = """\
Print a graph's nodes, their options and their wiring. The graph is not started.

  dflow show pipeline:graph
  dflow show pipeline.py:build --format dot | dot -Tpng -o graph.png"""


def declare(parser: argparse.ArgumentParser) -> None:
    targets.declare(parser)
    parser.add_argument(
        "-f",
        "--format",
        choices=("text", "mermaid", "dot", "svg"),
        default="text",
        help="default: text",
    )


def run(options: argparse.Namespace) -> int:
    from dflow.graph import pictures

    draw = getattr(pictures, f"as_{options.format}")
    print(draw(targets.load(options.graph)._outline()))
    return 0
