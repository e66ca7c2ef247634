"""The declarations of shardrt.h, for ctypes."""

import ctypes
import functools
from collections.abc import Mapping
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from shardc._core.errors import Error
from shardc._core.toolchain import find_built
from shardc._runtime import interrupts

API_VERSION = 2

ROLE_STATE = 3
SHARD, PARTIAL = 1, 2
CALL_ALLOW_TF32 = 1


class Aborted(Error):
    """A rank could not finish its schedule."""


class OutOfMemory(Error):
    """This machine cannot hold the ranks."""


class Busy(Error):
    """A queue is full. The same request may succeed later."""


def was_cut_off(error: BaseException) -> bool:
    """Whether `error` has ended a call midway, by a failure or by an interrupt."""
    return isinstance(error, Aborted) or isinstance(error.__cause__, Aborted)


# By `shardrt_error_code`.
_ERROR_CLASSES = {4: OutOfMemory, 7: Aborted, 8: Busy}


def _list_of(name: str, element: type[Structure]) -> list[tuple[str, Any]]:
    return [(f"num_{name}", c_size_t), (name, POINTER(POINTER(element)))]


def items(info: Structure, name: str) -> list[Any]:
    """The elements of a list that `_list_of` declared."""
    return [pointer.contents for pointer in getattr(info, name)[: getattr(info, f"num_{name}")]]


class Tensor(Structure):
    _fields_ = (
        ("dtype", c_int),
        ("num_dims", c_uint32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class PlacementInfo(Structure):
    _fields_ = (("kind", c_int), ("dim", c_uint32), ("combiner", c_int))


class TensorInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("location", c_char_p),
        ("role", c_int),
        ("dtype", c_int),
        ("num_dims", c_size_t),
        ("min_shape", POINTER(c_int64)),
        ("max_shape", POINTER(c_int64)),
        *_list_of("placements", PlacementInfo),
        ("symbol", c_char_p),
        ("quantization", c_char_p),
        ("groups_columns", c_int),
    )


class AxisInfo(Structure):
    _fields_ = (("name", c_char_p), ("size", c_int64))


class EntryInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        *_list_of("inputs", TensorInfo),
        *_list_of("outputs", TensorInfo),
        ("flops", c_uint64),
        ("peak_bytes", c_uint64),
    )


class ProgramInfo(Structure):
    _fields_ = (
        ("target", c_char_p),
        ("source", c_char_p),
        ("metadata", c_char_p),
        ("num_ranks", c_size_t),
        *_list_of("axes", AxisInfo),
        ("num_symbols", c_size_t),
        ("symbols", c_void_p),
        *_list_of("weights", TensorInfo),
        *_list_of("entries", EntryInfo),
        ("parameter_bytes", c_uint64),
    )


class Call(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("entry", c_char_p),
        ("num_inputs", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("num_outputs", c_size_t),
        ("outputs", POINTER(Tensor)),
        ("stream", c_void_p),
        ("input_shards", POINTER(POINTER(Tensor))),
        ("output_shards", POINTER(POINTER(Tensor))),
        ("flags", c_uint64),
    )


AllGather = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_void_p, c_size_t)
AcceptMetadata = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)


class Job(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("rank", c_size_t),
        ("num_ranks", c_size_t),
        ("all_gather", AllGather),
        ("context", c_void_p),
        ("mpi_comm", c_void_p),
        ("nccl_comm", c_void_p),
    )


class TransportInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("target", c_char_p),
        ("connects_threads", c_bool),
        ("connects_processes", c_bool),
        ("launcher", c_char_p),
    )


class LauncherInfo(Structure):
    _fields_ = (("name", c_char_p), ("num_ranks", c_size_t), ("local_rank", c_int32))


class InstanceInfo(Structure):
    _fields_ = (
        ("first_rank", c_size_t),
        ("num_local_ranks", c_size_t),
        ("program", POINTER(ProgramInfo)),
    )


class InstanceOptions(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("transport", c_char_p),
        ("num_devices", c_size_t),
        ("devices", POINTER(c_int32)),
        ("timeout_ms", c_uint64),
        ("job", POINTER(Job)),
        ("threads_per_rank", c_size_t),
    )


class CollectiveInfo(Structure):
    _fields_ = (
        ("kind", c_int),
        ("group_size", c_uint32),
        ("input_bytes", c_uint64),
        ("rank_input_bytes", POINTER(c_uint64)),
        ("location", c_char_p),
        ("reason", c_char_p),
    )


class GroupInfo(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("num_local_ranks", c_size_t),
        ("positions", POINTER(c_size_t)),
        ("members", POINTER(POINTER(c_size_t))),
    )


class GroupCall(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("kind", c_int),
        ("num_local_ranks", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("outputs", POINTER(Tensor)),
        ("combiner", c_int),
        ("wire_format", c_int),
        ("root", c_size_t),
        ("targets", POINTER(c_size_t)),
        ("splits", POINTER(POINTER(c_int64))),
        ("streams", POINTER(c_void_p)),
    )


class Data(Structure):
    _fields_ = (
        ("num_tensors", c_size_t),
        ("names", POINTER(c_char_p)),
        ("tensors", POINTER(Tensor)),
    )


class DataCall(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("root", c_size_t),
        ("num_local_ranks", c_size_t),
        ("data", POINTER(Data)),
        ("dtype", POINTER(c_int)),
        ("streams", POINTER(c_void_p)),
    )


_HANDLE, _NEW_HANDLE, _FALLIBLE = c_void_p, POINTER(c_void_p), object()

# The result, then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "error_get_code": (c_int, _HANDLE),
    "error_get_message": (c_char_p, _HANDLE),
    "error_destroy": (None, _HANDLE),
    "program_load_memory": (_FALLIBLE, c_char_p, c_size_t, _NEW_HANDLE),
    "program_create_empty": (
        *(_FALLIBLE, c_char_p, c_size_t),
        *(POINTER(c_char_p), POINTER(c_int64), _NEW_HANDLE),
    ),
    "program_destroy": (None, _HANDLE),
    "program_get_info": (POINTER(ProgramInfo), _HANDLE),
    "program_infer_shapes": (_FALLIBLE, _HANDLE, POINTER(Call), POINTER(c_int64), c_size_t),
    "program_infer_shard_shapes": (
        *(_FALLIBLE, _HANDLE, POINTER(Call)),
        *(c_size_t, POINTER(c_int64), c_size_t),
    ),
    "program_list_collectives": (_FALLIBLE, _HANDLE, POINTER(Call), _NEW_HANDLE),
    "collective_kind_name": (c_char_p, c_int),
    "collectives_count": (c_size_t, _HANDLE),
    "collectives_get": (POINTER(CollectiveInfo), _HANDLE, c_size_t),
    "collectives_destroy": (None, _HANDLE),
    "group_create": (_FALLIBLE, _HANDLE, c_size_t, POINTER(c_char_p), _NEW_HANDLE),
    "group_destroy": (None, _HANDLE),
    "group_get_info": (POINTER(GroupInfo), _HANDLE),
    "group_run": (_FALLIBLE, _HANDLE, POINTER(GroupCall)),
    "group_refuse_call": (_FALLIBLE, _HANDLE, c_char_p),
    "group_start": (_FALLIBLE, _HANDLE, POINTER(GroupCall), _NEW_HANDLE),
    "group_broadcast_data": (_FALLIBLE, _HANDLE, POINTER(DataCall), _NEW_HANDLE),
    "request_is_done": (c_bool, _HANDLE),
    "request_wait": (_FALLIBLE, _HANDLE),
    "request_destroy": (None, _HANDLE),
    "received_get": (POINTER(Data), _HANDLE, c_size_t),
    "received_destroy": (None, _HANDLE),
    "get_transport": (POINTER(TransportInfo), c_size_t),
    "detect_launcher": (_FALLIBLE, POINTER(POINTER(LauncherInfo))),
    "set_interrupt_check": (None, interrupts.Check, c_void_p),
    "keep_to_loopback": (None,),
    "instance_create": (_FALLIBLE, _HANDLE, POINTER(InstanceOptions), _NEW_HANDLE),
    "instance_destroy": (None, _HANDLE),
    "instance_get_info": (POINTER(InstanceInfo), _HANDLE),
    "instance_refuse_call": (_FALLIBLE, _HANDLE, c_char_p),
    "instance_load_weights": (_FALLIBLE, _HANDLE, c_char_p),
    "instance_save_checkpoint": (_FALLIBLE, _HANDLE, c_char_p, c_char_p),
    "instance_load_checkpoint": (_FALLIBLE, _HANDLE, c_char_p, AcceptMetadata, c_void_p),
    "instance_set_weight": (_FALLIBLE, _HANDLE, c_char_p, POINTER(Tensor)),
    "instance_get_weight": (_FALLIBLE, _HANDLE, c_char_p, POINTER(Tensor)),
    "instance_run": (_FALLIBLE, _HANDLE, POINTER(Call)),
    "instance_start": (_FALLIBLE, _HANDLE, POINTER(Call), _NEW_HANDLE),
    "instance_start_trace": (_FALLIBLE, _HANDLE),
    "instance_stop_trace": (_FALLIBLE, _HANDLE, c_char_p),
    "instance_get_traffic": (_FALLIBLE, _HANDLE, c_size_t, c_int, *[POINTER(c_uint64)] * 2),
}


@functools.cache
def library() -> ctypes.CDLL:
    """libshardrt, whose functions raise an `Error` instead of returning one."""
    path = find_built("lib/libshardrt.so")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"cannot load the runtime: {error}") from error
    if loaded.shardrt_api_version() < API_VERSION:
        raise Error(f"{path} is older than the shardc package: rebuild it")
    declare(loaded, "shardrt", _PROTOTYPES)
    return loaded


def declare(loaded: ctypes.CDLL, prefix: str, prototypes: Mapping[str, tuple[Any, ...]]) -> None:
    for name, (result, *parameters) in prototypes.items():
        function = getattr(loaded, f"{prefix}_{name}")
        function.argtypes = parameters
        function.restype = _HANDLE if result is _FALLIBLE else result
        if result is _FALLIBLE:
            function.errcheck = _raise_error


def _raise_error(error: Any, function: object, arguments: object) -> Any:
    failure = None
    if error:
        message = text(library().shardrt_error_get_message(error))
        code = library().shardrt_error_get_code(error)
        library().shardrt_error_destroy(error)
        failure = _ERROR_CLASSES.get(code, Error)(message)
    interrupts.raise_deferred(failure)
    if failure:
        try:
            raise failure
        finally:
            del failure  # A cycle through this frame would keep the call's tensors alive.


def text(string: bytes) -> str:
    return string.decode(errors="replace")
