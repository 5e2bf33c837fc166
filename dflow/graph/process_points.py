"""CANN's process points: a UDF class, a model file, or a graph that a UDF invokes."""

import enum
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from dflow.errors import FLOW_FUNC_FAILED, DfException, GraphError
from dflow.graph.definition import GraphDefinition
from dflow.graph.nodes import FlowNode, ProcessPoint
from dflow.graph.session import other_names
from dflow.plan.bodies import Body, ModelBody, UdfBody
from dflow.plan.nodes import GRAPH_INPUT, Function, Input, Node, Plan, Port, StartError, Wire
from dflow.plan.options import NodeOptions


class Framework(enum.Enum):
    TENSORFLOW = 1
    ONNX = 2
    MINDSPORE = 3


class GraphProcessPoint(ProcessPoint):
    """A model file, which is read when the graph starts. It takes and gives Tensors."""

    def __init__(
        self,
        framework: Framework,
        graph_file: "str | os.PathLike[str]",
        load_params: Mapping[str, str] | None = None,
        compile_config_path: str = "",
        name: str | None = None,
    ) -> None:
        if not isinstance(framework, Framework):
            raise DfException(f"framework must be a member of Framework, not {framework!r}")
        self.framework = framework
        self.graph_file = graph_file
        self.load_params = {} if load_params is None else load_params
        self.compile_config_path = compile_config_path
        self.name = other_names.take(name, "GraphProcessPoint")

    def fnode(self, input_num: int, output_num: int, name: str | None = None) -> FlowNode:
        """A node that holds this process point."""
        node = FlowNode(input_num, output_num, name)
        node.add_process_point(self)
        return node

    def _body(self, inputs: int | None) -> ModelBody:
        file = os.path.abspath(self.graph_file)
        open_model = partial(_open_model, self.framework, file, dict(self.load_params), inputs)
        weight = os.path.getsize(file) if os.path.isfile(file) else 0
        return ModelBody(open_model, weight=weight or 1, gives_tensors=True)

    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        function = Function("run", tuple(range(node.input_num)), tuple(range(node.output_num)))
        return self._body(node.input_num), (function,)

    def _closure(self) -> Plan:
        """A graph of this model alone. The model is opened to count its ports."""
        body = self._body(None)
        try:
            model = body.open(1)
        except GraphError as error:
            raise StartError(error.message) from error
        inputs, outputs = range(len(model.inputs)), range(len(model.outputs))
        model.close()
        function = Function("run", tuple(inputs), tuple(outputs))
        wires = tuple(Wire(Port(GRAPH_INPUT, port)) for port in inputs)
        return Plan(
            self.name,
            tuple(Input(port.name) for port in model.inputs),
            (Node(self.name, body, (function,), wires, len(outputs), NodeOptions()),),
            tuple(Port(0, port) for port in outputs),
        )


def _open_model(
    framework: Framework,
    file: str,
    load_params: Mapping[str, str],
    inputs: int | None,
    threads: int | None,
) -> Any:
    from dflow.models import load_graph_model

    model = load_graph_model(framework, file, load_params, threads=threads)
    if inputs not in (None, len(model.inputs)):
        names = ", ".join(repr(port.name) for port in model.inputs)
        model.close()
        raise GraphError(f"the node has {inputs} input(s), but its model takes {names}")
    return model


class FlowGraphProcessPoint(ProcessPoint):
    """A graph that a UDF invokes as a closure. To use a graph as a node, give it to `pyflow`."""

    def __init__(
        self, flow_graph: GraphDefinition, compile_config_path: str = "", name: str | None = None
    ) -> None:
        if not isinstance(flow_graph, GraphDefinition):
            raise DfException(f"flow_graph must be a FlowGraph, not {flow_graph!r}")
        self.flow_graph = flow_graph
        self.compile_config_path = compile_config_path
        self.name = other_names.take(name, "FlowGraphProcessPoint")

    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        raise StartError(
            "a FlowGraphProcessPoint can only be an invoked closure; for a graph as a node, use "
            "pyflow(graph)"
        )

    def _closure(self) -> Plan:
        """CANN numbers a graph's inputs by name."""
        plan, _ = self.flow_graph._build()
        order = sorted(range(len(plan.inputs)), key=lambda port: plan.inputs[port].name)

        def renumbered(wire: Wire) -> Wire:
            if wire.source.node != GRAPH_INPUT:
                return wire
            return wire._replace(source=Port(GRAPH_INPUT, order.index(wire.source.number)))

        return plan._replace(
            inputs=tuple(plan.inputs[port] for port in order),
            nodes=tuple(n._replace(inputs=tuple(map(renumbered, n.inputs))) for n in plan.nodes),
        )


class FuncProcessPoint(ProcessPoint):
    """A UDF: `py_func` is a class whose methods `flow_func.proc_wrapper` has given port lists."""

    def __init__(
        self,
        compile_config_path: str | None = None,
        name: str | None = None,
        py_func: type | None = None,
        workspace_dir: str | None = None,
    ) -> None:
        for path in (compile_config_path, workspace_dir):
            if path is not None and not isinstance(path, str):
                raise TypeError(f"a path must be a str, not {path!r}")
        if py_func is None:
            raise DfException("a FuncProcessPoint needs py_func")
        self.compile_config_path = compile_config_path
        self.name = other_names.take(name, "FuncProcessPoint")
        self._cls = py_func
        self._functions = _declared_functions(py_func)
        self._params: dict[str, object] = {}
        self._closures: dict[str, GraphProcessPoint | FlowGraphProcessPoint] = {}

    def set_init_param(self, attr_name: str, attr_value: object) -> None:
        """Give a str, int, float, bool or DType, a list of one of those, or a list of int lists."""
        from dflow.flow_func._params import normalize_param

        self._params[attr_name] = normalize_param(attr_name, attr_value)

    def add_invoked_closure(
        self,
        graph_key: str,
        flow_graph_pp: GraphProcessPoint | FlowGraphProcessPoint | None = None,
        *,
        graph_pp: GraphProcessPoint | FlowGraphProcessPoint | None = None,
    ) -> None:
        """Let the UDF run a model or a graph, through `run_flow_model(graph_key, ...)`."""
        point = flow_graph_pp or graph_pp
        if not isinstance(graph_key, str):
            raise TypeError(f"graph_key must be a str, not {graph_key!r}")
        if not isinstance(point, GraphProcessPoint | FlowGraphProcessPoint):
            raise DfException(
                f"a closure is a GraphProcessPoint or a FlowGraphProcessPoint, not {point!r}"
            )
        if self._closures.setdefault(graph_key, point) is not point:
            raise DfException(f"{self.name!r} has a closure {graph_key!r} already; use another key")

    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        inputs = sum(len(function.inputs) for function in self._functions)
        outputs = len({port for function in self._functions for port in function.outputs})
        if (inputs, outputs) != (node.input_num, node.output_num):
            raise StartError(
                f"it has {node.input_num} input(s) and {node.output_num} output(s), but "
                f"{self.name!r} has {inputs} and {outputs}; make the two agree"
            )
        closures = {key: point._closure() for key, point in self._closures.items()}
        params = dict(self._params)
        body = UdfBody(self._cls, self.name, params, closures, os.getcwd(), node._balance)
        return body, self._functions


def _declared_functions(cls: object) -> tuple[Function, ...]:
    from dflow.flow_func import FlowFuncRegister

    declared = FlowFuncRegister.functions(cls) if isinstance(cls, type) else []
    if not declared or any(each.inputs is None for each in declared):
        raise DfException(
            f"py_func must be a class whose methods have port lists, as in "
            f'@proc_wrapper("i0,o0"), but {cls!r} is not',
            FLOW_FUNC_FAILED,
        )
    functions = tuple(Function(f.name, f.inputs or (), f.outputs or ()) for f in declared)
    check_ports(functions)
    return functions


def check_ports(functions: tuple[Function, ...]) -> None:
    """Raise ValueError unless each input has one function, and the numbers have no gap."""
    inputs = sorted(port for function in functions for port in function.inputs)
    outputs = sorted({port for function in functions for port in function.outputs})
    for function in functions:
        if not function.inputs:
            raise ValueError(f"function {function.name!r} has no input; list one, as in i0")
    if inputs != list(range(len(inputs))):
        raise ValueError(f"the functions' inputs are {inputs}; number them from 0, each once")
    if outputs != list(range(len(outputs))):
        raise ValueError(f"the functions' outputs are {outputs}; number them from 0 with no gap")
