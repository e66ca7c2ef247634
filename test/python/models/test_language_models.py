"""Unedited Hugging Face models: small ones with awkward sizes, and pretrained GPT-2."""

import pytest
import torch
import transformers
from torch.export import Dim

import shardc
from comparison import assert_same, assert_traffic_is_as_listed
from shardc import Mesh, Replicate, Shard

LAYERS, VOCABULARY = 2, 101
NO_CACHE = {"use_cache": False}
GPT2_PLAN = {
    "*.wte.weight": Shard(0),
    "*.c_attn.weight": Shard(1),
    "*.c_fc.weight": Shard(1),
    "*.c_proj.weight": Shard(0),
}
LLAMA_PLAN = {
    "*.embed_tokens.weight": Shard(0),
    "*.[qkv]_proj.weight": Shard(0),
    "*.gate_proj.weight": Shard(0),
    "*.up_proj.weight": Shard(0),
    "*.o_proj.weight": Shard(1),
    "*.down_proj.weight": Shard(1),
}

each_model = pytest.mark.parametrize("name", ["gpt2", "llama"])


def build(name, attention="sdpa"):
    """Returns a model with random weights, and its tensor-parallel plan."""
    common = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    if name == "gpt2":
        config = transformers.GPT2Config(n_layer=LAYERS, n_head=6, n_embd=48, **common)
    else:
        config = transformers.LlamaConfig(
            num_hidden_layers=LAYERS,
            num_attention_heads=9,
            num_key_value_heads=3,
            hidden_size=72,
            intermediate_size=125,
            tie_word_embeddings=True,
            **common,
        )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for parameter in model.requires_grad_(False).parameters():
        parameter += torch.randn_like(parameter) * 0.05  # A zero bias could be added twice.
    return model.eval(), GPT2_PLAN if name == "gpt2" else LLAMA_PLAN


def tokens(batch=3, length=11):
    return torch.randint(VOCABULARY, (batch, length))


def padded_batch(batch, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    ids, labels = tokens(batch, length), tokens(batch, length).masked_fill(~mask, -100)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels, **NO_CACHE}


def on_second_axis(plan):
    return {pattern: [Replicate(), split] for pattern, split in plan.items()}


@pytest.mark.parametrize(("name", "ranks"), [("gpt2", 4), ("llama", 2), ("llama", 4)])
def test_tensor_parallel(name, ranks):
    model, plan = build(name)
    program = shardc.compile(
        model, (tokens(),), Mesh(tp=ranks), kwargs=NO_CACHE, param_placements=plan
    )
    ids = tokens()
    result, expected = program(ids), model(ids, **NO_CACHE)
    assert type(result) is type(expected)
    assert_same(result, expected)
    assert 0 < len(program.collectives) <= 2 * LAYERS + 1
    assert_traffic_is_as_listed(program, lambda: program(ids))
    for collective in program.collectives:
        assert "/transformers/" in collective.location


@each_model
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_data_and_tensor_parallel_with_padding_and_labels(name, attention):
    model, plan = build(name, attention)
    program = shardc.compile(
        model,
        (),
        Mesh(dp=2, tp=2),
        kwargs=padded_batch(3, 11),
        in_placements=[[Shard(0), Replicate()]] * 3,
        param_placements=on_second_axis(plan),
    )
    batch = padded_batch(3, 11)
    assert_same(program(**batch), model(**batch))


@pytest.mark.parametrize(("name", "is_padded"), [("gpt2", True), ("llama", False), ("llama", True)])
@pytest.mark.filterwarnings("error:the model computes something else")
def test_one_program_takes_any_batch_and_length(name, is_padded):
    def arguments(batch, length):
        plain = {"input_ids": tokens(batch, length), **NO_CACHE}
        return padded_batch(batch, length) if is_padded else plain

    model, plan = build(name)
    sizes = {0: Dim("batch", max=8), 1: Dim("length", max=32)}
    example = arguments(3, 11)
    program = shardc.compile(
        model,
        (),
        Mesh(dp=2, tp=2),
        kwargs=example,
        dynamic_shapes={key: None if key in NO_CACHE else sizes for key in example},
        in_placements=[[Shard(0), Replicate()]],
        param_placements=on_second_axis(plan),
    )
    for shape in ((1, 1), (1, 9), (4, 1), (5, 7), (8, 32)):
        batch = arguments(*shape)
        assert_same(program(**batch), model(**batch))


@each_model
def test_bf16_is_as_accurate_as_in_pytorch(name):
    model, plan = build(name)
    model.bfloat16()
    ids = tokens()
    program = shardc.compile(model, (ids,), Mesh(tp=2), kwargs=NO_CACHE, param_placements=plan)
    ours, theirs = program(ids).logits, model(ids).logits
    exact = model.float()(ids).logits
    assert ours.dtype == torch.bfloat16
    assert (ours - exact).norm() <= 1.5 * (theirs - exact).norm()


@pytest.fixture(scope="module")
def pretrained():
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("ranks", [3, 4])
def test_pretrained_gpt2(pretrained, ranks):
    ids = torch.randint(pretrained.config.vocab_size, (1, 16))
    program = shardc.compile(
        pretrained, (ids,), Mesh(tp=ranks), kwargs=NO_CACHE, param_placements=GPT2_PLAN
    )
    # The logits are near -100, where one step of f32 is 1e-5.
    assert_same(program(ids).logits, pretrained(ids).logits, rtol=0, atol=1e-3)
    assert len(program.collectives) <= 25
    share = program.parameter_bytes / sum(p.nbytes for p in pretrained.parameters())
    assert 1 / ranks <= share <= 1 / ranks + 0.01
    assert_traffic_is_as_listed(program, lambda: program(ids))


@each_model
def test_a_padded_batch_needs_no_collective(name):
    model, _ = build(name)
    batch = padded_batch(4, 11)
    del batch["labels"]
    program = shardc.compile(model, (), Mesh(dp=2), kwargs=batch, in_placements=[Shard(0)] * 2)
    assert_same(program(**batch), model(**batch))
    assert not program.collectives
