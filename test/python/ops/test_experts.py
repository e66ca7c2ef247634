"""Layers of experts and grouped products, against transformers' loop over the experts."""

import copy

import pytest
import torch
import transformers as hf
from torch import nn
from torch._higher_order_ops.scan import scan
from transformers.integrations import moe
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import ptx
import shardc
from comparison import Model, assert_same, check, check_gradients, randint, randn
from shardc import Mesh, Replicate, Shard

on_both_targets = pytest.mark.targets("cpu", "cuda")


@moe.use_experts_implementation(has_gate=False)
class GatelessExperts(nn.Module):
    def __init__(self, config, activation):
        super().__init__()
        experts, hidden, inner = config.num_experts, config.hidden_size, config.intermediate_size
        self.up_proj = nn.Parameter(torch.empty(experts, inner, hidden))
        self.down_proj = nn.Parameter(torch.empty(experts, hidden, inner))
        self.act_fn = activation

    def forward(self, x, ids, weights):
        y = torch.zeros_like(x)
        for expert, (up, down) in enumerate(zip(self.up_proj, self.down_proj, strict=True)):
            share = (weights * (ids == expert)).sum(1, keepdim=True)
            y = y + self.act_fn(x @ up.T) @ down.T * share
        return y


def make_layer(kind, experts=5, hidden=12, inner=10, dtype=torch.float32):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "experts_implementation": "eager"}
    if kind == "gpt_oss":
        layer = GptOssExperts(hf.GptOssConfig(num_local_experts=experts, **sizes))
        layer.limit = 0.75
    else:
        config = hf.Qwen3MoeConfig(num_experts=experts, moe_intermediate_size=inner, **sizes)
        activations = {"gateless": nn.GELU(), "row_wise": nn.LayerNorm(inner)}
        is_gated = kind == "qwen3"
        layer = Qwen3MoeExperts(config) if is_gated else GatelessExperts(config, activations[kind])
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=hidden**-0.5)
    return layer.to(dtype)


def make_routings(tokens, experts, choices=2):
    spread = torch.rand(tokens, experts).topk(choices).indices
    return {
        "spread": spread,
        "all_on_one": torch.full_like(spread, experts - 2),
        "some_empty": spread // 3 * 3,
    }


def split_experts(layer):
    return {name: Shard(0) for name, _ in layer.named_parameters() if "_proj" in name}


def split_inner(layer):
    if layer.is_transposed:
        return {"gate_up_proj": Shard(2), "gate_up_proj_bias": Shard(1), "down_proj": Shard(1)}
    return {"gate_up_proj" if layer.has_gate else "up_proj": Shard(1), "down_proj": Shard(2)}


def check_layer_gradients(layer, tokens, mesh, plan, **options):
    """Runs one program under each routing. Each finds in the arena the NaN of a call before it."""
    tolerances = {"rtol": 1e-4, "atol": 1e-4}
    dtype, experts = layer.down_proj.dtype, len(layer.down_proj)
    hidden = layer.config.hidden_size

    def step(model, x, ids, weights, probe):
        y = x + model.layer(x, ids, weights)
        return (y * probe).sum(), y

    model, reference = Model(step, layer=layer), Model(step, layer=copy.deepcopy(layer).double())
    x, weights, probe = (randn(tokens, width, dtype=dtype) for width in (hidden, 2, hidden))
    routings = make_routings(tokens, experts)
    program = shardc.compile(
        model,
        (x, routings["spread"], weights, probe),
        mesh,
        grad=[0, 2, "*"],
        param_placements={f"layer.{name}": placement for name, placement in plan.items()},
        **options,
    )
    for ids in routings.values():
        program(x * torch.nan, routings["spread"], weights * torch.nan, probe * torch.nan)
        (_, y), grads = program(x, ids, weights, probe)
        leaves = {0: x.double().requires_grad_(), 2: weights.double().requires_grad_()}
        loss, expected = reference(leaves[0], ids, leaves[2], probe.double())
        leaves |= reference.named_parameters()
        wanted = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        for name, want in [("y", expected), *zip(leaves, wanted, strict=True)]:
            if dtype.itemsize == 2:
                tolerances = {
                    "rtol": 0,
                    "atol": 4 * torch.finfo(dtype).eps * want.abs().max().item(),
                }
            got = y if name == "y" else grads[name]
            assert_same({name: got.double()}, {name: want.detach()}, **tolerances)
    return program


def kinds_of(program):
    return sorted({collective.kind for collective in program.collectives})


@on_both_targets
@pytest.mark.parametrize(
    ("kind", "ranks", "plan"),
    [("qwen3", 7, split_experts), ("gpt_oss", 3, split_inner), ("gateless", 2, split_experts)],
)
def test_split_weights_leave_only_partial_sums(kind, ranks, plan):
    layer = make_layer(kind)
    program = check_layer_gradients(layer, 9, Mesh(x=ranks), plan(layer))
    assert kinds_of(program) == ["all_reduce"]
    # The result, and the gradients by the input and by the routing.
    assert sum(x.input_bytes for x in program.collectives) <= 4 * 9 * (12 + 12 + 2) + 4


def test_tokens_and_experts_on_one_axis_and_the_inner_width_on_another():
    layer = make_layer("gpt_oss", hidden=64, inner=96)
    inner = split_inner(layer)
    plan = {name: [Shard(0), inner.get(name, Replicate())] for name in split_experts(layer)}
    tokens = [[Shard(0), Replicate()]] * 4
    program = check_layer_gradients(
        layer, 7, Mesh(x=3, y=2), plan, in_placements=tokens, strict=True
    )
    # The tokens travel, and the weights stay.
    assert "all_gather" in kinds_of(program)
    assert max(x.input_bytes for x in program.collectives) < layer.down_proj[0].nbytes


def test_an_activation_that_is_not_elementwise():
    layer = make_layer("row_wise")
    check_layer_gradients(layer, 9, Mesh(x=2), split_experts(layer))


@on_both_targets
@pytest.mark.parametrize(
    ("dtype", "tokens", "sizes"),
    [
        (torch.bfloat16, 70, {"experts": 3, "hidden": 136, "inner": 72}),
        (torch.float16, 5, {"experts": 40, "hidden": 21, "inner": 7}),
    ],
    ids=["several_tiles", "many_experts"],
)
def test_halves(dtype, tokens, sizes):
    layer = make_layer("qwen3", dtype=dtype, **sizes)
    check_layer_gradients(layer, tokens, Mesh(x=2), split_inner(layer))


@on_both_targets
def test_a_token_s_result_is_that_of_the_token_alone():
    layer = make_layer("gpt_oss", hidden=40, inner=24, dtype=torch.bfloat16)
    args = [randn(37, 40).bfloat16(), make_routings(37, 5)["spread"], randn(37, 2).bfloat16()]
    tokens = {0: torch.export.Dim("tokens", max=64)}
    program = shardc.compile(
        layer, args, Mesh(x=2), dynamic_shapes=[tokens] * 3, param_placements=split_experts(layer)
    )
    together = program(*args)
    assert_same(together, layer(*args), rtol=0.03, atol=0.03)
    for some in (slice(5, 6), slice(20, 37)):
        assert torch.equal(program(*(x[some] for x in args)), together[some])


@on_both_targets
def test_ids_out_of_range():
    layer = make_layer("gpt_oss")
    x, ids, weights = randn(4, 12), make_routings(4, 5)["spread"], randn(4, 2)
    program = shardc.compile(
        layer, (x, ids, weights), Mesh(x=2), param_placements=split_experts(layer)
    )
    expected = layer(x, ids, weights * torch.tensor([1, 0]))
    ids[:, 1], weights[:, 1] = 5, torch.nan  # transformers' "on another rank".
    assert_same(program(x, ids, weights), expected)
    for bad in (-1, 6):
        ids[2, 0] = bad
        with pytest.raises(shardc.Error, match=r"\.py:\d+.*an expert's id is outside \[0, 5\]"):
            program(x, ids, weights)


def test_a_scan_over_layers():
    layer = make_layer("qwen3")
    up, down = randn(3, 5, 20, 12) / 4, randn(3, 5, 12, 10) / 4
    args = [randn(6, 12), randn(12, 5), up, down]

    def step(x, router, weights):
        scores, ids = (x @ router).softmax(-1).topk(2)
        named = dict(zip(["gate_up_proj", "down_proj"], weights, strict=True))
        return x + torch.func.functional_call(layer, named, (x, ids, scores))

    def loss(x, router, *stacks):
        return scan(lambda x, weights: (step(x, router, weights), []), x, stacks)[0].sin().sum()

    placements = [Replicate(), Replicate(), Shard(1), Shard(1)]
    program = shardc.compile(loss, args, Mesh(x=2), in_placements=placements, grad=[0, 1, 2, 3])
    x, router, *stacks = leaves = [x.clone().requires_grad_() for x in args]
    for weights in zip(*stacks, strict=True):
        x = step(x, router, weights)
    expected = x.sin().sum()
    gradients = dict(enumerate(torch.autograd.grad(expected, leaves)))
    assert_same(program(*args), (expected.detach(), gradients), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
def test_the_work_is_what_is_routed(implementation):
    with torch.device("meta"):
        layer = make_layer("qwen3", experts=128, hidden=2048, inner=768, dtype=torch.bfloat16)
        x, ids = torch.empty(512, 2048, dtype=torch.bfloat16), torch.empty(512, 8, dtype=torch.long)
    layer.config._experts_implementation = implementation
    program = shardc.compile(
        layer, (x, ids, ids.bfloat16()), Mesh(x=8), param_placements=split_experts(layer)
    )
    assert program.flops == 512 * 8 * (3 * 2048 * 768) * 2 // 8
    assert layer.config._experts_implementation == implementation
    assert moe.ALL_EXPERTS_FUNCTIONS.get_interface("eager", len) is len


def test_gradients_share_the_forward_pass():
    layer = make_layer("qwen3")
    model = Model(lambda self, *args: self.layer(*args).square().sum(), layer=layer)
    args = (randn(9, 12), make_routings(9, 5)["spread"], randn(9, 2))
    forward = shardc.compile(model, args, Mesh(x=1))
    assert shardc.compile(model, args, Mesh(x=1), grad=[0, 2, "*"]).flops == 3 * forward.flops


def test_an_implementation_of_the_user_s_is_kept(monkeypatch):
    monkeypatch.setitem(moe.ALL_EXPERTS_FUNCTIONS._local_mapping, "own", lambda _, x, *args: 2 * x)
    layer = make_layer("qwen3")
    layer.config._experts_implementation = "own"
    check(layer, [randn(4, 12), make_routings(4, 5)["spread"], randn(4, 2)], Mesh(x=1))


@on_both_targets
@pytest.mark.parametrize(
    ("shapes", "dims"),
    [
        ([(24, 8), (4, 8, 16)], [1, 0]),
        ([(8, 24), (24, 16)], [1, 0]),
        ([(4, 8, 16), (16, 24)], [0, 1]),
    ],
    ids=["rows", "terms", "columns"],
)
def test_grouped_mm(shapes, dims):
    x, y = (randint(-3, 4, *shape).bfloat16() for shape in shapes)
    ends = torch.tensor([8, 8, 16, 24], dtype=torch.int32)
    placements = [*map(Shard, dims), Replicate()]
    check(torch._grouped_mm, [x, y, ends], Mesh(x=3), in_placements=placements)


def test_grouped_mm_costs_one_product_and_gives_zeros_past_the_last_group():
    args = [randn(7, 3), randn(4, 5, 3), torch.tensor([2, 2, 5, 6], dtype=torch.int32)]

    def grouped(x, weights, ends):
        return torch.ops.transformers.grouped_mm_fallback(x, weights.mT, ends)

    assert check_gradients(grouped, args, Mesh(x=1)).flops == 3 * 7 * 3 * 5 * 2


@pytest.mark.skipif(not ptx.PTXAS, reason="built without CUDA")
def test_the_largest_tiles_spill_nothing(tmp_path):
    rows, stack = "tensor<4096x512xbf16>", "tensor<8x512x512xbf16>"
    ids = "tensor<4096xi64>"
    (tmp_path / "model.mlir").write_text(f"""
        func.func @main(%x: {rows}, %w: {stack}, %ids: {ids}) -> {stack} {{
          %y = nn.routed_matmul transposed %x, %w[%ids] : ({rows}, {stack}, {ids}) -> {rows}
          %z = nn.routed_matmul outer %x, %y[%ids] : ({rows}, {rows}, {ids}) -> {stack}
          return %z : {stack}
        }}""")
    spilled = ptx.count_spilled_bytes(tmp_path / "model.mlir")
    assert [count for name, count in spilled.items() if "grouped_matmul" in name] == [0, 0]
