"""The log, the deploy template and other helpers."""

import json
import os

from dflow.errors import DfException
from dflow.graph.definition import GraphDefinition

from . import log, msg_type_register, utils

__all__ = ["generate_deploy_template", "log", "msg_type_register", "utils"]


def generate_deploy_template(graph: GraphDefinition, file_path: str | os.PathLike[str]) -> None:
    """Write a deploy file that puts each of the graph's nodes on device 0:0:0:0."""
    from dflow.graph.cann.deployment import deploy_names
    from dflow.graph.planning import find_parts

    if not isinstance(graph, GraphDefinition):
        raise DfException(f"graph must be a FlowGraph, not {graph!r}")
    entries = [
        {"flow_node_list": [name], "logic_device_list": "0:0:0:0"}
        for name in deploy_names(find_parts(graph._outputs).nodes)
    ]
    with open(file_path, "w", encoding="utf-8") as file:
        print(json.dumps({"batch_deploy_info": entries}, indent=4), file=file)
