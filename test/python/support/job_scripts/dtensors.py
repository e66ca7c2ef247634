"""Each of four processes runs this, with torch.distributed."""

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

import shardc

distributed.init_process_group("gloo")
rank, mesh = distributed.get_rank(), init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
torch.manual_seed(0)


def model(x, w):
    y = x @ w
    return y.square().mean(), y, x.softmax(1)


x, w = torch.randn(5, 7), torch.randn(7, 3)
split_x = distribute_tensor(x, mesh, [Shard(0), Shard(1)])
split_w = distribute_tensor(w, mesh, [Replicate(), Shard(0)])
program = shardc.compile(
    model,
    (split_x, split_w),
    shardc.Mesh(dp=2, tp=2),
    out_placements=[None, [shardc.Shard(0), shardc.Partial()], [shardc.Shard(0), shardc.Shard(0)]],
    grad=[1],
)
assert program.rank == rank
with CommDebugMode() as torch_traffic:
    results, grads = program(split_x, split_w)
assert torch_traffic.get_total_counts() == 0
assert results[1].placements == (Shard(0), Partial())
assert results[2].to_local().shape == ([2, 1, 1, 1][rank], 7)
assert grads[1].placements == split_w.placements
assert_close([result.full_tensor() for result in results], model(x, w))
assert_close(grads[1].full_tensor(), torch.func.grad(lambda w: model(x, w)[0])(w))
assert_close(program(split_x, w)[0][1].full_tensor(), x @ w)

with pytest.raises(shardc.Error, match="redistribute it"):
    program(split_x.redistribute(mesh, [Shard(1), Shard(0)]), split_w)
transposed = DeviceMesh("cpu", [[0, 2], [1, 3]])
with pytest.raises(shardc.Error, match="in the DeviceMesh of argument 'x'"):
    program(distribute_tensor(x, transposed, [Shard(0), Shard(1)]), w)

# Each row of the mesh runs a program of its own, on a result of the first.
row = mesh["tp"]
partial = DTensor.from_local(results[1].to_local()[:2], row, [Partial()])
rectify = shardc.compile(torch.relu, (partial,), shardc.Mesh(tp=2), process_group=row.get_group())
assert rectify.rank == rank % 2
assert_close(rectify(partial).full_tensor(), (x @ w).chunk(2)[rank // 2][:2].relu())

# A DeviceMesh is a mesh too, even a slice of one, or one that has the processes in another order.
for part, placements in [(mesh["dp"], [Shard(1)]), (transposed, [Shard(0), Shard(1)])]:
    split = distribute_tensor(x, part, placements)
    assert_close(
        shardc.compile(lambda x: x.softmax(1), (split,), part)(split).full_tensor(), x.softmax(1)
    )

distributed.destroy_process_group()
print(f"rank {rank} is done")
