"""The ops of the nn dialect for a paged KV cache, and for sampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from shardc._mlir.builder import Value
from shardc._mlir.nn import optional_operand, types_of
from shardc._mlir.syntax import comma_separated, number_literal
from shardc._mlir.types import TensorType


@dataclass(frozen=True)
class AttentionOptions:
    """A `window` or a `soft_cap` of 0 is none."""

    scale: float
    window: int = 0
    soft_cap: float = 0.0
    sinks: Value | None = None

    def __str__(self) -> str:
        cap, scale = (number_literal(x, torch.float64) for x in (self.soft_cap, self.scale))
        return (
            f"{optional_operand('sinks', self.sinks)}"
            f"{f' window = {self.window}' * (self.window > 0)}"
            f"{f' soft_cap = {cap}' * (self.soft_cap > 0)} scale = {scale}"
        )


def causal_attention(operands: Sequence[Value], options: AttentionOptions) -> Value:
    """`operands` are the queries, the keys and the values. The result is in float32."""
    query, _, value = operands
    rows = TensorType(query.shape[:-1], torch.float32)
    result = TensorType([*rows.shape, value.shape[-1]], rows.dtype)
    return query.builder.emit_many(
        f"nn.flash_attention causal {comma_separated(operands)}{options}"
        f" : {types_of(operands)} -> {rows}, {result}",
        [rows, rows, result],
    )[-1]


def paged_attention(
    operands: Sequence[Value],
    counts: Value,
    lengths: Value,
    block_table: Value,
    options: AttentionOptions,
    *,
    transposed_keys: bool,
) -> Value:
    query, _, value = operands
    result = TensorType([*query.shape[:-1], value.shape[-1]], query.dtype)
    return query.builder.emit(
        f"nn.paged_attention {'transposed_keys ' * transposed_keys}{comma_separated(operands)}"
        f" counts({counts}) lengths({lengths} : {lengths.type})"
        f" block_table({block_table} : {block_table.type}){options}"
        f" : {types_of(operands)} -> {result}",
        result,
    )


def cache_write(cache: Value, slots: Value, vectors: Value, *, transposed: bool) -> Value:
    return cache.builder.emit(
        f"nn.cache_write {'transposed ' * transposed}{cache}[{slots}], {vectors}"
        f" : {cache.type}[{slots.type}], {vectors.type}",
        cache.type,
    )


def filter_logits(
    logits: Value, temperatures: Value, top_k: Value, top_p: Value, min_p: Value
) -> Value:
    return logits.builder.emit(
        f"nn.filter_logits {logits} temperatures({temperatures} : {temperatures.type})"
        f" top_k({top_k} : {top_k.type}) top_p({top_p}) min_p({min_p}) : {logits.type}",
        logits.type,
    )


def sample(logits: Value, temperatures: Value, seeds: Value, positions: Value) -> Value:
    return logits.builder.emit(
        f"nn.sample {logits} temperatures({temperatures} : {temperatures.type})"
        f" seeds({seeds}) positions({positions}) : {logits.type} -> {seeds.type}",
        seeds.type,
    )
