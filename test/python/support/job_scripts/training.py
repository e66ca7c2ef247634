"""Each of two processes runs this, with torch.distributed."""

import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing import assert_close

import shardc
from resumed_model import Model, draw, make_optimizer

distributed.init_process_group("gloo")
# The mesh numbers the processes backwards.
mesh = DeviceMesh("cpu", [1, 0], mesh_dim_names=("dp",))
[rank] = mesh.get_coordinate()
torch.manual_seed(0)
model = Model(words=20_001)


def start(mesh, **options):
    return shardc.compile_training(
        model,
        (draw(0),),
        mesh,
        optimizer=make_optimizer(model),
        max_grad_norm=1.0,
        in_placements=[Shard(0)],
        param_placements={"*.weight": Shard(0)},
        **options,
    )


def take_own_rows(step):
    rows = draw(step).chunk(2)[rank]
    if step % 2:
        return shardc.LocalShard(rows, (7, 5), Shard(0))
    return DTensor.from_local(rows, mesh, [Shard(0)], shape=(7, 5), stride=(5, 1))


def count_bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])


job, threads = start(mesh), start(shardc.Mesh(dp=2), transport="threads")
assert job.program.rank == rank
for step in range(4):
    assert_close(job.step(take_own_rows(step)).item(), threads.step(draw(step)).item())
    assert_close(job.grad_norm, threads.grad_norm)
assert_close(job.state_dict(), threads.state_dict())

job.save_checkpoint("checkpoint", extra=rank)
losses = [float(job.step(take_own_rows(step))) for step in (4, 5)]
before = count_bytes_read()
assert job.load_checkpoint("checkpoint") == 0
# A rank checks half of the checkpoint, and loads half.
size = sum(path.stat().st_size for path in Path("checkpoint").iterdir())
assert 0.95 * size < count_bytes_read() - before < 1.05 * size
job.save_pretrained("model")
assert_close(load_file("model/model.safetensors"), dict(job.state_dict()))
assert [float(job.step(take_own_rows(step))) for step in (4, 5)] == losses
threads.load_checkpoint("checkpoint")
assert_close(float(threads.step(draw(4))), losses[0], rtol=1e-5, atol=0)

# What fails on one process fails on both, and leaves them in step.
with pytest.raises(shardc.Error, match=r"cannot save to .*File exists"):
    job.save_pretrained("model/model.safetensors")
with pytest.raises(shardc.Error, match="extra is a set"):
    job.save_checkpoint("checkpoint", extra=set() if rank else None)
state = job.state_dict()
if rank == 0:
    [path] = Path("checkpoint").glob("*rank1*")
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
distributed.barrier()
with pytest.raises(shardc.Error, match=r"rank1\.safetensors' is damaged"):
    job.load_checkpoint("checkpoint")
assert_close(job.state_dict(), state, rtol=0, atol=0)

distributed.destroy_process_group()
print(f"rank {rank} is done")
