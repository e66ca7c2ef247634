"""The entry point that adds a token to each of the first rows of the cache."""

import sympy
from torch.utils._sympy.functions import FloorDiv

from shardc._llm.checks import require_below
from shardc._llm.entry_point import Blueprint, positions_along
from shardc._llm.logits_processors import History
from shardc._llm.paging import PagedBatch, read_tokens
from shardc._llm.rows import BATCH, RowEntryPoint
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._mlir.module import Function
from shardc._mlir.serving import AttentionOptions
from shardc._mlir.types import TensorType
from shardc._torch.convert.call import flatten

FILLED = sympy.Symbol("filled", integer=True, positive=True)


class Decode(RowEntryPoint):
    def __init__(self, blueprint: Blueprint) -> None:
        ranges = {FILLED: range(1, blueprint.metadata.max_length + 1)}
        super().__init__("decode", blueprint, ranges)
        replicas = self.metadata.replicas
        self._rows_per_replica = FloorDiv(BATCH + replicas - 1, replicas)

    def build(self) -> Function:
        tokens = self.check_tokens(self.add_input("tokens", [BATCH]))
        positions = self.add_input("positions", [BATCH])
        filled = nn.broadcast(self.add_size(FILLED), [BATCH])
        temperatures, seeds = self.add_sampling_inputs()

        held, limit = self.add_row_lengths(), self.metadata.max_length
        for bound, message in (
            (limit, f"a position is outside [0, {limit})"),
            (filled, "a position is not below 'filled'"),
            (arith.add(nn.slice(held, 0, 0, BATCH), 1), "a position leaves a gap in its row"),
        ):
            positions = require_below(positions, bound, message)
        rows = positions_along(positions, 0)
        positions = self.check_room(rows, positions)
        lengths = arith.add(positions, 1)
        self.update(held, nn.scatter("?,b->b", held, [rows], lengths, None, lenient=True))

        # A row that only pads the batch has zeros, and so the slot -1.
        ends = self._deal(arith.add(self.find_first_slots(rows), lengths))
        lengths, tokens = self._deal(lengths), self._deal(tokens)
        counts, slots = arith.minimum(lengths, 1), arith.sub(ends, 1)
        self._batch = PagedBatch(counts, lengths, self._build_block_table(), slots)
        history = self._extend_history(tokens) if self.blueprint.generation.active else None
        temperatures, seeds, positions = (
            flatten(self._deal(x)) for x in (temperatures, seeds, positions)
        )
        logits = self.compute_logits(flatten(tokens), positions, positions.shape[0])
        return self.finish_rows(logits, history, (temperatures, seeds, positions), self._collect)

    def attend(
        self, query: Value, key: Value, value: Value, layer: int, options: AttentionOptions
    ) -> Value:
        return self._batch.attend(self, [query, key, value], layer, options)

    def keep_last(self, x: Value) -> Value:
        return x

    def _build_block_table(self) -> Value:
        size = self.metadata.page_size
        shape = self.metadata.replicas, self._rows_per_replica, FloorDiv(FILLED + size - 1, size)
        rows, entries = (
            nn.broadcast(nn.iota(self.builder, shape[dim]), shape, [dim]) for dim in (1, 2)
        )
        return arith.add(arith.mul(rows, self.metadata.pages_per_row), entries)

    def _extend_history(self, tokens: Value) -> History:
        pages = self.store_tokens(self._batch.slots, tokens)
        lengths = flatten(self._batch.lengths)
        prompt_lengths = flatten(self._deal(nn.slice(self.add_prompt_lengths(), 0, 0, BATCH)))
        # A row may have been cut back into its prompt, or begun without one.
        prompt_lengths = arith.minimum(arith.maximum(prompt_lengths, 1), lengths)
        held = read_tokens(pages, self._batch.block_table)
        return History(lambda: held, lengths, prompt_lengths, self.metadata.max_length)

    def _deal(self, x: Value) -> Value:
        """From [batch] to [replica, row], padded with zeros."""
        shape = self._rows_per_replica, self.metadata.replicas
        padding = arith.full(x.builder, 0, TensorType([shape[0] * shape[1] - BATCH], x.dtype))
        return self.split_rows(nn.transpose(nn.reshape(nn.concat([x, padding], 0), shape), [1, 0]))

    def _collect(self, x: Value) -> Value:
        """Undoes `_deal` for the rows of a result."""
        if self.metadata.replicas == 1:
            return x
        shape = self.metadata.replicas, self._rows_per_replica, *x.shape[1:]
        dealt = self.gather_rows(nn.reshape(x, shape))
        in_order = nn.transpose(dealt, [1, 0, *range(2, dealt.rank)])
        return nn.slice(nn.reshape(in_order, x.shape), 0, 0, BATCH)
