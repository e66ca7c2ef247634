"""The entry point that runs a flat list of tokens from any sequences, on pages that they name."""

import sympy
import torch

from shardc._llm.checks import require_below
from shardc._llm.entry_point import NOWHERE, Blueprint, EntryPoint, filled_with, positions_along
from shardc._llm.logits_processors import History
from shardc._llm.paging import PagedBatch, read_tokens
from shardc._llm.sampling import Sampler
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._mlir.module import Function
from shardc._mlir.serving import AttentionOptions
from shardc._torch.convert.call import fail_if, flatten

TOKENS, SEQUENCES, BLOCKS = sympy.symbols("tokens sequences blocks", integer=True, positive=True)
# The first sequences, which get a token.
OUTPUTS = sympy.Symbol("outputs", integer=True, nonnegative=True)


class Step(EntryPoint):
    """Inputs and outputs have the replicas as their first dimension."""

    def __init__(self, blueprint: Blueprint) -> None:
        metadata = blueprint.metadata
        ranges = {
            TOKENS: range(1, metadata.max_step_tokens + 1),
            SEQUENCES: range(1, metadata.max_batch + 1),
            BLOCKS: range(1, metadata.pages_per_row + 1),
            OUTPUTS: range(metadata.max_batch + 1),
        }
        super().__init__("step", blueprint, ranges | Sampler.find_ranges(metadata))

    def build(self) -> Function:
        replicas, page_size = self.metadata.replicas, self.metadata.page_size
        tokens = self.add_input("tokens", [replicas, TOKENS])
        counts, ends = self._check_counts(self.add_input("counts", [replicas, SEQUENCES]))
        lengths = self._check_lengths(self.add_input("lengths", counts.shape), counts)
        table = self._check_pages(self.add_input("block_table", [*counts.shape, BLOCKS]), lengths)
        prompt_lengths = self.add_input("prompt_lengths", [replicas, OUTPUTS])
        sampler = Sampler(self, prompt_lengths.shape)

        # Each token's sequence. The padding lies past the last.
        shape = replicas, TOKENS, SEQUENCES
        indices = positions_along(tokens, 1)
        is_past = arith.compare(
            "ge", nn.broadcast(indices, shape, [0, 1]), nn.broadcast(ends, shape, [0, 2])
        )
        owners = nn.reduce("sum", arith.cast(is_past, torch.int64), [2])
        is_used = arith.compare("lt", owners, filled_with(SEQUENCES, owners))
        positions = arith.add(indices, _look_up(arith.sub(lengths, ends), owners))
        positions = arith.select(is_used, arith.maximum(positions, 0), 0)
        entries = arith.quotient(positions, page_size)
        pages = nn.gather("r??,rt,rt->rt", table, [owners, entries], lenient=True)
        slots = arith.add(arith.mul(arith.sub(pages, entries), page_size), positions)
        self._batch = PagedBatch(counts, lengths, table, arith.select(is_used, slots, NOWHERE))

        chosen = self.add_state("next", [replicas, self.metadata.max_batch])
        tokens = self.check_tokens(arith.select(is_used, self._resolve(tokens, chosen), 0))
        held_tokens = self.store_tokens(self._batch.slots, tokens)
        # The pages of `prefill` and `decode` may be written, so their rows end.
        row_lengths = self.add_row_lengths()
        self.update(row_lengths, arith.full(self.builder, 0, row_lengths.type))

        outputs = positions_along(prompt_lengths, 1)
        self._last = arith.sub(_look_up(ends, outputs), 1)
        tokens, positions = (flatten(self.split_rows(x)) for x in (tokens, positions))
        logits = self.compute_logits(tokens, positions, replicas * OUTPUTS)

        def read_history() -> Value:
            rows = nn.gather("r?m,ro->rom", table, [outputs], lenient=True)
            return read_tokens(held_tokens, rows)

        totals = flatten(_look_up(lengths, outputs))
        history = History(read_history, totals, flatten(prompt_lengths), self.metadata.max_length)
        results = {
            name: self.gather_rows(nn.reshape(x, [*outputs.shape, *x.shape[1:]]))
            for name, x in sampler.choose(logits, history).items()
        }
        rows = nn.iota(self.builder, OUTPUTS)
        self.update(
            chosen, nn.scatter("r?,o->ro", chosen, [rows], results["next"], None, lenient=True)
        )
        return self.finish(results)

    def attend(
        self, query: Value, key: Value, value: Value, layer: int, options: AttentionOptions
    ) -> Value:
        return self._batch.attend(self, [query, key, value], layer, options)

    def keep_last(self, x: Value) -> Value:
        x = nn.reshape(x, [*self._batch.slots.shape, x.shape[-1]])
        return nn.gather("r?f,ro->rof", x, [self._last], lenient=True)

    def _resolve(self, tokens: Value, chosen: Value) -> Value:
        """The token -1 - i stands for what the last step chose for its sequence i."""
        rows = arith.sub(-1, tokens)
        is_chosen = arith.bit_and(
            arith.compare("ge", rows, 0), arith.compare("lt", rows, self.metadata.max_batch)
        )
        return arith.select(is_chosen, _look_up(chosen, rows), tokens)

    def _check_counts(self, counts: Value) -> tuple[Value, Value]:
        """Also returns where each sequence's tokens end."""
        message = "a count is negative, or the counts add up to more than the tokens"
        bound = filled_with(TOKENS + 1, counts)
        counts = require_below(counts, bound, message)
        return counts, require_below(nn.scan("sum", counts, 1), bound, message)

    def _check_lengths(self, lengths: Value, counts: Value) -> Value:
        limit = self.metadata.max_length
        lengths = arith.select(arith.compare("gt", counts, 0), lengths, 0)
        lengths = fail_if(
            lengths, arith.compare("lt", lengths, counts), "a length is below its count"
        )
        lengths = require_below(lengths, limit + 1, f"a length is above {limit}")
        room = filled_with(BLOCKS * self.metadata.page_size + 1, lengths)
        return require_below(lengths, room, "a length is more than its pages hold")

    def _check_pages(self, table: Value, lengths: Value) -> Value:
        starts = arith.mul(positions_along(table, 2), self.metadata.page_size)
        is_used = arith.compare("lt", starts, nn.broadcast(lengths, table.shape, [0, 1]))
        count = self.metadata.pages
        return require_below(
            arith.select(is_used, table, 0), count, f"a page is outside [0, {count})"
        )


def _look_up(values: Value, indices: Value) -> Value:
    """Within each replica. An index that is out of range gives 0."""
    return nn.gather("r?,rn->rn", values, [indices], lenient=True)
