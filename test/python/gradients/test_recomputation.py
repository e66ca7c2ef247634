"""Activations that are computed again: under `memory_limit`, and in checkpointed regions."""

import contextlib
import copy
import functools
import io
import os
import re

import pytest
import torch
import transformers
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import shardc
from comparison import assert_same, assert_traffic_is_as_listed
from shardc import Mesh, Shard

ONE = Mesh(dp=1)
WIDTH = 32


class Block(nn.Module):
    def __init__(self, dropout=0.0, top_k=False):
        super().__init__()
        self.norm, self.top_k = nn.LayerNorm(WIDTH), top_k
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        hidden = self.dropout(nn.functional.silu(self.up(x)))
        if self.top_k:
            hidden = hidden * hidden.topk(3).values.sum(-1, keepdim=True).tanh()
        return x + self.down(hidden)


class Blocks(nn.Module):
    """`run(blocks, x)` applies the blocks."""

    def __init__(self, count=6, run=lambda blocks, x: blocks(x), **options):
        super().__init__()
        self.blocks, self.run = nn.Sequential(*(Block(**options) for _ in range(count))), run

    def forward(self, x):
        return self.run(self.blocks, x).square().mean()


def draw(batch=2, length=64):
    return torch.randn(batch, length, WIDTH)


def differentiate(model, *args, mesh=ONE, **options):
    program = shardc.compile(model, args, mesh, grad=["*"], **options)
    program.seed = 7
    return program


def eager_gradients(model, *args):
    loss = model(*args)
    names, parameters = zip(*model.named_parameters(), strict=True)
    return loss, dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))


def assert_same_bits(actual, expected):
    assert_same(actual, expected, rtol=0, atol=0)


def count_temporaries(program):
    return program.peak_bytes - 2 * program.parameter_bytes


def explain(program):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        program.explain()
    return text.getvalue()


def least_limit(model, *args, **options):
    with pytest.raises(shardc.Error, match="cannot be met") as refusal:
        differentiate(model, *args, memory_limit=1, **options)
    return int(re.search(r"needs (\d+) bytes", str(refusal.value))[1])


def test_a_lower_limit_repeats_more_and_gives_the_same_bits():
    model, x = Blocks(), draw()
    free = differentiate(model, x)
    expected, added = free(x), {}
    for share in (0.8, 0.55, 0.33):
        limit = free.peak_bytes - int((1 - share) * count_temporaries(free))
        program = differentiate(model, x, memory_limit=limit)
        assert program.peak_bytes <= limit
        assert_same_bits(program(x), expected)
        added[share] = program.flops / free.flops - 1
        assert "computed again, for the memory limit" in explain(program)
    assert added[0.8] < added[0.55] < added[0.33] < 0.4
    assert "computed again" not in explain(free)


@pytest.mark.targets("cpu", "cuda")
def test_random_draws_and_choices_repeat_at_the_least_limit():
    model, x = Blocks(3, dropout=0.5, top_k=True), draw(2, 16)
    free = differentiate(model, x)
    limit = least_limit(model, x)
    program = differentiate(model, x, memory_limit=limit)
    assert program.peak_bytes <= limit
    assert count_temporaries(program) < 0.6 * count_temporaries(free)
    for _ in range(2):  # The key advances.
        assert_same_bits(program(x), free(x))


@pytest.mark.parametrize("microbatches", [1, 2])
def test_a_training_step_repeats_nothing_from_updated_weights(microbatches):
    model, x = Blocks(3, dropout=0.25), draw(4)

    def start(limit):
        trainer = shardc.compile_training(
            model,
            (x,),
            ONE,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
            microbatches=microbatches,
            memory_limit=limit,
        )
        trainer.program.seed = 7
        return trainer

    free = start(None)
    tight = start(free.program.peak_bytes * 7 // 10)
    assert tight.program.flops > free.program.flops
    for _ in range(2):
        assert_same_bits(tight.step(x), free.step(x))
    assert_same_bits(tight.state_dict(), free.state_dict())


def test_repeated_collectives_are_listed():
    model, x = Blocks(4), draw()
    plan = {"*.up.*": Shard(0), "*.down.weight": Shard(1)}
    options = {"mesh": Mesh(tp=2), "param_placements": plan}
    free = differentiate(model, x, **options)
    some = differentiate(model, x, memory_limit=0.8001 * free.peak_bytes, **options)
    assert len(some.collectives) == len(free.collectives)
    least = differentiate(model, x, memory_limit=least_limit(model, x, **options), **options)
    assert_traffic_is_as_listed(least, lambda: least(x))
    assert_same_bits(least(x), free(x))


def each(**options):
    def run(blocks, x):
        for block in blocks:
            x = checkpoint(block, x, **options)
        return x

    return run


def nested(blocks, x):
    for pair in (blocks[:2], blocks[2:4], blocks[4:]):
        x = checkpoint(each(use_reentrant=True), pair, x, use_reentrant=False)
    return x


@functools.cache
def run_without_checkpoints():
    model, x = Blocks(dropout=0.25), draw()
    program = differentiate(model, x)
    return model, x, program, program(x)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "run",
    [
        pytest.param(each(use_reentrant=False), id="plain"),
        pytest.param(each(use_reentrant=True, preserve_rng_state=False), id="reentrant"),
        pytest.param(
            lambda blocks, x: checkpoint_sequential(blocks, 3, x, use_reentrant=False),
            id="sequential",
        ),
        pytest.param(nested, id="nested"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_checkpointed_regions_are_computed_again(run):
    plain, x, free, expected = run_without_checkpoints()
    marked = copy.deepcopy(plain)
    marked.run = run
    program = differentiate(marked, x)
    assert_same(program(x), expected)
    assert count_temporaries(program) < 0.55 * count_temporaries(free)
    assert 1.1 < program.flops / free.flops < 1.6
    assert "computes this checkpointed region again" in explain(program)


def test_a_checkpointed_region_runs_in_microbatches():
    model, x = Blocks(3, each(use_reentrant=False)), draw(4)
    whole, sliced = (differentiate(model, x, microbatches=count) for count in (1, 2))
    assert_same(sliced(x), eager_gradients(model, x))
    assert sliced.flops == whole.flops
    assert count_temporaries(sliced) < 0.7 * count_temporaries(whole)


def test_a_checkpointed_region_repeats_its_collectives_in_the_backward_pass():
    model, x = Blocks(4, each(use_reentrant=False), top_k=True), draw(1, 16)
    plan = {"*.up.*": Shard(0), "*.down.weight": Shard(1), "*.out.weight": Shard(1)}
    program = differentiate(model, x, mesh=Mesh(tp=2), param_placements=plan)
    assert_same(program(x), eager_gradients(model, x), rtol=1e-3, atol=1e-5)
    model.run = lambda blocks, x: blocks(x)
    free = differentiate(model, x, mesh=Mesh(tp=2), param_placements=plan)
    assert len(program.collectives) > len(free.collectives)
    assert count_temporaries(program) < 0.7 * count_temporaries(free)


@pytest.mark.parametrize("around_the_scan", [False, True])
def test_checkpoints_and_scans_nest(around_the_scan):
    def layer(x, w):
        return (x @ w).tanh() @ w.T

    def stack(x, ws, is_marked):
        def body(x, w):
            return checkpoint(layer, x, w, use_reentrant=False) if is_marked else layer(x, w), []

        return scan(body, x, ws)[0]

    def loss(x, ws):
        if around_the_scan:
            return checkpoint(stack, x, ws, False, use_reentrant=False).square().sum()
        return stack(x, ws, True).square().sum()

    args = torch.randn(64, 8), torch.randn(5, 8, 64) / 8
    program = shardc.compile(loss, args, ONE, grad=[0, 1])
    free = shardc.compile(lambda *xs: stack(*xs, False).square().sum(), args, ONE, grad=[0, 1])
    assert_same(program(*args), free(*args))
    assert program.flops > free.flops
    assert around_the_scan or program.peak_bytes < 0.7 * free.peak_bytes


class CausalLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, labels=ids, use_cache=False).loss


def test_gradient_checkpointing_of_transformers():
    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=4, vocab_size=50)
    model, ids = CausalLoss(transformers.LlamaForCausalLM(config)), torch.randint(50, (2, 64))
    free, expected = differentiate(model, ids), eager_gradients(model, ids)
    model.model.gradient_checkpointing_enable()
    program = differentiate(model, ids)
    assert_same(program(ids), expected)
    assert count_temporaries(program) < 0.55 * count_temporaries(free)
    assert 1.15 < program.flops / free.flops < 1.34


def test_attention_with_dropout_keeps_no_scores_for_its_gradient():
    def loss(x, layers):
        for _ in range(layers):
            x = nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return x.square().sum()

    x = torch.randn(1, 1, 256, 4)
    one, six = (shardc.compile(loss, (x, layers), ONE, grad=[0]) for layers in (1, 6))
    assert six.peak_bytes - one.peak_bytes < 256 * 256 * 4


@pytest.mark.targets("cuda")
@pytest.mark.parametrize(("gigabytes", "most_repeated"), [(80, 0.0), (40, 0.06)])
@pytest.mark.skipif("SHARDC_LARGE_MODELS" not in os.environ, reason="takes half a minute")
def test_llama_8b_trains_on_eight_gpus(gigabytes, most_repeated):
    layers, width, inner, vocabulary, tokens = 32, 4096, 14336, 128256, 8192
    config = transformers.LlamaConfig(
        vocab_size=vocabulary, hidden_size=width, intermediate_size=inner, num_key_value_heads=8
    )
    with torch.device("meta"):
        model = CausalLoss(transformers.LlamaForCausalLM(config))
        ids = torch.empty(8, tokens, dtype=torch.int64)
    program = shardc.compile_training(
        model,
        (ids,),
        Mesh(dp=8),
        optimizer=torch.optim.AdamW(model.parameters()),
        max_grad_norm=1.0,
        compute_dtype=torch.bfloat16,
        in_placements=[Shard(0)],
        param_placements={"*": Shard(0)},
        memory_limit=gigabytes * 1e9,
        target="cuda",
    ).program
    layer = width * (2.5 * width + 3 * inner + 2 * tokens)
    needed = 6 * tokens * (layers * layer + vocabulary * width)
    assert program.peak_bytes <= gigabytes * 1e9
    assert -1e-3 < program.flops / needed - 1 < most_repeated + 1e-3
