"""`pyflow` and `method` in CANN's manner."""

import typing

import pytest
from support.feeds import WAIT_MS, Fetched, feed, fetch, fetch_waiting, identity

import dflow as df


@pytest.mark.parametrize(
    ("annotation", "outputs"),
    [
        (tuple[int, int], 2),
        (typing.Tuple[int, str, int], 3),  # noqa: UP006
        ("tuple[Unknown, int]", 2),
        (tuple[int, ...], 1),
        (dict[str, int], 1),
    ],
)
def test_only_a_fixed_tuple_annotation_sets_the_outputs(annotation, outputs):
    def function(a, b=1):
        return a

    function.__annotations__["return"] = annotation
    node = df.pyflow(function).fnode()
    assert (node.input_num, node.output_num) == (2, outputs)
    assert node.name.startswith("function_fnode")


def two() -> tuple[int, int]:
    return 1, 2


@pytest.mark.parametrize(
    ("error", "make"),
    [
        (TypeError, lambda: df.pyflow(colour="red")),
        (TypeError, lambda: df.pyflow(stream_input="List")),
        (TypeError, lambda: df.pyflow(resources={"num_gpus": 1})),
        (TypeError, lambda: df.pyflow(choice_output=True)),
        (TypeError, lambda: df.pyflow(3)),
        (AssertionError, lambda: df.pyflow(identity, num_returns=0)),
        (AssertionError, lambda: df.pyflow(two, num_returns=3)),
        (AssertionError, lambda: df.method(identity)),
        (AssertionError, lambda: df.method(depth=1)),
    ],
)
def test_a_wrong_decorator_is_refused(error, make):
    with pytest.raises(error):
        make()


@df.pyflow
class Account:
    def __init__(self, balance, *, fee):
        self.balance, self.fee = balance, fee

    @df.method()
    def withdraw(self, amount):
        self.balance -= amount + self.fee
        return self.balance

    @df.method(num_returns=2)
    def deposit(self, amount, bonus):
        self.balance += amount + bonus
        return self.balance, bonus


@pytest.mark.parametrize("by_method", [True, False])
def test_methods_share_one_object_fire_apart_and_have_ports_in_alphabetical_order(by_method):
    amount, bonus, taken = (df.FlowData() for _ in range(3))
    node = Account.fnode(100, fee=1)
    if by_method:
        outputs = [*node.deposit(amount, bonus), node.withdraw(taken)]
    else:
        outputs = list(node(amount, bonus, taken))
    with df.FlowGraph(outputs) as graph:
        graph.feed({taken: 9}, partial_inputs=True)
        assert graph.fetch([2], WAIT_MS) == ([90], 0)
        graph.feed({amount: 5, bonus: 2}, partial_inputs=True)
        assert graph.fetch([0, 1], WAIT_MS) == ([97, 2], 0)


def test_one_method_may_feed_another_through_other_nodes():
    amount, node = df.FlowData(), Account.fnode(0, fee=0)
    balance, _ = node.deposit(amount, amount)
    with df.FlowGraph([node.withdraw(df.pyflow(lambda n: n // 2)(balance))]) as graph:
        assert [graph(10), graph(10)] == [10, 15]


def test_a_class_is_not_called_and_a_method_takes_its_own_count():
    with pytest.raises(TypeError, match="fnode"):
        Account(1, fee=0)
    with pytest.raises(df.DfException, match="deposit"):
        Account.fnode(1, fee=0).deposit(df.FlowData())


def test_the_hook_runs_before_each_instance_is_constructed():
    events = []

    @df.pyflow(env_hook_func=lambda: events.append("hook"), replicas=2, resources={"memory": 10})
    class Noted:
        def __init__(self):
            events.append((df.get_running_instance_id(), df.get_running_instance_num()))

        @df.method()
        def run(self, value):
            return df.get_running_device_id()

    with df.FlowGraph([Noted.fnode().run(df.FlowData())]) as graph:
        assert graph(1) == 0
    assert events == ["hook", (0, 2), "hook", (1, 2)]
    assert df.get_running_instance_id() is None


def test_a_generator_sends_under_its_inputs_header_what_choice_output_lets_through():
    @df.pyflow(num_returns=2, choice_output=lambda value: value is not None)
    def route(tensor):
        yield tensor, None
        yield None, tensor
        yield tensor, None

    port = df.FlowData()
    with df.FlowGraph(list(route.fnode()(port)), workers=0) as graph:
        feed(graph, port, 7, (3, 4))
        assert fetch_waiting(graph, [0]) == [Fetched(7, 1, (3, 4))] * 2
        assert fetch_waiting(graph, [1]) == [Fetched(7, 1, (3, 4))]


def test_abort_ends_a_call_as_a_success_and_a_wrong_result_fails_it():
    @df.pyflow(num_returns=2)
    def picky(tensor):
        if tensor.tolist() == 1:
            raise df.DfAbortException("enough")
        return (tensor,) * tensor.tolist()

    port = df.FlowData()
    with df.FlowGraph(list(picky(port)), workers=0) as graph:
        for number in (1, 3, 2):
            feed(graph, port, number)
        assert [fetch(graph), fetch(graph)] == [Fetched(None, 2, code=564000), Fetched(2, 3)]
        assert (graph.stats().skipped, graph.stats().failed) == (1, 1)
