"""What `prefill` and `decode` share: rows, each of which owns fixed pages of the KV cache.

Rows are dealt out to the replicas in turn, so that any first few are spread over all of them.
"""

from collections.abc import Callable, Mapping

import sympy
import torch

from shardc._llm.checks import require_temperatures
from shardc._llm.entry_point import Blueprint, EntryPoint
from shardc._llm.logits_processors import History, process_logits
from shardc._mlir import arith, serving
from shardc._mlir.builder import Value
from shardc._mlir.module import Function
from shardc._torch.convert.call import fail_if

BATCH = sympy.Symbol("batch", integer=True, positive=True)


class RowEntryPoint(EntryPoint):
    def __init__(
        self, name: str, blueprint: Blueprint, ranges: Mapping[sympy.Symbol, range]
    ) -> None:
        super().__init__(name, blueprint, {BATCH: range(1, blueprint.metadata.rows + 1), **ranges})

    def add_sampling_inputs(self) -> tuple[Value, Value]:
        temperatures = self.add_input("temperatures", [BATCH], torch.float32)
        return require_temperatures(temperatures), self.add_input("seeds", [BATCH])

    def add_prompt_lengths(self) -> Value:
        return self.add_state("prompt_lengths", [self.metadata.max_batch])

    def find_first_slots(self, rows: Value) -> Value:
        """Where each row begins, in its replica's cache."""
        slots = self.metadata.pages_per_row * self.metadata.page_size
        return arith.mul(arith.quotient(rows, self.metadata.replicas), slots)

    def check_room(self, rows: Value, positions: Value) -> Value:
        """Returns `positions`, which must lie in the cache."""
        metadata = self.metadata
        if metadata.pages >= -(-metadata.max_batch // metadata.replicas) * metadata.pages_per_row:
            return positions
        slots = arith.add(self.find_first_slots(rows), positions)
        return fail_if(
            positions,
            arith.compare("ge", slots, metadata.pages * metadata.page_size),
            "a row does not fit in the cache, where each starts max_length tokens after the "
            "one before; compile without cache_tokens, or use generate",
        )

    def finish_rows(
        self,
        logits: Value,
        history: History | None,
        settings: tuple[Value, Value, Value],
        arrange: Callable[[Value], Value] = lambda x: x,
    ) -> Function:
        """`settings` are the temperatures, the seeds and the positions that the logits follow."""
        scores = arith.cast(logits, torch.float32)
        if history:
            scores = process_logits(scores, history, self.blueprint.generation)
        results = {"next": serving.sample(scores, *settings)}
        if self.blueprint.returns_logits:
            results["logits"] = logits
        return self.finish({name: arrange(x) for name, x in results.items()})
