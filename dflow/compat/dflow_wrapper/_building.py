"""The binding's operators and graphs. As in CANN, faults in wiring are reported at the build."""

import contextlib
import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dflow
from dflow.compat.dflow_wrapper._arguments import expect
from dflow.compat.dflow_wrapper._process_points import ProcessPoint
from dflow.errors import DfException, GraphError
from dflow.graph.session import node_names
from dflow.plan.batches import CountBatch, TimeBatch, check_count


class DataFlowAttrType(enum.IntEnum):
    COUNT_BATCH = 0
    TIME_BATCH = 1


@dataclass
class DataFlowInputAttr:
    attr_type: DataFlowAttrType = DataFlowAttrType.COUNT_BATCH
    attr_value: CountBatch | TimeBatch | None = None


class Operator:
    def set_attr(self, name: str, value: bool | int | str) -> None:
        """Only a node's attributes have an effect."""


class FlowOperator(Operator):
    def _port(self, index: int) -> dflow.FlowData | dflow.FlowOutput:
        raise NotImplementedError


class FlowData(FlowOperator):
    def __init__(self, name: str, index: int) -> None:
        self._index = check_count("a FlowData's index", index, 0)
        self._inner = dflow.FlowData()
        self._inner.name = f"{index:05} {name}"  # a closure numbers its inputs by name

    def _port(self, index: int) -> dflow.FlowData:
        check_count("the output of a FlowData", index, 0, 0)
        return self._inner


class FlowNode(FlowOperator):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        self._inner = dflow.FlowNode(inputs, outputs)
        self._inner.name = name
        node_names.take_exactly(name)
        self._sources: dict[int, FlowOperator] = {}
        self._fault: DfException | None = None

    @contextlib.contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except DfException as error:
            self._fault = self._fault or error

    def _port(self, index: int) -> dflow.FlowOutput:
        return dflow.FlowOutput(self._inner, index)

    def set_attr(self, name: str, value: bool | int | str) -> None:
        self._inner.set_attr(name, value)

    def set_input(self, dst: int, op: FlowOperator, src: int = 0) -> None:
        """Feed input `dst` from output `src` of `op`."""
        node = self._inner
        with self._deferring():
            check_count(f"node {node.name!r}: an input", dst, 0, node.input_num - 1)
            node._inputs[dst], self._sources[dst] = expect(op, FlowOperator)._port(src), op

    def add_pp(self, pp: ProcessPoint) -> None:
        self._inner.add_process_point(expect(pp, ProcessPoint)._inner)

    def map_input(
        self, i: int, pp: ProcessPoint, j: int, attrs: Sequence[DataFlowInputAttr] = ()
    ) -> None:
        batches: list[Any] = [expect(attr, DataFlowInputAttr).attr_value for attr in attrs]
        with self._deferring():
            self._inner.map_input(i, expect(pp, ProcessPoint)._inner, j, batches)

    def map_output(self, i: int, pp: ProcessPoint, j: int) -> None:
        with self._deferring():
            self._inner.map_output(i, expect(pp, ProcessPoint)._inner, j)

    def set_balance_scatter(self) -> None:
        self._inner.set_balance_scatter()

    def set_balance_gather(self) -> None:
        self._inner.set_balance_gather()


class FlowGraph:
    def __init__(self, name: str) -> None:
        self._name = name
        self._inputs: list[FlowData] = []
        self._outputs: list[tuple[FlowOperator, int]] = []
        self._n_mapping = self._catches = self._loads_in_parallel = False
        self._alignment = 0, -1, False

    def set_inputs(self, ops: Sequence[FlowData]) -> None:
        self._inputs = sorted((expect(op, FlowData) for op in ops), key=lambda op: op._index)

    def set_outputs(self, ops: Sequence[FlowOperator | tuple[FlowOperator, Sequence[int]]]) -> None:
        """An operator alone, or with no indexes, stands for all its outputs."""
        self._outputs = []
        for entry in ops:
            op, indexes = (entry, ()) if isinstance(entry, FlowOperator) else entry
            every = range(op._inner.output_num if isinstance(op, FlowNode) else 1)
            self._outputs += [(expect(op, FlowOperator), index) for index in indexes or every]

    def set_contains_n_mapping_node(self, contains_n_mapping_node: bool) -> None:
        self._n_mapping = contains_n_mapping_node

    def set_exception_catch(self, enable_exception_catch: bool = False) -> None:
        self._catches = enable_exception_catch

    def set_inputs_align_attrs(
        self, align_max_cache_num: int, align_timeout: int, dropout_when_not_align: bool = False
    ) -> None:
        self._alignment = align_max_cache_num, align_timeout, dropout_when_not_align

    def set_graphpp_builder_async(self, flag: bool) -> None:
        self._loads_in_parallel = flag

    def _build(self, options: Mapping[str, str]) -> dflow.FlowGraph:
        """Raises DfException."""
        indexes = [op._index for op in self._inputs]
        if indexes != list(range(len(indexes))):
            raise GraphError(
                f"the inputs have the indexes {indexes}; number them from 0, each once"
            )
        reached = [op for op, _ in self._outputs]
        for op in reached:
            if isinstance(op, FlowNode):
                if op._fault is not None:
                    raise op._fault
                reached += [source for source in op._sources.values() if source not in reached]
            elif op not in self._inputs:
                raise GraphError("a node reads a FlowData that was not given to set_inputs")
        ports: list[Any] = [op._port(index) for op, index in self._outputs]
        graph = dflow.FlowGraph(ports, options, self._name, self._loads_in_parallel)
        graph.set_contains_n_mapping_node(self._n_mapping)
        graph.set_exception_catch(self._catches)
        graph.set_inputs_align_attrs(*self._alignment)
        return graph
