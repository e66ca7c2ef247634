"""The declarations of shardgen.h, for ctypes."""

import ctypes
import functools
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
)
from typing import Any

from shardc._core.errors import Error
from shardc._core.toolchain import find_built
from shardc._runtime import capi
from shardc._runtime.capi import _FALLIBLE, _HANDLE, _NEW_HANDLE

ALL_REQUESTS = 0
# By `shardgen_finish_reason`.
FINISH_REASONS = (None, "stop", "length", "cancelled", "error")


class Options(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("max_waiting", c_size_t),
        ("piece_tokens", c_size_t),
        ("call_flags", c_uint64),
        ("has_thread", c_bool),
        ("is_replicated", c_bool),
    )


class Info(Structure):
    _fields_ = (
        ("vocab_size", c_size_t),
        ("max_batch", c_size_t),
        ("max_length", c_size_t),
        ("max_prompt", c_size_t),
        ("max_top_logprobs", c_size_t),
        ("num_eos_tokens", c_size_t),
        ("eos_tokens", POINTER(c_int64)),
        ("is_follower", c_bool),
    )


class Statistics(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("steps", c_uint64),
        ("computed_tokens", c_uint64),
        ("reused_tokens", c_uint64),
        ("prompt_tokens", c_uint64),
        ("generated_tokens", c_uint64),
        ("preemptions", c_uint64),
        ("finished", c_uint64),
        ("running", c_uint64),
        ("waiting", c_uint64),
        ("pages", c_uint64),
        ("free_pages", c_uint64),
        ("cached_pages", c_uint64),
        ("page_size", c_uint64),
    )


class Request(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("num_tokens", c_size_t),
        ("tokens", POINTER(c_int64)),
        ("max_new_tokens", c_int64),
        ("num_stop_tokens", c_size_t),
        ("stop_tokens", POINTER(c_int64)),
        ("temperature", c_double),
        ("seed", c_int64),
        ("top_k", c_int64),
        ("top_p", c_double),
        ("min_p", c_double),
        ("repetition_penalty", c_double),
        ("presence_penalty", c_double),
        ("frequency_penalty", c_double),
        ("top_logprobs", c_int64),
        ("wants_logprobs", c_bool),
    )


class Update(Structure):
    _fields_ = (
        ("id", c_uint64),
        ("num_tokens", c_size_t),
        ("tokens", POINTER(c_int64)),
        ("logprobs", POINTER(c_float)),
        ("num_top", c_size_t),
        ("top_tokens", POINTER(c_int64)),
        ("top_logprobs", POINTER(c_float)),
        ("reused_tokens", c_size_t),
        ("finish_reason", c_int),
        ("error", c_char_p),
    )


# The result, then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "scheduler_create": (_FALLIBLE, _HANDLE, POINTER(Options), _NEW_HANDLE),
    "scheduler_destroy": (None, _HANDLE),
    "get_info": (POINTER(Info), _HANDLE),
    "step": (_FALLIBLE, _HANDLE, POINTER(c_bool)),
    "follow": (_FALLIBLE, _HANDLE),
    "stop": (None, _HANDLE),
    "check": (_FALLIBLE, _HANDLE),
    "get_statistics": (_FALLIBLE, _HANDLE, POINTER(Statistics)),
    "submit": (_FALLIBLE, _HANDLE, POINTER(Request), POINTER(c_uint64)),
    "cancel": (_FALLIBLE, _HANDLE, c_uint64),
    "poll": (_FALLIBLE, _HANDLE, c_uint64, c_uint64, _NEW_HANDLE),
    "updates_count": (c_size_t, _HANDLE),
    "updates_get": (POINTER(Update), _HANDLE, c_size_t),
    "updates_destroy": (None, _HANDLE),
}


@functools.cache
def library() -> ctypes.CDLL:
    """libshardgen, whose functions raise an `Error` instead of returning one."""
    capi.library()
    try:
        loaded = ctypes.CDLL(str(find_built("lib/libshardgen.so")))
    except OSError as error:
        raise Error(f"cannot load the request scheduler: {error}") from error
    capi.declare(loaded, "shardgen", _PROTOTYPES)
    return loaded
