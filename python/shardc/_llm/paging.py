"""Sequences that read their earlier tokens from the pages of the KV cache."""

from dataclasses import dataclass

from shardc._llm.entry_point import EntryPoint
from shardc._mlir import nn, serving
from shardc._mlir.builder import Value
from shardc._mlir.serving import AttentionOptions


@dataclass(frozen=True)
class PagedBatch:
    """The operands of `nn.paged_attention` and `nn.cache_write`, each with the replicas first."""

    counts: Value
    lengths: Value
    block_table: Value
    slots: Value

    def attend(
        self, entry: EntryPoint, vectors: list[Value], layer: int, options: AttentionOptions
    ) -> Value:
        """Stores the keys and values among `vectors`, and has the queries read the cache."""
        query, key, value = (nn.reshape(x, [*self.slots.shape, *x.shape[1:]]) for x in vectors)
        operands = [query, *entry.store_vectors(layer, self.slots, key, value)]
        transposed = entry.blueprint.transposes_keys
        return serving.paged_attention(
            operands,
            self.counts,
            self.lengths,
            self.block_table,
            options,
            transposed_keys=transposed,
        )


def read_tokens(pages: Value, block_table: Value) -> Value:
    """The tokens of each sequence of each replica, as [row, position]."""
    replicas, sequences, entries, size = (*block_table.shape, pages.shape[-1])
    tokens = nn.gather("r?p,rsm->rsmp", pages, [block_table], lenient=True)
    return nn.reshape(tokens, [replicas * sequences, entries * size])
