import numpy as np
import pytest
from support.cann import write
from support.onnx_models import from_text

import dflow as df


class Module:
    def forward(self, x):
        return x


def yields(x):
    yield x


class Streams:
    @df.method(stream_input="Queue")
    def forward(self, queue):
        return queue.get()


DESC = df.TensorDesc(df.DT_FLOAT, [1])


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (abs, {"optimize_level": 1}, "is for classes"),
        (abs, {"stream_input": "Queue"}, "no stream_input"),
        (abs, {"colour": 1}, "unknown option"),
        (yields, {}, "cannot yield"),
        (Streams, {}, "stream_input"),
        (Module, {"optimize_level": 3}, "not 3"),
        (Module, {"optimize_level": 2}, "needs input_descs"),
        (Module, {"optimize_level": 2, "input_descs": [DESC] * 2}, "input_descs has 2"),
        (3, {}, "a function or a class"),
    ],
)
def test_npu_model_refuses_what_it_cannot_run(target, options, words):
    with pytest.raises(TypeError, match=words):
        df.npu_model(**options)(target)


def passing(by_value=False, **options):
    return df.FlowGraph([df.pyflow(lambda x: x, **options)(df.FlowData())], by_value=by_value)


@pytest.mark.extras
def test_a_torch_tensor_is_copied_only_by_value():
    import torch

    tensor = torch.ones(3, requires_grad=True) * 2  # no leaf, which deepcopy refuses
    assert passing()(tensor) is tensor
    graph = passing(by_value=True)
    for copy in graph(tensor), graph({"in": tensor})["in"]:
        assert copy.tolist() == [2, 2, 2] and copy.data_ptr() != tensor.data_ptr()


@pytest.mark.extras
def test_torch_tensors_of_every_kind_cross_to_a_process_and_back():
    import torch

    grid = torch.arange(12.0).reshape(3, 4)
    tensors = [
        grid.T,
        grid[1, 2],
        grid[:1, 1],
        grid[:0],
        grid > 4,
        grid.bfloat16(),
        grid.to_sparse(),
        torch.complex(grid, grid).conj(),
        torch.rand(1 << 20, requires_grad=True) * 2,
    ]
    with passing(run_on="process") as graph:
        results = [graph(tensor) for tensor in tensors]
        assert torch.equal(graph({"a": [grid]})["a"][0], grid)
    for result, tensor in zip(results, tensors, strict=True):
        torch.testing.assert_close(result, tensor, rtol=0, atol=0)
        assert result.requires_grad == tensor.requires_grad
    assert results[0].add_(1)[0, 0] == 1 and grid[0, 0] == 0


@pytest.mark.extras
def test_any_tensor_message_reaches_an_npu_model_as_a_torch_tensor():
    import torch

    double = df.npu_model(lambda t: t.mul_(2))
    x = df.FlowData()
    grid = np.arange(4, dtype=np.float32).reshape(2, 2)
    bf16 = df.Tensor.wrap(torch.tensor([1.5], dtype=torch.bfloat16))
    with df.FlowGraph([double(x), double(x)]) as graph:  # each gets a read-only view
        for value in grid, grid.T, grid.astype(">f4"), df.Tensor(grid), grid[1, 1], grid[:0], bf16:
            before = value.tolist()
            results = [result.tolist() for result in graph(value)]
            assert results == [(2 * np.array(before)).tolist()] * 2 and value.tolist() == before
        with pytest.raises(df.NodeError, match="input 0 is strings"):
            graph(df.Tensor(["a"]))


@pytest.mark.extras
def test_a_models_output_goes_into_an_npu_model():
    import torch

    file = write("m.onnx", from_text("neg (float[1] a) => (float[1] y) { y = Neg(a) }"))
    model = df.GraphProcessPoint(df.Framework.ONNX, file).fnode(1, 1)
    double = df.npu_model(lambda t: t * 2)
    with df.FlowGraph([double(model(double(df.FlowData())))]) as graph:
        assert torch.equal(graph(torch.ones(1)), torch.tensor([-4.0]))
