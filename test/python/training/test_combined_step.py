"""Microbatches, chunks, mixed precision and memory limits, where they meet in one step."""

import copy
import warnings

import pytest
import torch
import transformers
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


@pytest.mark.filterwarnings("error::shardc.GatherWarning")
def test_all_ways_to_save_memory_give_the_plain_step():
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=16,
        intermediate_size=2048,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_dropout=0.3,
        tie_word_embeddings=True,
    )
    model = Model(
        lambda self, x: self.llama(x, labels=x, use_cache=False).loss,
        llama=transformers.LlamaForCausalLM(config),
    ).train()
    # A slice has 544 tokens on a rank, which is more than a chunk.
    tokens, before = torch.randint(64, (102, 32)), copy.deepcopy(model.state_dict())
    plain = compile_step(model, tokens, 1, compute_dtype=torch.bfloat16)

    model.llama.gradient_checkpointing_enable()
    options = {**FSDP, "compute_dtype": torch.bfloat16, "microbatches": 3}
    limit = compile_step(model, tokens, **options).program.peak_bytes - 1
    frugal = compile_step(model, tokens, memory_limit=limit, **options)
    assert frugal.program.peak_bytes <= limit
    assert frugal.program.flops * 2 > plain.program.flops

    plain.program.seed = frugal.program.seed = 3
    torch.testing.assert_close(frugal.step(tokens), plain.step(tokens), rtol=1e-4, atol=0)
    actual, expected = frugal.state_dict(), plain.state_dict()
    for name, old in before.items():
        assert (actual[name] - expected[name]).norm() < 0.01 * (old - expected[name]).norm(), name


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
