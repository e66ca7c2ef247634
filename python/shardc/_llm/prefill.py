"""The entry point that starts rows of the cache from prompts."""

import dataclasses

import sympy
import torch

from shardc._llm.checks import require_below
from shardc._llm.entry_point import NOWHERE, Blueprint, filled_with, positions_along
from shardc._llm.logits_processors import History
from shardc._llm.plan import place
from shardc._llm.rows import BATCH, RowEntryPoint
from shardc._mlir import arith, nn, serving
from shardc._mlir.builder import Value
from shardc._mlir.module import Function
from shardc._mlir.serving import AttentionOptions
from shardc._torch.convert.call import fail_if, flatten

LENGTH = sympy.Symbol("length", integer=True, positive=True)


class Prefill(RowEntryPoint):
    """A prompt attends only to itself, so this writes the cache and does not read it."""

    def __init__(self, blueprint: Blueprint) -> None:
        ranges = {LENGTH: range(1, blueprint.metadata.max_prompt + 1)}
        super().__init__("prefill", blueprint, ranges)

    def build(self) -> Function:
        tokens = self.add_input(
            "tokens", [BATCH, LENGTH], placement=place(self.blueprint.mesh, rows=0)
        )
        lengths = self.add_input("lengths", [BATCH])
        rows = self._check_rows(self.add_input("rows", [BATCH]))
        temperatures, seeds = self.add_sampling_inputs()

        message = "a length is below 1, or above that of the tokens"
        last = require_below(arith.sub(lengths, 1), filled_with(LENGTH, lengths), message)
        self._last = last = self.check_room(rows, last)
        positions = positions_along(tokens, 1)
        self._is_prompt = arith.compare("le", positions, nn.broadcast(last, tokens.shape, [0]))
        tokens = self.check_tokens(arith.select(self._is_prompt, tokens, 0))
        self._slots = self._find_slots(rows)

        def record_lengths(held: Value) -> None:
            self.update(held, nn.scatter("?,b->b", held, [rows], lengths, None, lenient=True))

        record_lengths(self.add_row_lengths())
        history = None
        if self.blueprint.generation.active:
            record_lengths(self.add_prompt_lengths())
            prompts = self.gather_rows(tokens)
            self.store_tokens(self._slots, self._for_replicas(flatten(prompts)))
            history = History(lambda: prompts, lengths, lengths, self.metadata.max_length)
        logits = self.compute_logits(flatten(tokens), flatten(positions), BATCH)
        return self.finish_rows(logits, history, (temperatures, seeds, last))

    def attend(
        self, query: Value, key: Value, value: Value, layer: int, options: AttentionOptions
    ) -> Value:
        # A prompt may be for any replica's row.
        stored = (self._for_replicas(self.gather_rows(x)) for x in (key, value))
        self.store_vectors(layer, self._slots, *stored)

        query, key, value = (
            nn.transpose(nn.reshape(x, [BATCH, LENGTH, *x.shape[1:]]), [0, 2, 1, 3])
            for x in (query, key, value)
        )
        # A weight of 0 would not keep a NaN in the padding out of the result.
        value = arith.select(nn.broadcast(self._is_prompt, value.shape, [0, 2]), value, 0)
        if options.sinks:
            options = dataclasses.replace(
                options, sinks=nn.broadcast(options.sinks, query.shape[:2])
            )
        wide = serving.causal_attention([query, key, value], options)
        return nn.transpose(arith.cast(wide, query.dtype), [0, 2, 1, 3])

    def keep_last(self, x: Value) -> Value:
        return nn.gather("b?f,b->bf", nn.reshape(x, [BATCH, LENGTH, x.shape[-1]]), [self._last])

    def _find_slots(self, rows: Value) -> Value:
        """Each token's slot on each replica."""
        replicas = self.metadata.replicas
        owners = arith.sub(rows, arith.mul(arith.quotient(rows, replicas), replicas))
        owners, first, last = (
            nn.broadcast(x, [replicas, BATCH, LENGTH], [1])
            for x in (owners, self.find_first_slots(rows), self._last)
        )
        positions = positions_along(first, 2)
        is_stored = arith.bit_and(
            arith.compare("eq", owners, positions_along(first, 0)),
            arith.compare("le", positions, last),
        )
        slots = arith.select(is_stored, arith.add(first, positions), NOWHERE)
        return nn.reshape(slots, [replicas, BATCH * LENGTH])

    def _for_replicas(self, x: Value) -> Value:
        return nn.broadcast(x, [self.metadata.replicas, *x.shape])

    def _check_rows(self, rows: Value) -> Value:
        first, second = (nn.broadcast(rows, [BATCH, BATCH], [dim]) for dim in (0, 1))
        uses = nn.reduce("sum", arith.cast(arith.compare("eq", first, second), torch.int64), [1])
        rows = fail_if(rows, arith.compare("gt", uses, 1), "two prompts have the same row")
        count = self.metadata.max_batch
        return require_below(rows, count, f"a row is outside [0, {count})")
