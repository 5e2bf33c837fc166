"""Writes a workspace for a new Python UDF."""

import argparse
import keyword
import os
from collections.abc import Sequence

from dflow.flow_func._declarations import parse_ports
from dflow.graph.cann.process_points import check_ports
from dflow.graph.cann.workspace_writer import write_blank_workspace
from dflow.plan.nodes import Function

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> None:
    """Ask, and on "y" or "yes" write the workspace. Raises ValueError for a wrong function list."""
    parser = argparse.ArgumentParser(prog="create_func_ws", description=__doc__)
    parser.add_argument(
        "-f",
        "--functions",
        required=True,
        help="names and ports, as in Sub:i0:i2:o0,Add:i1:o1:stream_input",
    )
    parser.add_argument("-c", "--clz_name", help="the class; by default named after the functions")
    parser.add_argument("-w", "--workspace", default=".", help="the folder; by default this one")
    options = parser.parse_args(argv)
    functions = _parse_functions(options.functions)
    name = _identifier(options.clz_name or "".join(each.name.title() for each in functions[:4]))
    folder = os.path.abspath(options.workspace)
    for function in functions:
        print(f"{name}.{function.name}: inputs {[*function.inputs]}, outputs {[*function.outputs]}")
    print("The project builds only under dflow; for CANN, make it with CANN's own create_func_ws.")
    try:
        answer = input(f"Write this workspace in {folder}? [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() in ("y", "yes"):
        print(f"The function config is {write_blank_workspace(folder, name, functions)}")
    else:
        print("Nothing was written.")


def _parse_functions(text: str) -> tuple[Function, ...]:
    functions: dict[str, Function] = {}
    for entry in text.split(","):
        name, *words = map(str.strip, entry.split(":"))
        ports = [word for word in words if word != "stream_input"]
        if len(ports) < 2:
            raise ValueError(f"{entry!r} needs a name and two or more ports, as in Add:i0:o0")
        if name in functions:
            raise ValueError(f"the function {name!r} is listed twice")
        inputs, outputs = parse_ports(ports)
        has_queues = ports != words and bool(inputs)
        functions[name] = Function(_identifier(name), inputs, outputs, stream_input=has_queues)
    check_ports(tuple(functions.values()))
    return tuple(functions.values())


def _identifier(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise ValueError(f"{name!r} is not an identifier; use letters, digits and underscores")
    return name


if __name__ == "__main__":
    main()
