"""`nn.filter_logits` on a split vocabulary, against transformers' warpers."""

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from comparison import assert_same, randn
from kernel_graph import compile_text, run_program

VOCABULARY = 301
# The temperature, top-k, top-p and min-p of each row.
SETTINGS = [
    (1.0, 0, 1.0, 0.0),
    (1.0, 1, 1.0, 0.0),
    (1.0, 200, 1.0, 0.0),
    (1.0, 2**62, 1.0, 0.0),
    (0.7, 0, 0.9, 0.0),
    (9.0, 0, 0.0, 0.0),
    (9.0, 0, 0.97, 0.0),
    (2.0, 0, 1.0, 0.05),
    (2.0, 0, 1.0, 1.0),
    (5.0, 40, 0.6, 0.0),
    (5.0, 40, 0.99, 0.4),
    (1.0, 7, 1.0, 0.0),
]


@pytest.mark.targets("cpu", "cuda")
def test_filters_keep_what_transformers_keeps(tmp_path):
    rows = len(SETTINGS)
    program = compile_text(
        f"""
        !x = tensor<{rows}x{VOCABULARY}xf32>
        !f = tensor<{rows}xf32>
        module attributes {{spmd.mesh = #spmd.mesh<x = 3>}} {{
          func.func @main(%x: !x {{spmd.placement = #spmd.placement<shard(1)>}}, %t: !f,
                          %k: tensor<{rows}xi64>, %p: !f, %m: !f) -> !x {{
            %0 = nn.filter_logits %x temperatures(%t : !f) top_k(%k : tensor<{rows}xi64>)
                top_p(%p) min_p(%m) : !x
            return %0 : !x
          }}
        }}""",
        tmp_path,
    )
    logits = randn(rows, VOCABULARY) * 3
    logits[:, ::50] = -torch.inf
    # Neighbours that differ in their last bit, and ties, also of the two zeros.
    logits[2] = 1 + torch.randperm(VOCABULARY) * 2.0**-23
    logits[-1] = -logits[-1].abs()
    logits[-1, 1:6], logits[-1, 201:206] = 0.0, -0.0
    expected = []
    for row, (temperature, top_k, top_p, min_p) in zip(logits, SETTINGS, strict=True):
        scores = row[None].double() / temperature
        for warper in (
            TopKLogitsWarper(top_k or VOCABULARY),
            TopPLogitsWarper(top_p),
            MinPLogitsWarper(min_p),
        ):
            scores = warper(None, scores)
        expected.append(row.masked_fill(scores[0].isinf(), -torch.inf))
    columns = map(torch.tensor, zip(*SETTINGS, strict=True))
    assert_same(run_program(program, [logits, *columns]), [torch.stack(expected)], rtol=0, atol=0)
