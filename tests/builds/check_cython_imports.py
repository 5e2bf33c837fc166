"""Checks the imports that import-linter cannot see: those of extensions, and those within them.

A source imports only from the rooms and folders below its own, in the order that import-linter's
contracts give. An extension made of included parts has no imports between them, so there it is
the names that each part uses that must form no circle.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.TreeFragment import parse_from_strings
from importlinter.api import read_configuration

IMPORT = re.compile(r"^\s*(?:from (dflow\S*) c?import \(?\s*(\w+)|c?import (dflow\S*))", re.M)
INCLUDE = re.compile(r'^include "(.+)"', re.M)
FUNCTIONS = (Nodes.FuncDefNode, ExprNodes.LambdaNode)


def children(node: Nodes.Node) -> Iterator[Nodes.Node]:
    extra = ["base_type", "base_type_node", "bases", "attributes", "decorators", "loop"]
    for attribute in {*node.child_attrs, *extra}:
        value = getattr(node, attribute, None)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, Nodes.Node):
                yield child


def bound(node: Nodes.Node) -> set[str]:
    """The names that a statement gives a meaning, in the scope where it stands."""
    if isinstance(node, Nodes.CDeclaratorNode):
        return bound(node.base) if hasattr(node, "base") else {node.name}
    if isinstance(node, Nodes.CFuncDefNode | Nodes.CTypeDefNode):
        return bound(node.declarator)
    if isinstance(node, Nodes.CArgDeclNode):
        return bound(node.declarator) - {""} or {getattr(node.base_type, "name", "")}
    if isinstance(node, Nodes.CClassDefNode):
        return {node.class_name}
    if isinstance(node, Nodes.CEnumDefNode):
        return {node.name, *(item.name for item in node.items or ())}
    if isinstance(node, Nodes.DefNode | Nodes.CStructOrUnionDefNode | Nodes.PyClassDefNode):
        return {node.name}
    names = {name for child in children(node) for name in bound(child)}
    target = getattr(node, "lhs", None) or getattr(node, "target", None)
    if not isinstance(getattr(node, "rhs", None), ExprNodes.ImportNode):
        for each in getattr(target, "args", [target]):
            if isinstance(each, ExprNodes.NameNode):
                names.add(each.name)
    return names


def used(node: Nodes.Node) -> set[str]:
    """The names that it takes from the module's scope."""
    if isinstance(node, ExprNodes.NameNode):
        return {node.name}
    if isinstance(node, Nodes.CSimpleBaseTypeNode):
        return {[*node.module_path, node.name][0]}
    names = {name for child in children(node) for name in used(child)}
    if isinstance(node, FUNCTIONS):
        arguments = node.declarator if isinstance(node, Nodes.CFuncDefNode) else node
        while not hasattr(arguments, "args"):
            arguments = arguments.base
        for local in [*arguments.args, *([node.body] if hasattr(node, "body") else [])]:
            names -= bound(local)
    return names


def parse(path: Path) -> Nodes.Node:
    level = "module_pxd" if path.suffix == ".pxd" else "module"
    return parse_from_strings(path.stem, path.read_text("utf-8"), level=level).body


def circles_of_parts(extension: Path) -> Iterator[str]:
    """A part is x.pxi with x.pxd. A name belongs to the part that first declares it."""
    sources = [path for path in (extension.with_suffix(".pxd"), extension) if path.exists()]
    files = [name for path in sources for name in INCLUDE.findall(path.read_text("utf-8"))]
    trees = [(Path(name).stem, parse(extension.parent / name)) for name in files]
    owners = {name: part for part, tree in reversed(trees) for name in bound(tree) if name}
    parts = TopologicalSorter()
    for part, tree in trees:
        parts.add(part, *{owners[name] for name in used(tree) & owners.keys()} - {part})
    try:
        parts.prepare()
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        yield f"{extension}: its parts use each other in a circle: {circle}"


def layerings() -> Iterator[dict[str, int]]:
    """For each contract of layers, its modules and how far down each lies."""
    for contract in read_configuration()["contracts_options"]:
        for container in contract["containers"] if contract["type"] == "layers" else ():
            yield {
                f"{container}.{name}": depth
                for depth, layer in enumerate(contract["layers"])
                for name in re.findall(r"\w+", layer)
            }


def upward_imports(path: Path, depths: dict[str, int]) -> Iterator[str]:
    def layer_of(module: str) -> str | None:
        return next((layer for layer in depths if f"{module}.".startswith(f"{layer}.")), None)

    own = layer_of(".".join(path.with_suffix("").parts))
    for package, name, module in IMPORT.findall(path.read_text("utf-8")):
        other = layer_of(module or f"{package}.{name}")
        if own and other and other != own and depths[other] <= depths[own]:
            yield f"{path}: imports {other}, which does not lie below {own}"


def problems() -> Iterator[str]:
    sources = sorted([*Path("dflow").rglob("*.py"), *Path("dflow").rglob("*.p[xy][dix]")])
    for depths in layerings():
        for path in sources:
            yield from upward_imports(path, depths)
    for path in sources:
        if path.suffix == ".pyx":
            yield from circles_of_parts(path)


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
