"""Language models from GGUF files, and with `quantize`."""

import struct

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Type

import shardc
from shardc import Mesh
from shardc._llm.fused_projections import splitting_projections
from shardc._llm.quantize import choose_quantizations
from shardc._torch.plans.weights import find_weights

VOCABULARY, WIDTH, HEADS, KEY_HEADS = 50, 256, 4, 2
# Where each type has its f16 scales in a block, and a size that gives weights near 0.05.
SCALES = {
    Type.Q8_0: ([0], 6e-4),
    Type.Q4_0: ([0], 1e-2),
    Type.Q4_1: ([0, 2], 8e-3),
    Type.Q5_0: ([0], 5e-3),
    Type.Q5_1: ([0, 2], 4e-3),
    Type.Q4_K: ([0, 2], 2e-4),
    Type.Q5_K: ([0, 2], 1e-4),
    Type.Q6_K: ([208], 4e-5),
}


def build_model(kind="llama", **changes):
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": WIDTH // HEADS,
        "max_position_embeddings": 32,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
    }
    config = transformers.AutoConfig.for_model(kind, **(sizes | changes))
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def draw_tensor(shape, type, random):
    """The stored array. The gguf package cannot round to all types, but any block is valid."""
    if type not in SCALES:
        values = random.normal(len(shape) == 1, 0.05 * (5 if len(shape) == 1 else 1), shape)
        return gguf.quantize(values.astype(np.float32), type)
    (length, size), (places, scale) = gguf.GGML_QUANT_SIZES[type], SCALES[type]
    blocks = random.integers(256, size=(shape[0], shape[1] // length, size), dtype=np.uint8)
    for place in places:
        scales = random.uniform(-scale, scale, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., place : place + 2] = scales.view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write_gguf(path, model, types, edit=lambda writer: None, **options):
    """Fills the model with what the gguf package reads from the file. Matrices take turns."""
    config, random, types = model.config, np.random.default_rng(0), list(types)
    writer = gguf.GGUFWriter(path, config.model_type, **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_token_list([str(x) for x in range(VOCABULARY)])
    writer.add_eos_token_id(7)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], 1)
    for name, weight in model.named_parameters():
        type = Type.F32
        if weight.ndim == 2:
            types.append(type := types.pop(0))
        stored = draw_tensor(weight.shape, type, random)
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]), stored, raw_dtype=type)
        values = torch.from_numpy(gguf.dequantize(stored, type).copy())
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2)
        weight.copy_(values.reshape(weight.shape))
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def serve(source, ranks=2, **options):
    options = {"max_batch": 1, "max_length": 16, "logits": True} | options
    return shardc.compile_language_model(source, Mesh(tp=ranks), **options)


def find_logits(served, tokens):
    """After 10 tokens at once, and after each further one."""
    steps = [served.prefill([tokens[:10]])[1]]
    return torch.cat(steps + [served.decode([tokens[at]], [at])[1] for at in (10, 11)])


def check_logits(served, model):
    tokens = [49, 0, *torch.randint(VOCABULARY, (10,)).tolist()]
    want = model(torch.tensor([tokens])).logits[0, 9:]
    torch.testing.assert_close(find_logits(served, tokens), want, rtol=2e-4, atol=2e-4)


@pytest.mark.targets("cpu", "cuda")
def test_a_gguf_file_with_every_type(target, tmp_path):
    """Its Q and K rows are permuted, and its frequencies scaled as Llama 3's are."""
    model, factors = build_model(attention_bias=True), torch.linspace(1, 8, 32)
    model.model.rotary_emb.inv_freq /= factors
    types = [Type.Q6_K, Type.Q4_K, Type.Q5_0, Type.Q8_0, Type.Q5_K, Type.Q4_0, Type.Q5_1]
    path = write_gguf(
        tmp_path / "m.gguf",
        model,
        [*types, Type.BF16, Type.F16],
        lambda writer: writer.add_tensor("rope_freqs.weight", factors.numpy()),
    )
    served = serve(path, target=target)
    check_logits(served, model)
    assert list(served.eos_token_ids) == [7]
    assert 2 * served.program.parameter_bytes < 1.5 * path.stat().st_size


@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_a_split_gguf_model_with_a_tied_head(kind, tmp_path):
    model = build_model(kind, tie_word_embeddings=True)
    write_gguf(tmp_path / "m.gguf", model, [Type.Q4_K, Type.Q6_K, Type.Q4_1], split_max_tensors=7)
    check_logits(serve(tmp_path / "m-00001-of-00002.gguf", ranks=3), model)
    with pytest.raises(shardc.Error, match="name the first"):
        serve(tmp_path / "m-00002-of-00002.gguf")


def test_a_program_of_floats_loads_a_gguf_file_of_any_type(tmp_path):
    model = build_model()
    served = serve(model.config)
    for type in (*SCALES, Type.F32, Type.F16, Type.BF16):
        served.load_weights(write_gguf(tmp_path / "m.gguf", model, [type]))
        check_logits(served, model)


def add_tensor(name, type):
    stored = np.zeros((1, gguf.GGML_QUANT_SIZES[type][1]), np.uint8)
    return lambda writer: writer.add_tensor(name, stored, raw_dtype=type)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (add_tensor("blk.1.ffn_up.weight", Type.Q3_K), "'blk.1.ffn_up.weight' .* the type Q3_K"),
        (add_tensor("blk.1.ffn_up.weight", Type.IQ4_XS), "the type IQ4_XS"),
        (add_tensor("blk.0.ffn_gate_inp.weight", Type.Q8_0), "tensor 'blk.0.ffn_gate_inp.weight'"),
        (lambda x: x.add_string("general.architecture", "mamba"), "architecture 'mamba'"),
        (lambda x: x.add_causal_attention(False), "attention.causal"),
        (lambda x: x.add_rope_dimension_count(32), "rope.dimension_count"),
        (lambda x: x.add_block_count(2**30), "need a tensor 'model.layers.1073741823"),
        (lambda x: x.add_head_count_kv(3), "do not divide into 3 heads"),
        (lambda x: x.add_string("llama.rope.scaling.type", "longrope"), "longrope"),
    ],
)
def test_what_is_not_supported_is_named(edit, message, tmp_path):
    with pytest.raises(shardc.Error, match=message):
        serve(write_gguf(tmp_path / "m.gguf", build_model(), [Type.Q4_0], edit))


def test_a_damaged_gguf_file_is_refused(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", build_model(), [Type.Q4_0])
    whole = path.read_bytes()
    count = whole.index(b"tokenizer.ggml.tokens") + len(b"tokenizer.ggml.tokens") + 8
    shape = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 4

    def patch(at, value):
        return whole[:at] + struct.pack("<Q", value) + whole[at + 8 :]

    for contents, message in [
        *((whole[:end], "ends within its header") for end in (0, 3, 20, 200, shape)),
        (whole[:-100], "download may be incomplete"),
        (b"<html>" + whole, "does not begin with 'GGUF'"),
        (whole[:4] + struct.pack(">I", 3) + whole[8:], "big-endian"),
        (patch(8, 2**60), "claims"),
        (patch(24, 2**63), "ends within its header"),
        (patch(count, 2**64 - 1), "ends within its header"),
        (patch(shape, 2**62), "no valid shape"),
        (patch(shape, 250), "do not divide into blocks"),
        (patch(shape + 20, 64), "overlaps"),
        (patch(shape + 20, 2**64 - 8), "download may be incomplete"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(shardc.Error, match=message):
            serve(path)


def read_weights_back(served, model):
    """Gives `model` the floats that the quantized parameters stand for, and counts those."""
    program, count = served.program, 0
    for name, weight in model.named_parameters():
        if not program._executable.weights[name].float_shape:
            continue
        words = torch.as_tensor(program._instance.get_weight(name))
        bits = (words.shape[-1] - 1) // 2
        assert bits in (4, 8), "this reads only one plane"
        pairs = words[..., :-1].int().unflatten(-1, (-1, 1, 2))
        integers = (pairs >> torch.arange(0, 16, bits)[:, None] & 2**bits - 1).flatten(-3)
        floats = ((integers - 2 ** (bits - 1)) * words[..., -1:].view(torch.half).float()).flatten(
            -2
        )
        floats = floats if floats.shape == weight.shape else floats.mT
        assert (floats - weight).norm() < weight.norm() * 2 ** (1 - bits)
        weight.copy_(floats)
        count += 1
    return count


def test_a_model_and_its_checkpoint_quantize_alike(tmp_path):
    """The MLP's second matrix has rows of 40, and stays as it is."""
    model = build_model(hidden_size=64, head_dim=32, intermediate_size=40, tie_word_embeddings=True)
    model.save_pretrained(tmp_path)
    served, tokens = serve(model, quantize="int4", strict=True), list(range(12))
    served.save(tmp_path / "m.shard")
    loaded = shardc.load_language_model(tmp_path / "m.shard", tmp_path)
    assert torch.equal(find_logits(loaded, tokens), find_logits(served, tokens))
    assert read_weights_back(served, model) == 7
    check_logits(served, model)


def test_transposed_and_fused_weights_quantize():
    sizes = {"n_embd": 96, "n_head": 3, "n_layer": 1, "n_inner": 64, "n_positions": 16}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes)
    model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    served = serve(model, quantize="int8", strict=True)
    with pytest.raises(shardc.Error, match="quantize must be"):
        serve(model, quantize="int3")
    want = model(torch.arange(12)[None]).logits[0, 9:]
    assert 0 < (find_logits(served, list(range(12))) - want).norm() < 0.02 * want.norm()
    assert served.program.parameter_bytes < model.num_parameters()


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_experts_quantize(kind, tmp_path):
    """Mixtral's checkpoint has a tensor for each expert, and gpt-oss's sums over columns."""
    sizes = {"hidden_size": 64, "head_dim": 32, "intermediate_size": 96}
    model = build_model(kind, num_local_experts=3, num_experts_per_tok=2, **sizes)
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight) / 16)
    model.save_pretrained(tmp_path)
    served = serve(tmp_path, quantize="int4")
    assert read_weights_back(served, model) == 8
    check_logits(served, model)


def test_a_fused_projection_quantizes_alike_whether_it_is_split_or_not():
    model = build_model("phi3", hidden_size=128, head_dim=32, intermediate_size=64)

    def find_formats():
        chosen = choose_quantizations(model, find_weights(model), "int4", {})
        return [x.format for name, x in chosen.items() if "qkv_proj" in name]

    assert find_formats() == ["q4_0"]
    with splitting_projections(model):
        assert find_formats() == ["q4_0"] * 3
