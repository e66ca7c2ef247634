"""Microbatches, chunks, mixed precision and memory limits, where they meet in one step."""

import warnings

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.optim import SGD

import shardc
from comparison import Model
from shardc import Mesh, Shard

pytestmark = pytest.mark.cpu_only

FSDP = {"in_placements": [Shard(0)], "param_placements": {"*": Shard(0)}}


def compile_step(model, x, ranks=2, **options):
    optimizer = SGD([each for each in model.parameters() if each.requires_grad], lr=1)
    return shardc.compile_training(model, (x,), Mesh(dp=ranks), optimizer=optimizer, **options)


def test_a_limit_that_is_met_anyway_changes_nothing():
    layers = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    model = Model(lambda self, x: self.layers(x).square().mean(), layers=layers)
    x, options = torch.randn(16, 64), {**FSDP, "microbatches": 2}
    free = compile_step(model, x, 4, **options).program
    met, tight = (
        compile_step(model, x, 4, memory_limit=free.peak_bytes - less, **options).program
        for less in (0, 1000)
    )
    assert (met.collectives, met.peak_bytes) == (free.collectives, free.peak_bytes)
    assert tight.peak_bytes <= free.peak_bytes - 1000


def test_a_frozen_weight_may_be_fully_sharded():
    layers = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8).requires_grad_(False))
    model = Model(lambda self, x: self.layers(x).square().mean(), layers=layers)
    x = torch.randn(64, 8)
    with warnings.catch_warnings(action="error", category=shardc.GatherWarning):
        trainer = compile_step(model, x, **FSDP)
    torch.testing.assert_close(trainer.step(x), model(x))


def test_a_scan_adds_in_its_own_order():
    def add_up(start, xs):
        return scan(lambda total, x: (total + (x[0] + x[1]), x[0].clone()), start, xs)[0]

    args = torch.ones(4), torch.tensor([1e8, -1e8]).view(1, 2, 1).repeat(3, 1, 4)
    assert shardc.compile(add_up, args, Mesh(dp=1))(*args).equal(torch.ones(4))


@pytest.mark.parametrize("microbatches", [1, 2])
def test_the_gradient_of_a_weight_in_a_scan_adds_up_in_f32(microbatches):
    """In bf16, 256 + 1 is 256."""

    def loss(self, x):
        def step(total, row):
            return total + self.linear(row).float(), row.clone()

        return scan(step, torch.zeros(2, 2), x.transpose(0, 1))[0].sum()

    model, x = Model(loss, linear=nn.Linear(2, 2, bias=False)), torch.ones(2, 301, 2)
    trainer = compile_step(model, x, 1, compute_dtype=torch.bfloat16, microbatches=microbatches)
    trainer.step(x)
    assert trainer.state_dict()["linear.weight"].equal(model.linear.weight - 602)
