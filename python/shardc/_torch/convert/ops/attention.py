"""Scaled dot-product attention."""

import math
from collections.abc import Sequence

import torch

from shardc._core.errors import Unsupported
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Size
from shardc._torch.convert.call import Call, Scalar, widen
from shardc._torch.convert.ops.sampling import drop_out
from shardc._torch.convert.registry import aten, converts


@converts(aten.scaled_dot_product_attention.default)
def attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    *,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: Scalar | None,
    enable_gqa: bool,
) -> Value:
    *batch, query_count, _ = call.result.shape
    if scale is None and isinstance(width := query.shape[-1], int):
        scale = 1 / math.sqrt(width or 1)
    if not isinstance(scale, int | float):
        raise Unsupported("its scale depends on a dynamic size")
    key_batch = batch
    if enable_gqa and not dropout_p and key.shape[-3] == value.shape[-3]:
        key_batch = [*batch[:-1], key.shape[-3]]
    elif enable_gqa:
        key, value = _repeat_heads(key, batch[-1]), _repeat_heads(value, batch[-1])

    operands = [nn.broadcast(query, [*batch, *query.shape[-2:]])]
    operands += [nn.broadcast(x, [*key_batch, *x.shape[-2:]]) for x in (key, value)]
    if attn_mask is not None:
        if attn_mask.dtype not in (torch.bool, query.dtype):  # It is f32, and must stay as exact.
            wider = torch.promote_types(attn_mask.dtype, query.dtype)
            *operands, attn_mask = (arith.cast(x, wider) for x in (*operands, attn_mask))
        attn_mask = nn.broadcast(attn_mask, [*batch, query_count, key.shape[-2]])

    if dropout_p:
        # The gradient computes the scores again, so that only one layer's exist at a time.
        call.builder.emit_marker("nn.checkpoint_begin")
        result = _attend_with_dropout(operands, attn_mask, is_causal, scale, dropout_p)
        call.builder.emit_marker("nn.checkpoint_end")
        return result

    return nn.attention(operands, attn_mask, scale, causal=is_causal)


def _attend_with_dropout(
    operands: Sequence[Value], mask: Value | None, is_causal: bool, scale: float, p: float
) -> Value:
    """In pieces, since the dropout comes between the softmax and the values."""
    query, key, value = map(widen, operands)
    builder, batch, last = query.builder, nn.letters(query.rank - 2), query.rank - 1
    scores = arith.mul(nn.contract(f"{batch}QD,{batch}KD->{batch}QK", query, key), scale)
    if is_causal:
        row, column = (
            nn.broadcast(nn.iota(builder, scores.shape[dim]), scores.shape, [dim])
            for dim in (last - 1, last)
        )
        scores = arith.select(arith.compare("ge", row, column), scores, -math.inf)
    if mask is not None and mask.dtype == torch.bool:
        scores = arith.select(mask, scores, -math.inf)
    elif mask is not None:
        scores = arith.add(scores, widen(mask))

    # A query that sees no key gives zeros, as in `nn.attention`.
    sees = nn.reduce("max", arith.compare("ne", scores, -math.inf), [last])
    sees = nn.broadcast(sees, scores.shape, range(last))
    scores = arith.select(sees, scores, 0)
    weights = builder.emit(f"nn.softmax {scores} dim = {last} : {scores.type}", scores.type)
    weights, _ = drop_out(arith.select(sees, weights, 0), p)
    return nn.contract(f"{batch}QK,{batch}KV->{batch}QV", weights, value)


def _repeat_heads(x: Value, heads: Size) -> Value:
    *batch, groups, length, width = x.shape
    if groups == heads:
        return x
    dims = [dim for dim in range(x.rank + 1) if dim != len(batch) + 1]
    repeated = nn.broadcast(x, [*batch, groups, heads // groups, length, width], dims)
    return nn.reshape(repeated, [*batch, heads, length, width])
