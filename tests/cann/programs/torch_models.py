"""npu_model on a function, an eager module and an exported one."""

import dataflow as df
import torch
from support.expect import raises
from torch import nn


@df.npu_model(resources={"num_npus": 1})
def normalise(image):
    return image / 255


class Net(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.conv = nn.Conv2d(1, 2, 7)
        self.calls = []

    @df.method(num_returns=2)
    def forward(self, image, shift):
        self.calls.append(None)
        return self.conv(image).mean((2, 3)) + shift, torch.tensor(len(self.calls))


@df.npu_model
class Unmarked(nn.Module):
    def forward(self, x):
        return x.argmax(1)


descs = [df.TensorDesc(df.DT_FLOAT, [-1, 1, -1, 8]), df.TensorDesc(df.DT_INT64, [2])]
eager = df.npu_model(optimize_level=1)(Net)
exported = df.npu_model(optimize_level=2, input_descs=descs)(Net)

df.init({})
images, shifts = df.FlowData(), df.FlowData()
scaled = normalise.fnode()(images)
outputs = [*eager.fnode(3).forward(scaled, shifts), *exported.fnode(seed=3)(scaled, shifts)]
dag = df.FlowGraph([*outputs, Unmarked.fnode()(outputs[2])])

shift, traced = torch.tensor([0, 100]), set()
for call, (count, height) in enumerate([(1, 9), (5, 40), (2, 7)], 1):
    image = torch.rand(count, 1, height, 8) * 255
    assert dag.feed({images: image, shifts: shift}) == 0
    results, ret = dag.fetch()
    assert ret == 0
    expected, _ = Net(3)(image / 255, shift)
    for result in results[0], results[2]:
        torch.testing.assert_close(result, expected)
        assert not result.requires_grad
    assert results[1].item() == call and results[4].tolist() == [1] * count
    traced.add(results[3].item())
assert dag.feed({images: torch.rand(3, 1, 20, 8), shifts: shift}) == 0
assert dag.fetch()[0][3].item() in traced, "the exported graph ran the Python code again"

assert dag.feed({images: torch.rand(1, 1, 9, 9), shifts: shift}) == 0
assert [dag.fetch(indexes)[1] for indexes in ([0, 1], [2, 3, 4])] == [0, 564000]
assert dag.feed_data({images: image.numpy(), shifts: shift.numpy()}) == 0
torch.testing.assert_close(dag.fetch()[0][0], expected)
assert dag.feed({images: image.tolist(), shifts: shift}) == 0
assert dag.fetch() == ([], 564000)

node = exported.fnode(3).options(run_on="process")
remote = df.FlowGraph([node(df.pyflow(normalise, run_on="process")(images), shifts)[0]])
torch.testing.assert_close(remote(image, shift), expected)


@df.npu_model(optimize_level=2, input_descs=[df.TensorDesc(df.DT_FLOAT, [-1, -1])])
class Head(nn.Module):
    """Takes one width only, and its loop fixes the height in each exported graph."""

    def __init__(self, linear):
        super().__init__()
        self.linear = linear

    def forward(self, x):
        return sum(self.linear(x[i]) for i in range(len(x)))


linear = nn.Linear(10, 3)
heads = df.FlowGraph([Head.fnode(linear).options(replicas=2)(images)])
batches = [torch.rand(10, rows).T for rows in (2, 3, 3, 2, 2, 3)]
for batch, result in zip(batches, heads.map(batches), strict=True):
    torch.testing.assert_close(result, linear(batch).sum(0))
assert "for the shapes [[2, 9]]" in str(raises(df.NodeError, heads, torch.rand(2, 9)))


@df.npu_model(optimize_level=2, input_descs=[df.TensorDesc(df.DT_FLOAT, [1])])
class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


error = raises(df.GraphError, df.FlowGraph([Branching.fnode()(images)]).start)
assert "torch.export cannot make a graph of Branching" in str(error)
