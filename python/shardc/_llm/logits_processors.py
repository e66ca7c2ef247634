"""Applies a generation config's penalties and bans inside the program, in transformers' order."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from shardc._llm.generation import Generation
from shardc._mlir import arith, loops, nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Size
from shardc._mlir.types import TensorType

# An index that a lenient scatter skips.
_NO_TOKEN = -1


@dataclass(frozen=True)
class History:
    """What each row holds. `read` gives [row, position], of which the first `lengths` count."""

    read: Callable[[], Value]
    lengths: Value
    prompt_lengths: Value
    max_length: int


@dataclass(frozen=True)
class Penalties:
    """Each row's own. They apply only in calls where `switch` is 1."""

    repetition: Value
    presence: Value
    frequency: Value
    switch: Size


def process_logits(
    logits: Value, history: History, generation: Generation, penalties: Penalties | None = None
) -> Value:
    """Takes and gives float32. `penalties` replace the generation config's repetition penalty."""
    scores, settings = _Scores(logits, history), generation.active
    lengths, prompt_lengths, eos = history.lengths, history.prompt_lengths, generation.eos_token_ids
    generated = arith.sub(lengths, prompt_lengths)

    scores.add_biases({tuple(tokens): x for tokens, x in settings.get("sequence_bias", ())})
    if penalty := settings.get("encoder_repetition_penalty"):
        scores.penalize_repetition(1 / penalty, prompt_lengths)
    if penalties:
        [scores.value] = loops.run_if(
            penalties.switch, [scores.value], lambda x: [_penalize(x, history, penalties)]
        )
    elif penalty := settings.get("repetition_penalty"):
        scores.penalize_repetition(float(penalty), lengths)
    for prefix, end in (("", lengths), ("encoder_", prompt_lengths)):
        if 0 < (size := settings.get(f"{prefix}no_repeat_ngram_size", 0)) <= history.max_length:
            scores.ban_repeated_ngrams(size, end)
    words = [x for x in settings.get("bad_words_ids", ()) if len(x) > 1 or x[0] not in eos]
    scores.add_biases(dict.fromkeys(map(tuple, words), -math.inf))
    if "min_new_tokens" in settings:
        scores.ban(eos, arith.compare("lt", generated, settings["min_new_tokens"]))
    elif "min_length" in settings:
        scores.ban(eos, arith.compare("lt", lengths, settings["min_length"]))
    if (first := settings.get("forced_bos_token_id")) is not None:
        scores.force(first, arith.compare("eq", lengths, 1))
    if "remove_invalid_values" in settings:
        scores.make_finite()
    if (decay := settings.get("exponential_decay_length_penalty")) and eos:
        scores.raise_exponentially(eos, float(decay[1]), arith.sub(generated, decay[0]))
    scores.ban(settings.get("suppress_tokens", ()))
    # A forced first token does not count as the beginning.
    beginning = prompt_lengths if first is None else arith.maximum(prompt_lengths, 2)
    scores.ban(settings.get("begin_suppress_tokens", ()), arith.compare("eq", lengths, beginning))
    return scores.value


def _penalize(logits: Value, history: History, penalties: Penalties) -> Value:
    scores = _Scores(logits, history)
    repetition = nn.broadcast(penalties.repetition, logits.shape, [0])
    scores.penalize_repetition(repetition, history.lengths)
    scores.penalize_generated(penalties.presence, penalties.frequency, history.prompt_lengths)
    return scores.value


class _Scores:
    """`value` is [row, token]. It is only written by scatters, so it stays split as it is."""

    def __init__(self, logits: Value, history: History) -> None:
        self.value, self._builder = logits, logits.builder
        self._tokens, self._lengths = history.read(), history.lengths
        self._positions = nn.iota(self._builder, self._tokens.shape[1])

    def add_biases(self, biases: Mapping[tuple[int, ...], float]) -> None:
        """Adds to the score of each sequence's last token, where the row ends with its others."""
        for length in sorted(set(map(len, biases))):
            sequences = [x for x in biases if len(x) == length]
            shape = [self._tokens.shape[0], len(sequences)]
            *prefix, last = (self._constant(column) for column in zip(*sequences, strict=True))
            # transformers passes over a sequence that is longer than the row.
            applies = arith.compare("ge", self._for_rows(self._lengths, shape), length)
            for back, expected in enumerate(reversed(prefix), 1):
                actual = self._for_rows(self._token_from_end(back), shape)
                is_equal = arith.compare("eq", actual, nn.broadcast(expected, shape))
                applies = arith.bit_and(applies, is_equal)
            amounts = self._constant([biases[x] for x in sequences], torch.float32)
            amounts = arith.select(applies, nn.broadcast(amounts, shape), 0)
            self.value = nn.scatter("r?,k->rk", self.value, [last], amounts, "sum", lenient=True)

    def penalize_repetition(self, penalty: Value | float, end: Value) -> None:
        """Of the tokens before the position `end`."""
        x = self.value
        lower = arith.select(
            arith.compare("lt", x, 0), arith.mul(x, penalty), arith.div(x, penalty)
        )
        self.value = arith.select(self._mark_tokens(self._is_before(end)), lower, x)

    def penalize_generated(self, presence: Value, frequency: Value, start: Value) -> None:
        """OpenAI's penalties, of the tokens from the position `start` on."""
        is_generated = arith.bit_and(
            self._is_before(self._lengths), arith.bit_xor(self._is_before(start), True)
        )
        counts = self._count_tokens(is_generated)
        presence, frequency = (self._for_rows(x, counts.shape) for x in (presence, frequency))
        lower = arith.sub(self.value, arith.add(arith.mul(counts, frequency), presence))
        self.value = arith.select(arith.compare("ne", counts, 0), lower, self.value)

    def ban_repeated_ngrams(self, size: int, end: Value) -> None:
        """Bans each token that would repeat an n-gram from before the position `end`."""
        shape = self._tokens.shape
        is_late = arith.compare("ge", nn.broadcast(self._positions, shape), size - 1)
        repeats = arith.bit_and(self._is_before(end), is_late)
        for back in range(1, size):
            earlier = arith.maximum(arith.sub(self._positions, back), 0)
            then = nn.gather("r?,s->rs", self._tokens, [earlier], lenient=True)
            now = self._for_rows(self._token_from_end(back), shape)
            repeats = arith.bit_and(repeats, arith.compare("eq", then, now))
        self.value = arith.select(self._mark_tokens(repeats), -math.inf, self.value)

    def ban(self, tokens: Sequence[int], rows: Value | None = None) -> None:
        if tokens:
            self.value = arith.select(self._mark(tokens, rows), -math.inf, self.value)

    def force(self, token: int, rows: Value) -> None:
        others = arith.select(self._for_rows(rows, self.value.shape), -math.inf, self.value)
        self.value = arith.select(self._mark([token], rows), 0, others)

    def make_finite(self) -> None:
        largest = torch.finfo(torch.float32).max
        x = arith.select(arith.compare("ne", self.value, self.value), 0, self.value)
        self.value = arith.minimum(arith.maximum(x, -largest), largest)

    def raise_exponentially(self, tokens: Sequence[int], factor: float, steps: Value) -> None:
        """In the rows whose `steps` are positive."""
        growth = arith.sub(arith.apply("math.powf", factor, arith.cast(steps, torch.float32)), 1)
        rise = arith.mul(
            arith.apply("math.absf", self.value), self._for_rows(growth, self.value.shape)
        )
        is_raised = self._mark(tokens, arith.compare("gt", steps, 0))
        self.value = arith.select(is_raised, arith.add(self.value, rise), self.value)

    def _mark(self, tokens: Sequence[int], rows: Value | None) -> Value:
        """True for `tokens`, in all rows or where `rows` is."""
        indices = self._constant(tokens)
        shape = [self.value.shape[0], len(tokens)]
        marks = arith.compare("ne", self._count("r?,k->rk", indices, shape), 0)
        return marks if rows is None else arith.bit_and(marks, self._for_rows(rows, marks.shape))

    def _mark_tokens(self, positions: Value) -> Value:
        """True for the tokens that each row has where `positions` is."""
        return arith.compare("ne", self._count_tokens(positions), 0)

    def _count_tokens(self, positions: Value) -> Value:
        indices = arith.select(positions, self._tokens, _NO_TOKEN)
        return self._count("r?,rs->rs", indices, indices.shape)

    def _count(self, subscripts: str, indices: Value, shape: Sequence[Size]) -> Value:
        zeros = arith.full(self._builder, 0, self.value.type)
        ones = arith.full(self._builder, 1, TensorType(shape, torch.float32))
        return nn.scatter(subscripts, zeros, [indices], ones, "sum", lenient=True)

    def _is_before(self, end: Value) -> Value:
        shape = self._tokens.shape
        return arith.compare("lt", nn.broadcast(self._positions, shape), self._for_rows(end, shape))

    def _token_from_end(self, back: int) -> Value:
        """Each row's first token, if it has fewer than `back`."""
        positions = arith.maximum(arith.sub(self._lengths, back), 0)
        return nn.gather("r?,r->r", self._tokens, [positions], lenient=True)

    def _constant(self, values: Sequence[float], dtype: torch.dtype = torch.int64) -> Value:
        return arith.constant(self._builder, torch.tensor(values, dtype=dtype, device="cpu"))

    @staticmethod
    def _for_rows(x: Value, shape: Sequence[Size]) -> Value:
        return nn.broadcast(x, shape, [0])
