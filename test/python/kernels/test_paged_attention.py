"""`nn.cache_write` and `nn.paged_attention`, against attention on each sequence alone."""

import pytest
import torch

from comparison import assert_same, randn
from kernel_graph import compile_text, run_program

PAGES, KEY_HEADS, GROUP = 16, 3, 2
COUNTS, LENGTHS, PADDING = [1, 0, 35, 2], [260, 7, 70, 2], 3


def attend(q, k, v, window, cap, sinks):
    """The queries are those of the last tokens."""
    k, v = (x.repeat_interleave(GROUP, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) / 4
    scores = (scores / cap).tanh() * cap if cap else scores
    ages = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    scores = scores.masked_fill((ages < 0) | (ages >= (window or len(k))), -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(-1, len(q), 1)], 2)
    return torch.einsum("hqk,khd->qhd", scores.softmax(2)[..., :-1], v)


@pytest.mark.targets("cpu", "cuda")
@pytest.mark.parametrize(
    ("dtype", "depth", "page", "is_transposed", "window", "cap"),
    [
        ("f32", 20, 32, True, 0, 0),
        ("f16", 32, 64, True, 150, 2.0),
        ("bf16", 8, 32, False, 5, 0),
    ],
)
def test_against_each_sequence_alone(dtype, depth, page, is_transposed, window, cap, tmp_path):
    heads, tokens, entries = KEY_HEADS * GROUP, sum(COUNTS) + PADDING, -(-max(LENGTHS) // page)
    split = "{spmd.placement = #spmd.placement<shard(1)>}"
    key_page = f"{depth}x{page}" if is_transposed else f"{page}x{depth}"
    options = f"window = {window} " * bool(window) + f"soft_cap = {cap} " * bool(cap)
    program = compile_text(
        f"""
        !q = tensor<{tokens}x{heads}x{depth}x{dtype}>
        !new = tensor<{sum(LENGTHS)}x{KEY_HEADS}x{depth}x{dtype}>
        !slots = tensor<{sum(LENGTHS)}xi64>
        !k = tensor<{PAGES}x{KEY_HEADS}x{key_page}x{dtype}>
        !v = tensor<{PAGES}x{KEY_HEADS}x{page}x{depth}x{dtype}>
        !table = tensor<4x{entries}xi64>
        module attributes {{spmd.mesh = #spmd.mesh<x = 2>}} {{
          func.func @main(%q: !q, %k: !new, %v: !new, %keys: !k {split}, %values: !v {split},
              %slots: !slots, %counts: tensor<4xi64>, %lengths: tensor<4xi64>, %table: !table,
              %sinks: tensor<{heads}xf32>) -> !q {{
            %0 = nn.cache_write {"transposed " * is_transposed}%keys[%slots], %k : !k[!slots], !new
            %1 = nn.cache_write %values[%slots], %v : !v[!slots], !new
            %2 = nn.paged_attention {"transposed_keys " * is_transposed}%q, %0, %1 counts(%counts)
                lengths(%lengths : tensor<4xi64>) block_table(%table : !table)
                sinks(%sinks : tensor<{heads}xf32>) {options}scale = 0.25 : !q, !k, !v -> !q
            return %2 : !q
          }}
        }}""",
        tmp_path,
    )
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[dtype]
    q, sinks = randn(tokens, heads, depth).to(dtype), randn(heads)
    k, v = randn(2, sum(LENGTHS), KEY_HEADS, depth).to(dtype)
    table, free, slots = torch.full((4, entries), -1), torch.randperm(PAGES).tolist(), []
    for row, length in zip(table, LENGTHS, strict=True):
        for entry in range(-(-length // page)):
            row[entry] = free.pop()
        slots += [int(row[at // page]) * page + at % page for at in range(length)]
    values = torch.full((PAGES, KEY_HEADS, page, depth), torch.nan, dtype=dtype)
    keys = values.mT if is_transposed else values
    indices = map(torch.tensor, (slots, COUNTS, LENGTHS))
    [result] = run_program(program, [q, k, v, keys, values, *indices, table, sinks])

    *queries, padding = q.float().split([*COUNTS, PADDING])
    sequences = zip(queries, k.float().split(LENGTHS), v.float().split(LENGTHS), strict=True)
    expected = [*(attend(*x, window, cap, sinks) for x in sequences), torch.zeros_like(padding)]
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    assert_same(result.float(), torch.cat(expected), rtol=tolerance, atol=tolerance)
