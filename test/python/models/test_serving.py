"""Prefill and decode of Hugging Face language models, against transformers."""

import copy
import functools

import pytest
import torch
import transformers

import shardc
from comparison import assert_same
from served_models import (
    LENGTH,
    ROWS,
    VOCABULARY,
    assert_logits,
    build,
    compile_model,
    decode_and_compare,
    greedy,
    next_logits,
    prefill_and_compare,
    prompts_of,
)
from shardc import Mesh
from shardc._llm.source import MODEL_TYPES


def state_of(compiled):
    program = compiled.program
    return {name: program._instance.get_weight(name) for name in program._executable.state}


@functools.cache
def shared(target):
    """Three groups of heads on two ranks. The last token's embedding is NaN."""
    model = build(tie_word_embeddings=False)
    model.get_input_embeddings().weight[-1] = torch.nan
    return compile_model(model, Mesh(tp=2), target=target), model


on_both = pytest.mark.targets("cpu", "cuda")


@on_both
def test_any_batch_and_lengths(target):
    compiled, model = shared(target)
    for lengths in ([1], [7], [1, 1], [3, 1, 9, 2, 5]):
        decode_and_compare(compiled, model, prefill_and_compare(compiled, model, *lengths), 2)
    prefill_and_compare(compiled, model, LENGTH)
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, LENGTH - 1))


@on_both
def test_rows_are_refilled_paused_and_cut_back(target):
    compiled, model = shared(target)
    rows = prefill_and_compare(compiled, model, 4, 9, 2)
    decode_and_compare(compiled, model, rows[:2])
    rows[1], rows[0] = fresh = prompts_of(3, 6)
    assert_logits(compiled.prefill(fresh, rows=[1, 0]), model, fresh)
    decode_and_compare(compiled, model, rows)
    rows[0], rows[1] = rows[0][:2], []
    decode_and_compare(compiled, model, rows)


@on_both
def test_stale_entries_reach_no_result(target):
    compiled, model = shared(target)
    _, logits = compiled.prefill([[VOCABULARY - 1] * 12] * 2)
    assert logits.isnan().all()
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 2, 9), 2)

    caches = {name: x for name, x in state_of(compiled).items() if x.is_floating_point()}
    compiled.program.update_weights({name: x.fill_(torch.nan) for name, x in caches.items()})
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 8, 1), 2)


def i64(*values):
    return torch.tensor(values)


PREFILL = {
    "tokens": i64([1, 2, 3], [4, 5, 6]),
    "lengths": i64(3, 2),
    "rows": i64(1, 0),
    "temperatures": torch.zeros(2),
    "seeds": i64(0, 0),
}
DECODE = {
    "tokens": i64(1, 2),
    "positions": i64(4, 6),
    "filled": torch.tensor(7),
    "temperatures": torch.zeros(2),
    "seeds": i64(0, 0),
}
BAD_REQUESTS = [
    ("prefill", {"tokens": i64([1, 2, 3], [4, VOCABULARY, 6])}, r"token is outside \[0, 101\)"),
    ("prefill", {"tokens": i64([1, 2, -1], [4, 5, 6])}, "token is outside"),
    ("prefill", {"tokens": torch.zeros(2, LENGTH + 1).long()}, "1 <= length <= 40"),
    ("prefill", {"tokens": torch.zeros(ROWS + 1, 3).long()}, "1 <= batch <= 5"),
    ("prefill", {"lengths": i64(3, 4)}, "a length is"),
    ("prefill", {"lengths": i64(0, 2)}, "a length is"),
    ("prefill", {"lengths": i64(3)}, r"'lengths'.* must be i64\[2\]"),
    ("prefill", {"rows": i64(0, ROWS)}, r"row is outside \[0, 5\)"),
    ("prefill", {"rows": i64(1, 1)}, "same row"),
    ("prefill", {"temperatures": torch.tensor([0.0, -1.0])}, "temperature"),
    ("decode", {"tokens": i64(1, 2**40)}, "token is outside"),
    ("decode", {"tokens": torch.ones(2)}, "'tokens'.* but is f32"),
    ("decode", {"positions": i64(4, -1)}, r"position is outside \[0, 40\)"),
    ("decode", {"positions": i64(LENGTH, 6)}, "position is outside"),
    ("decode", {"positions": i64(5, 6)}, "leaves a gap"),
    ("decode", {"filled": torch.tensor(6)}, "not below 'filled'"),
    ("decode", {"filled": torch.tensor(LENGTH + 1)}, "from 1 to 40, but is 41"),
    ("decode", {"temperatures": torch.tensor([torch.nan, 0.0])}, "temperature"),
    ("decode", {"temperatures": torch.tensor([torch.inf, 0.0])}, "temperature"),
]


def assert_bad_requests_change_nothing(compiled, model):
    rows = prefill_and_compare(compiled, model, 4, 6)
    before = state_of(compiled)
    for entry, changes, message in BAD_REQUESTS:
        with pytest.raises(shardc.Error, match=message):
            compiled.program.entry(entry)(**{"prefill": PREFILL, "decode": DECODE}[entry] | changes)
    assert_same(state_of(compiled), before, rtol=0, atol=0)
    decode_and_compare(compiled, model, rows)


@on_both
def test_a_bad_request_changes_nothing(target):
    assert_bad_requests_change_nothing(*shared(target))


def test_padding_is_ignored():
    compiled, model = shared("cpu")
    padded = PREFILL | {"tokens": i64([1, 2, 3], [4, 5, -7])}
    assert_logits(compiled.program.entry("prefill")(**padded), model, [[1, 2, 3], [4, 5]])


def test_greedy_tokens_are_those_of_transformers(target):
    model = build("gpt2", heads=3, tie_word_embeddings=False)
    model.transformer.wpe.weight *= 20  # Or else it soon repeats one token.
    compiled = compile_model(model, Mesh(tp=2), max_length=80, logits=False, target=target)
    prompts = prompts_of(1, 5, 16)
    expected = [greedy(model, prompt, 64) for prompt in prompts]
    assert min(len(set(tokens)) for tokens in expected) > 5
    assert compiled.generate(prompts, 64) == expected


def test_more_prompts_than_rows_and_stop_tokens():
    compiled, model = shared("cpu")
    prompts, stops = prompts_of(*range(1, 13)), [*range(0, VOCABULARY, 7), VOCABULARY - 1]
    expected = [greedy(model, prompt, 6) for prompt in prompts]
    for tokens in expected:
        del tokens[next((i + 1 for i, x in enumerate(tokens) if x in stops), 6) :]
    assert len(set(map(len, expected))) > 2
    assert compiled.generate(prompts, 6, stop_tokens=stops) == expected


def test_a_temperature_samples_the_softmax_on_any_row():
    compiled, model = shared("cpu")
    prompt, temperature, count = [3, 1, 4], 1.3, 3000

    def draw(first):
        seeds = range(first, first + ROWS)
        return compiled.prefill([prompt] * ROWS, temperature=temperature, seed=seeds)[0]

    draws = torch.cat([draw(first) for first in range(0, count, ROWS)])
    expected = (next_logits(model, [prompt])[0] / temperature).softmax(0) * count
    assert expected.max() < count / 2
    errors = draws.bincount(minlength=VOCABULARY) - expected
    assert (errors.abs() <= 5 * expected.sqrt() + 2).all()
    assert_same(draw(2), draws[2 : 2 + ROWS])

    # Decoding the prompt's last token again draws the same, and a later position does not.
    again = compiled.decode([4] * ROWS, [2] * ROWS, temperature=temperature, seed=range(ROWS))
    assert_same(again[0], draws[:ROWS])
    [tokens] = compiled.generate([prompt], 8, temperature=1e6, stop_tokens=[VOCABULARY - 1])
    assert len(set(tokens)) > 4


@pytest.mark.parametrize(
    ("mesh", "heads", "groups"),
    [(Mesh(tp=4), 4, 2), (Mesh(tp=3), 4, 1), (Mesh(dp=3, tp=2), 6, 3)],
    ids=["fewer_groups_than_ranks", "one_group", "dp_and_tp"],
)
def test_meshes(mesh, heads, groups, target):
    model = build(heads=heads, groups=groups, layers=1)
    # Only where ranks must share a group of queries is a gather not by design.
    is_strict = groups == 1 or groups >= mesh.axes.get("tp", 1)
    compiled = compile_model(model, mesh, logits=True, target=target, strict=is_strict)
    for lengths in ([1], [3, 8, 1], [2, 1, 4, 3, 6]):
        rows = prefill_and_compare(compiled, model, *lengths)
        decode_and_compare(compiled, model, rows[:1])
        decode_and_compare(compiled, model, rows)
    assert_bad_requests_change_nothing(compiled, model)

    # No part of the cache travels: a layer sums its two outputs, for the rows of one replica.
    rows, tp = -(-ROWS // mesh.axes.get("dp", 1)), mesh.axes.get("tp", 1)
    large = [x for x in compiled.program.collectives if x.input_bytes > 8 * ROWS * 2]
    sums = [(x.group_size, x.input_bytes) for x in large if x.kind == "all_reduce"]
    assert sums == [(tp, rows * heads * 8 * 4)] * 3
    assert len(large) - len(sums) <= ("dp" in mesh.axes)  # The logits, which this asks for.


def test_only_sums_and_the_best_tokens_travel():
    # Phi-3 projects queries, keys and values at once, in parts of unequal sizes.
    compiled = compile_model(build("phi3", vocab_size=20000), Mesh(tp=2), logits=False)
    for entry, tokens in (("decode", ROWS), ("prefill", ROWS * LENGTH)):
        *sums, best = compiled.program.entry(entry).collectives
        assert [(x.kind, x.input_bytes) for x in sums] == [("all_reduce", tokens * 48 * 4)] * 5
        assert (best.kind, best.input_bytes) == ("all_gather", ROWS * (4 + 8))
    # With all switches on, `step` still sends nothing as large as a rank's logits.
    sent = [x.input_bytes for x in compiled.program.entry("step").collectives[5:]]
    assert max(sent) < ROWS * 10000 * 4
    # The logits of every token would take more than this alone.
    assert compiled.program.entry("prefill").flops < 2 * ROWS * LENGTH * 48 * 10000


@on_both
def test_halves_are_as_accurate_as_in_pytorch(target):
    dtype = torch.bfloat16 if target == "cuda" else torch.float16
    model = build().to(dtype)
    compiled = compile_model(model, Mesh(tp=2), target=target)
    rows = prompts_of(9, 2, 5)
    _, first = compiled.prefill([row[:-1] for row in rows])
    _, second = compiled.decode([row[-1] for row in rows], [len(row) - 1 for row in rows])
    rows = [row[:-1] for row in rows] + rows
    ours, theirs = torch.cat([first, second]), next_logits(model, rows)
    exact = next_logits(model.float(), rows)
    assert ours.dtype == dtype
    assert (ours - exact).norm() <= 1.5 * (theirs - exact).norm()


WINDOWS = {
    "gemma2": {"layers": 2, "attn_logit_softcapping": 0.5, "attn_implementation": "eager"},
    "gpt_oss": {"layers": 2, "num_local_experts": 6, "intermediate_size": 12},
    "mixtral": {"num_local_experts": 4, "intermediate_size": 12},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"], "layers": 2},
    "qwen2": {"use_sliding_window": True, "max_window_layers": 0},
    "qwen3": {"use_sliding_window": True, "max_window_layers": 0},
    "smollm3": {"use_sliding_window": True, "no_rope_layer_interval": 2, "layers": 2},
    **{kind: {} for kind in ("mistral", "phi3", "starcoder2")},
}


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_each_type_from_its_checkpoint(kind, tmp_path):
    window = {"sliding_window": 4, **WINDOWS[kind]} if kind in WINDOWS else {}
    model = build(kind, **{"layers": 1} | window)
    model.save_pretrained(tmp_path)
    compiled = compile_model(tmp_path, Mesh(tp=2))
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 1))
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 9, 3), 3)
    assert compiled.program.parameter_bytes < 0.7 * sum(x.nbytes for x in model.parameters())
    kinds = [x.kind for x in compiled.program.collectives]
    if kind in ("gpt_oss", "mixtral", "qwen3_moe"):
        assert kinds == ["all_reduce"] * (2 * model.config.num_hidden_layers + 1) + ["all_gather"]


def test_saving_and_loading_with_a_bare_checkpoint_in_several_files(tmp_path):
    model = build("gpt2").bfloat16()
    model.transformer.save_pretrained(tmp_path / "model", max_shard_size="20KB")
    assert len(list(tmp_path.glob("model/*.safetensors"))) > 2
    compiled = compile_model(model.config, Mesh(tp=3))
    with pytest.raises(shardc.Error, match="neither loaded nor set"):
        compiled.prefill([[1]])
    compiled.save(tmp_path / "m.shard")

    loaded = shardc.load_language_model(tmp_path / "m.shard", tmp_path / "model")
    assert (loaded.max_batch, loaded.max_length, loaded.vocab_size) == (ROWS, LENGTH, VOCABULARY)
    decode_and_compare(loaded, model.float(), prefill_and_compare(loaded, model.float(), 5, 2))


def test_the_user_s_model_is_left_as_it_was():
    model = build("phi3", layers=1).train()
    names = list(model.state_dict())
    compiled = compile_model(model, Mesh(tp=3), max_batch=1, max_prompt=1)
    assert model.training
    assert (model.config._attn_implementation, list(model.state_dict())) == ("sdpa", names)
    decode_and_compare(compiled, model.eval(), prefill_and_compare(compiled, model, 1), 2)


def test_copied_and_shared_layers_have_their_own_caches():
    model = build()
    layers = model.model.layers
    layers[1] = copy.deepcopy(layers[0])
    layers[1].self_attn.k_proj.weight *= -1
    layers.append(layers[0])
    model.config.num_hidden_layers, model.config.use_cache = 3, False
    compiled = compile_model(model, Mesh(tp=2))
    assert layers[1].self_attn.config._attn_implementation == "sdpa"
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 7, 2), 2)


def with_options(**options):
    def change(attention):
        hook = lambda _, args, kwargs: (args, kwargs | options)  # noqa: E731
        attention.register_forward_pre_hook(hook, with_kwargs=True)

    return change


def bypass_the_interface(attention):
    attention.forward = lambda hidden_states, **_: (hidden_states.cumsum(1), None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_options(slopes=30.0), "layer 1 has the option 'slopes'"),
        (with_options(is_causal=False), "layer 1 is not causal"),
        (with_options(attention_mask=None), "layer 1 has a mask that is neither"),
        (bypass_the_interface, "'model.layers.1.self_attn' computes attention without"),
    ],
)
def test_attention_of_another_kind_is_refused(change, message):
    model = build()
    change(model.model.layers[1].self_attn)
    with pytest.raises(shardc.Error, match=message):
        compile_model(model, Mesh(tp=1))


def test_longrope_is_served_within_its_first_window():
    rope = {"rope_type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [9.0] * 4}
    model = build("phi3", layers=1, rope_parameters=rope, original_max_position_embeddings=16)
    next_logits(model, prompts_of(20))  # This leaves the long frequencies in the model.
    compiled = compile_model(model, Mesh(tp=1), max_length=None)
    assert (compiled.max_length, model.model.rotary_emb.rope_type) == (16, "longrope")
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 15, 2))


def test_yarn_reaches_past_max_position_embeddings_and_the_window_is_the_mask_s():
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 10}
    options = {"max_position_embeddings": 10, "sliding_window": 3, **WINDOWS["qwen2"]}
    model = build("qwen2", layers=1, rope_parameters=rope, **options)
    model.model.layers[0].self_attn.sliding_window = 6
    compiled = compile_model(model, Mesh(tp=1), max_length=None)
    assert compiled.max_length == 40
    decode_and_compare(compiled, model, prefill_and_compare(compiled, model, 39))


DYNAMIC_ROPE = transformers.LlamaConfig(
    rope_parameters={"rope_type": "dynamic", "factor": 2.0}, max_position_embeddings=32
)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (transformers.MambaConfig(), {}, "type 'mamba' are not supported; these are: cohere"),
        (DYNAMIC_ROPE, {}, "at most 32, not 40.*change with the length"),
        (transformers.LlamaConfig(quantization_config={"bits": 4}), {}, "quantized weights"),
        (transformers.GemmaConfig(use_bidirectional_attention=True), {}, "not causal"),
        (torch.nn.Linear(1, 1), {}, "not a Linear"),
        (build("gpt2").transformer, {}, "not what AutoModelForCausalLM gives"),
        (build("gpt2"), {"dtype": torch.float16}, "dtype cannot be"),
        (transformers.GPT2Config(), {"dtype": torch.int8}, "dtype must be one of"),
        (transformers.GPT2Config(), {"max_length": 1025}, "max_length must be .* 1 to 1024"),
        (transformers.GPT2Config(), {"max_prompt": 41}, "max_prompt must be .* 1 to 40"),
        (transformers.GPT2Config(), {"cache_tokens": 39}, "cache_tokens must be at least .* 40"),
        (transformers.GPT2Config(), {"max_batch": 0}, "max_batch must be"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(shardc.Error, match=message):
        compile_model(model, Mesh(tp=2), **options)


@pytest.mark.parametrize(
    ("prompts", "count", "message"),
    [
        ([], 1, "one or more"),
        ([[1], []], 1, "prompt 1 must have 1 to 40 tokens"),
        ([[1] * 41], 1, "but has 41"),
        ([1, 2], 1, "prompt 0 must be a list of integers"),
        ([[1.5]], 1, "must be torch.int64"),
        (["text"], 1, "must be numbers"),
        ([[1] * 30], 12, "from 1 to 11, not 12"),
        ([[VOCABULARY]], 1, "token is outside"),
    ],
)
def test_generate_refuses(prompts, count, message):
    with pytest.raises(shardc.Error, match=message):
        shared("cpu")[0].generate(prompts, count)
