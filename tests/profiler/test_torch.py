"""PyTorch's operators appear as ranges, and PyTorch is left as it was."""

from collections import Counter
from contextlib import nullcontext

import pytest
from support.graphs import chain, finish, in_thread, python
from support.profiles import is_inside, trace_of

import dflow as df

pytestmark = pytest.mark.extras


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def layer(x):
    return (x @ x).relu()


def operators(profile, folder):
    return Counter(event["name"] for event in trace_of(profile, folder).find(cat="torch_op"))


@pytest.mark.parametrize("run_on", ["pool", "thread", "process"])
def test_each_operator_inside_a_node_gets_a_range(torch, run_on, tmp_path):
    x = torch.eye(4)
    with chain(layer, run_on=run_on) as graph:
        graph(x)
        with df.profile(call_stack=True) as profile:
            results = list(graph.map([x] * 20))
            x.sin()
    assert all(torch.equal(result, x) for result in results)
    counts = operators(profile, tmp_path)
    assert (counts["aten::mm"], counts["aten::relu"], counts["aten::sin"]) == (20, 20, 1)
    trace = trace_of(profile, tmp_path)
    for event in trace.find(name="aten::mm"):
        assert any(is_inside(event, call) for call in trace.find(cat="node"))
        assert event["args"]["tag"] == "torch_op"
        assert any(frame.endswith(": layer") for frame in event["args"]["call_stack"].split(";"))


@pytest.mark.parametrize("beside_theirs", [False, True])
def test_the_thread_that_starts_it_has_its_operators_and_ranges(torch, beside_theirs, tmp_path):
    x = torch.eye(2)
    with df.profile() as profile, torch.profiler.profile() if beside_theirs else nullcontext():
        with torch.profiler.record_function("step"):
            x.relu()
        x.sin()
        in_thread(x.cos).result()
    assert operators(profile, tmp_path) == {"step": 1, "aten::relu": 1, "aten::sin": 1}
    trace = trace_of(profile, tmp_path)
    (step,), (relu,), (sin,) = (trace.find(name=n) for n in ("step", "aten::relu", "aten::sin"))
    assert is_inside(relu, step) and not is_inside(sin, step)
    assert torch._C._len_torch_dispatch_stack() + torch._C._len_torch_function_stack() == 0


def test_another_thread_may_stop_it(torch, tmp_path):
    df.enable_profiler(tmp_path / "first")
    in_thread(df.disable_profiler).result()
    with df.profile(torch_ops=False) as without:
        torch.ones(1)
    with df.profile() as again:
        torch.ones(1)
    assert not operators(without, tmp_path) and operators(again, tmp_path) == {"aten::ones": 1}
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_module_can_be_exported_on_the_thread_that_started_it(torch):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return layer(x)

    descs = [df.TensorDesc(df.DT_FLOAT, [2, 2])]
    node = df.npu_model(Layer, optimize_level=2, input_descs=descs).fnode()
    with df.profile(), df.FlowGraph([node(df.FlowData())]) as graph:
        assert torch.equal(graph(2 * torch.eye(2)), 4 * torch.eye(2))


def test_operators_can_be_left_out(torch, tmp_path):
    with chain(layer) as graph, df.profile(torch_ops=False) as profile:
        graph(torch.eye(2))
    assert not operators(profile, tmp_path)


def test_gradients_and_inference_mode_work_as_ever(torch, tmp_path):
    def train(x):
        weight = torch.ones(3, requires_grad=True)
        (weight * x).sum().backward()
        with torch.inference_mode():
            return torch.nn.functional.linear(weight.grad, torch.eye(3))

    with chain(train) as graph, df.profile() as profile:
        assert graph(torch.arange(3.0)).tolist() == [0, 1, 2]
    assert operators(profile, tmp_path)["aten::mul"] == 2  # forward and backward


@pytest.mark.parametrize("where", ["in the node", "around the graph"])
def test_pytorchs_own_profiler_sees_what_it_would_without_ours(torch, where, tmp_path):
    x = torch.eye(4)

    def theirs(work):
        with torch.profiler.profile() as own:
            work(x)
        return Counter(event.name for event in own.events())

    inside = where == "in the node"
    with chain((lambda _: theirs(layer)) if inside else layer, workers=0) as graph:
        run = (lambda: graph(x)) if inside else (lambda: theirs(graph))
        alone = run()
        with df.profile() as profile:
            beside = run()
        assert alone["aten::mm"] == 1
        assert beside == alone == run()
    assert operators(profile, tmp_path)["aten::relu"] == 1


def test_nothing_stays_behind_in_pytorch(torch):
    def modes(_):
        return torch._C._len_torch_dispatch_stack() + torch._C._len_torch_function_stack()

    before = dict(vars(torch.autograd.profiler))
    with chain(modes, run_on="thread") as graph:
        with df.profile():
            assert graph(0) == 1
        assert graph(0) == 0
    assert all(getattr(torch.autograd.profiler, name) is was for name, was in before.items())


def test_a_users_own_mode_still_sees_each_operator_once(torch):
    from torch.utils.flop_counter import FlopCounterMode

    def count(x):
        with FlopCounterMode(display=False) as counter:
            layer(x)
        return counter.get_total_flops()

    with chain(count) as graph, df.profile():
        assert graph(torch.eye(4)) == 2 * 4**3


def test_a_compiled_function_stays_compiled(torch):
    runs = []

    def backend(module, inputs):
        return lambda *args: runs.append(1) or module(*args)

    with chain(torch.compile(layer, backend=backend)) as graph, df.profile():
        assert torch.equal(graph(torch.eye(2)), torch.eye(2))
    assert runs == [1]


def test_pytorch_may_be_imported_after_profiling_starts(torch):
    status, output, errors = finish(
        python("""
            import sys, dflow as df
            from support.graphs import chain
            with df.profile() as profile, chain(lambda x: x + 1) as graph:
                graph(1)
                assert "torch" not in sys.modules
                import torch
                graph(torch.ones(1))
            assert not torch._C._len_torch_dispatch_stack()
            assert "torch_hook" not in str(sys.meta_path)
            print(profile.summary())
        """)
    )
    assert status == 0, errors
    assert "aten::add" in output and "aten::ones" in output
