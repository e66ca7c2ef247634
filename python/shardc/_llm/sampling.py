"""How `step` chooses tokens: its settings, and the switches that skip what no sequence needs."""

import math

import sympy
import torch

from shardc._llm.checks import LARGEST, require_temperatures, require_within
from shardc._llm.entry_point import EntryPoint
from shardc._llm.logits_processors import History, Penalties, process_logits
from shardc._llm.metadata import Metadata
from shardc._mlir import arith, loops, nn, serving
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Shape, Size
from shardc._mlir.types import TensorType
from shardc._torch.convert.call import fail_if, flatten

_SWITCHES = _PENALTIES, _FILTERS, _TEMPERATURE, _LOGPROBS = sympy.symbols(
    "with_penalties with_filters with_temperature with_logprobs", integer=True, nonnegative=True
)
_TOP_LOGPROBS = sympy.Symbol("top_logprobs", integer=True, nonnegative=True)


class Sampler:
    @staticmethod
    def find_ranges(metadata: Metadata) -> dict[sympy.Symbol, range]:
        switches = dict.fromkeys(_SWITCHES, range(2))
        return switches | {_TOP_LOGPROBS: range(metadata.max_top_logprobs + 1)}

    def __init__(self, entry: EntryPoint, shape: Shape) -> None:
        """Adds the inputs, of which each setting has `shape`."""
        self._generation = entry.blueprint.generation

        def add(name: str, dtype: torch.dtype = torch.float32) -> Value:
            return flatten(entry.add_input(name, shape, dtype))

        self._seeds = add("seeds", torch.int64)
        self._temperatures = require_temperatures(add("temperatures"))
        top_k = add("top_k", torch.int64)
        self._filters = [
            fail_if(top_k, arith.compare("lt", top_k, 0), "a top_k is negative"),
            *(
                require_within(add(name), 0.0, 1.0, f"a {name} is outside [0, 1]")
                for name in ("top_p", "min_p")
            ),
        ]
        least, message = (
            torch.finfo(torch.float32).tiny,
            "a repetition penalty is not above 0, or not finite",
        )
        repetition = require_within(add("repetition_penalties"), least, LARGEST, message)
        presence, frequency = (
            require_within(
                add(f"{kind}_penalties"), -LARGEST, LARGEST, f"a {kind} penalty is not finite"
            )
            for kind in ("presence", "frequency")
        )
        self._penalties = Penalties(repetition, presence, frequency, _PENALTIES)
        for symbol in (*_SWITCHES, _TOP_LOGPROBS):
            entry.add_size(symbol)

    def choose(self, logits: Value, history: History) -> dict[str, Value]:
        """The results of `step`, with a row for each of the logits'."""
        logits = arith.cast(logits, torch.float32)
        positions, temperatures = arith.sub(history.lengths, 1), self._temperatures
        scores = process_logits(logits, history, self._generation, self._penalties)
        [scores] = loops.run_if(
            _FILTERS, [scores], lambda x: [serving.filter_logits(x, temperatures, *self._filters)]
        )
        [tokens] = loops.run_if(
            _TEMPERATURE,
            [nn.arg_reduce("max", scores, 1)[1]],
            lambda _: [serving.sample(scores, temperatures, self._seeds, positions)],
        )

        def zeros(dtype: torch.dtype, *sizes: Size) -> Value:
            return arith.full(logits.builder, 0, TensorType([*tokens.shape, *sizes], dtype))

        unscored = {
            "logprobs": zeros(torch.float32),
            "top_tokens": zeros(torch.int64, _TOP_LOGPROBS),
            "top_logprobs": zeros(torch.float32, _TOP_LOGPROBS),
        }
        scored = loops.run_if(_LOGPROBS, [*unscored.values()], lambda *_: _score(logits, tokens))
        return {"next": tokens, **dict(zip(unscored, scored, strict=True))}


def _score(logits: Value, tokens: Value) -> list[Value]:
    """The log-probabilities of `tokens`, and then the likeliest tokens and theirs."""
    total = nn.log_sum_exp(logits, [1])
    chosen = nn.gather("r?,r->r", logits, [tokens], lenient=True)
    # An argmax for each takes no sort, and so nothing when none is wanted.
    counter, left = loops.begin_scan(logits.builder, _TOP_LOGPROBS, [logits])
    best, best_tokens = nn.arg_reduce("max", left, 1)
    banned = arith.full(logits.builder, -math.inf, best.type)
    left = nn.scatter("r?,r->r", left, [best_tokens], banned, None, lenient=True)
    _, *stacks = loops.end_scan(counter, [left], [best_tokens, arith.sub(best, total)])
    return [arith.sub(chosen, total), *(nn.transpose(x, [1, 0]) for x in stacks)]
