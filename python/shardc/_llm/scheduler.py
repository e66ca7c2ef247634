"""The request scheduler of libshardgen. shardgen.h says what each setting means."""

import dataclasses
import math
import operator
import os
import sys
import weakref
from collections.abc import Iterable
from ctypes import Array, byref, c_bool, c_int64, c_uint64, c_void_p, sizeof
from dataclasses import dataclass
from typing import Any

from shardc._core.errors import Error
from shardc._runtime import capi, shardgen
from shardc._runtime.instance import Instance

QueueFull = capi.Busy

# As a count in the options.
UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class Update:
    """What has happened to a request since the last poll."""

    request: int
    tokens: list[int]
    # If they were asked for, an element for each token.
    logprobs: list[float]
    top_logprobs: list[list[tuple[int, float]]]
    # "stop", "length", "cancelled" or "error", in a request's last update.
    finish_reason: str | None
    error: str | None
    reused_tokens: int


@dataclass(frozen=True)
class Statistics:
    steps: int
    computed_tokens: int
    reused_tokens: int
    prompt_tokens: int
    generated_tokens: int
    preemptions: int
    finished: int
    running: int
    waiting: int
    pages: int
    free_pages: int
    cached_pages: int
    page_size: int


class Scheduler:
    """Any thread may call any method, also after `stop`."""

    def __init__(
        self,
        instance: Instance,
        *,
        has_thread: bool = False,
        is_replicated: bool = False,
        max_waiting: int = 0,
        piece_tokens: int = 0,
    ) -> None:
        self._library, self._handle = shardgen.library(), c_void_p()
        self.call_flags = instance.get_call_flags()
        options = shardgen.Options(
            sizeof(shardgen.Options),
            max_waiting=max_waiting,
            piece_tokens=piece_tokens,
            call_flags=self.call_flags,
            has_thread=has_thread,
            is_replicated=is_replicated,
        )
        self._library.shardgen_scheduler_create(instance.start(), options, byref(self._handle))
        # Not at exit, when a daemon thread may still be in a call.
        weakref.finalize(self, _destroy, self._handle, os.getpid()).atexit = False
        self._info = self._library.shardgen_get_info(self._handle).contents
        self.max_logprobs: int = self._info.max_top_logprobs

    def room(self, prompt_length: int) -> int:
        """The largest `max_new_tokens` for such a prompt, or 0 if it is too long."""
        if prompt_length > self._info.max_prompt:
            return 0
        return int(self._info.max_length + 1 - prompt_length)

    def submit(
        self,
        tokens: Iterable[int],
        max_new_tokens: int,
        *,
        stop_tokens: Iterable[int] = (),
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        seed: int = 0,
        logprobs: int | None = None,
    ) -> int:
        """Returns the request's id. `logprobs` is the number of alternatives to report."""
        prompt, stops = _to_array("the prompt", tokens), _to_array("stop_tokens", stop_tokens)
        # In C, a zero in these two asks for the default.
        nucleus = _to_number("top_p", top_p) or sys.float_info.min
        penalty = 0.0
        if repetition_penalty is not None:
            penalty = _to_number("repetition_penalty", repetition_penalty)
            if penalty == 0:
                raise Error("repetition_penalty must be finite and above 0, not 0")
        request = shardgen.Request(
            sizeof(shardgen.Request),
            num_tokens=len(prompt),
            tokens=prompt,
            max_new_tokens=to_integer("max_new_tokens", max_new_tokens),
            num_stop_tokens=len(stops),
            stop_tokens=stops,
            temperature=_to_number("temperature", temperature),
            seed=to_integer("seed", seed),
            top_k=to_integer("top_k", top_k),
            top_p=nucleus,
            min_p=_to_number("min_p", min_p),
            repetition_penalty=penalty,
            presence_penalty=_to_number("presence_penalty", presence_penalty),
            frequency_penalty=_to_number("frequency_penalty", frequency_penalty),
            top_logprobs=0 if logprobs is None else to_integer("logprobs", logprobs),
            wants_logprobs=logprobs is not None,
        )
        number = c_uint64()
        self._library.shardgen_submit(self._handle, request, number)
        return number.value

    def poll(self, timeout: float = 0.0) -> list[Update]:
        """Waits up to `timeout` seconds for an update of any request, and takes all."""
        handle, milliseconds = c_void_p(), math.ceil(min(max(timeout, 0), 1e9) * 1000)
        try:
            self._library.shardgen_poll(
                self._handle, shardgen.ALL_REQUESTS, milliseconds, byref(handle)
            )
            return [
                _read_update(self._library.shardgen_updates_get(handle, index).contents)
                for index in range(self._library.shardgen_updates_count(handle))
            ]
        finally:
            self._library.shardgen_updates_destroy(handle)

    def cancel(self, request: int) -> None:
        self._library.shardgen_cancel(self._handle, request)

    def statistics(self) -> Statistics:
        counts = shardgen.Statistics(sizeof(shardgen.Statistics))
        self._library.shardgen_get_statistics(self._handle, counts)
        return Statistics(*(getattr(counts, x.name) for x in dataclasses.fields(Statistics)))

    def step(self) -> bool:
        """Returns whether any work is left."""
        has_work = c_bool()
        self._library.shardgen_step(self._handle, has_work)
        return has_work.value

    def follow(self) -> None:
        self._library.shardgen_follow(self._handle)

    def check(self) -> None:
        """Raises the reason why no more requests are taken, if there is one."""
        self._library.shardgen_check(self._handle)

    def stop(self) -> None:
        self._library.shardgen_stop(self._handle)


def to_integer(name: str, value: Any) -> int:
    """ctypes would wrap a large one around."""
    try:
        integer = operator.index(value)
    except TypeError:
        raise Error(f"{name} must be an integer, not {value!r}") from None
    if not -(2**63) <= integer < 2**63:
        raise Error(f"{name} must fit in a signed integer of 64 bits")
    return integer


def _to_array(name: str, values: Any) -> "Array[c_int64]":
    if not isinstance(values, Iterable):
        raise Error(f"{name} must be a list of tokens, not {values!r}")
    what = f"a token in {name}"
    integers = [to_integer(what, x) for x in values]
    return (c_int64 * len(integers))(*integers)


def _to_number(name: str, value: Any) -> float:
    try:
        return float(value.__float__())
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
        raise Error(f"{name} must be a number, not {value!r:.40}") from None


def _read_update(update: shardgen.Update) -> Update:
    count, width = update.num_tokens, update.num_top
    logprobs = update.logprobs[:count] if update.logprobs else []
    total = count * width
    pairs = list(zip(update.top_tokens[:total], update.top_logprobs[:total], strict=True))
    return Update(
        update.id,
        update.tokens[:count],
        logprobs,
        [pairs[index * width : (index + 1) * width] for index in range(len(logprobs))],
        shardgen.FINISH_REASONS[update.finish_reason],
        None if update.error is None else capi.text(update.error),
        update.reused_tokens,
    )


def _destroy(handle: c_void_p, process: int) -> None:
    if os.getpid() == process:  # A forked child would wait for threads that it does not have.
        shardgen.library().shardgen_scheduler_destroy(handle)
