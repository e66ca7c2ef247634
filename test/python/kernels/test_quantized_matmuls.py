"""Parameters with `nn.quantized`, against the floats that they stand for."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import shardc

pytestmark = pytest.mark.targets("cpu", "cuda")

BITS = {"q8_0": 8, "q4_0": 4, "q5_0": 5, "q4_k": 4, "q5_k": 5, "q6_k": 6}
CLOSE = {"rtol": 1e-4, "atol": 2e-3}


def build(target, shape, body, inputs, result, *, ranks=1, form='"q4_0"', on=None, dtype="f32"):
    """`@main` computes `%y` from `%w`, and `@floats` gives `%w` itself."""
    type = f"tensor<{'x'.join(map(str, shape))}x{dtype}>"
    placement = f", spmd.placement = #spmd.placement<{on}>" if on else ""
    weight = f'%w: {type} {{nn.parameter = "w", nn.quantized = {form}{placement}}}'
    text = f"""
    !x = tensor<?x{shape[-1]}x{dtype}, #nn.dims<m>>
    !w = {type}
    !y = {result}
    module attributes {{spmd.mesh = #spmd.mesh<tp = {ranks}>, nn.symbols = {{m = [1, 40]}}}} {{
      func.func @main({inputs}, {weight}) -> !y {{
        {body}
        return %y : !y
      }}
      func.func @floats({weight}) -> !w {{
        return %w : !w
      }}
    }}"""
    return shardc.compile_module(text, target=target)


def build_linear(target, n, k, dtype="f32", **options):
    body = '%y = nn.contract "mk,nk->mn" %x, %w : !x, !w -> !y'
    result = f"tensor<?x{n}x{dtype}, #nn.dims<m>>"
    return build(target, (n, k), body, "%x: !x", result, dtype=dtype, **options)


def set_weight(program, weight):
    """Returns what the ranks then hold, as floats."""
    program.update_weights({"w": weight})
    return torch.as_tensor(program.entry("floats")())


@pytest.mark.parametrize("form", BITS)
def test_each_format_rounds_well_and_multiplies(target, form):
    program, weight = build_linear(target, 37, 96, form=f'"{form}"'), torch.randn(37, 96)
    held = set_weight(program, weight)
    groups, top = weight.view(-1, 32), 2 ** (BITS[form] - 1) - 1
    scales = groups.abs().amax(1, keepdim=True) / top
    assert 0 < (held - weight).norm() < ((groups / scales).round() * scales - groups).norm()
    assert program.parameter_bytes <= 37 * 96 * (BITS[form] + 1.5) / 8
    for m in (1, 11):
        x = torch.randn(m, 96)
        torch.testing.assert_close(program(x), x @ held.T, **CLOSE)


@pytest.mark.parametrize("on", ["shard(0)", "shard(-1)"])
def test_ranks_hold_whole_groups_of_the_same_weights(target, on, tmp_path):
    """Of 4 groups, the three ranks hold 2, 2 and none."""
    program, weight = build_linear(target, 55, 128, ranks=3, on=on), torch.randn(55, 128)
    assert program.parameter_bytes == 18 * (19 * 4 if on == "shard(0)" else 55 * 2)
    save_file({"w": weight.bfloat16()}, tmp_path / "floats.safetensors")
    program.load_weights(tmp_path / "floats.safetensors")
    held = set_weight(build_linear(target, 55, 128), weight.bfloat16())
    x = torch.randn(9, 128)
    torch.testing.assert_close(program(x), x @ held.T, **CLOSE)

    program.save(tmp_path / "m.shard")
    assert load_file(tmp_path / "m.safetensors")["w"].shape == (55, 4, 9)
    loaded = shardc.load(tmp_path / "m.shard", entry="main")
    assert torch.equal(loaded(x), program(x))
    assert torch.equal(torch.as_tensor(loaded.entry("floats")()), held)


def test_a_matmul_and_a_lookup_store_no_floats(target):
    body = """
        %x = nn.gather "?k,m->mk" %w[%ids] : !w, tensor<?xi64, #nn.dims<m>> -> !x
        %y = nn.contract "mk,nk->mn" %x, %w : !x, !w -> !y"""
    ids, result = "%ids: tensor<?xi64, #nn.dims<m>>", "tensor<?x300xf32, #nn.dims<m>>"
    program = build(target, (300, 512), body, ids, result, ranks=2, on="shard(0)", form='"q6_k"')
    assert program.peak_bytes < 150 * 512 * 4
    held = set_weight(program, torch.randn(300, 512) / 8)
    rows = torch.tensor([0, 17, 149, 150, 299, 143, 144])
    torch.testing.assert_close(program(rows), held[rows] @ held.T, **CLOSE)
    with pytest.raises(shardc.Error, match="an index is outside"):
        program(torch.tensor([300]))


def test_groups_may_run_along_columns(target):
    body = '%y = nn.contract "mk,bkn->bmn" %x, %w : tensor<3x64xf32>, !w -> !y'
    form = '"q8_0", nn.groups_columns'
    options = {"form": form, "ranks": 2, "on": "shard(2)"}
    program = build(
        target, (2, 64, 300), body, "%x: tensor<3x64xf32>", "tensor<2x3x300xf32>", **options
    )
    weight, x = torch.randn(2, 64, 300) * torch.logspace(-2, 0, 300), torch.randn(3, 64)
    held = set_weight(program, weight)
    assert ((held - weight).abs() <= weight.abs().amax(1, keepdim=True) / 64).all()
    assert program.peak_bytes < weight.nbytes / 2
    torch.testing.assert_close(program(x), x @ held, **CLOSE)


def test_halves_with_a_bias(target):
    body = """
        %p = nn.contract "mk,nk->mn" %x, %w : !x, !w -> !y
        %wide = nn.broadcast %b dims = [1] : tensor<20xbf16> -> !y
        %y = arith.addf %p, %wide : !y"""
    result = "tensor<?x20xbf16, #nn.dims<m>>"
    inputs = "%x: !x, %b: tensor<20xbf16>"
    program = build(target, (20, 64), body, inputs, result, dtype="bf16")
    program.update_weights({"w": torch.randn(20, 64)})
    for m in (2, 12):
        x, bias = torch.randn(m, 64).bfloat16(), torch.randn(20).bfloat16()
        # A product with the identity reads the weights back.
        rows = [program(part, bias * 0) for part in torch.eye(64).bfloat16().split(32)]
        want = x.float() @ torch.cat(rows).float() + bias
        torch.testing.assert_close(program(x, bias).float(), want, rtol=0.02, atol=0.1)


def test_rows_that_do_not_divide_into_groups_stay_floats(target):
    program, weight = build_linear(target, 8, 40, ranks=2, on="shard(1)"), torch.randn(8, 40)
    assert torch.equal(set_weight(program, weight), weight)


def test_extreme_weights(target, tmp_path):
    program, weight = build_linear(target, 4, 32), torch.ones(4, 32)
    weight[0], weight[1, 3], weight[2, 5] = 0, torch.nan, -torch.inf
    held = set_weight(program, weight)
    assert not held[0].any()
    assert held[1:3].isnan().all()
    torch.testing.assert_close(held[3], weight[3], rtol=1e-3, atol=0)

    large = torch.full((4, 32), 1e9)
    save_file({"w": large}, tmp_path / "large.safetensors")
    with pytest.raises(shardc.Error, match="too large to quantize"):
        program.update_weights({"w": large})
    with pytest.raises(shardc.Error, match="too large to quantize"):
        program.load_weights(tmp_path / "large.safetensors")
    save_file({"w": torch.ones(4, 64)}, tmp_path / "wide.safetensors")
    with pytest.raises(shardc.Error, match=r"floats of the shape \[4, 32\], but is f32\[4, 64\]"):
        program.load_weights(tmp_path / "wide.safetensors")
    assert torch.equal(torch.as_tensor(program.entry("floats")())[3], held[3])
