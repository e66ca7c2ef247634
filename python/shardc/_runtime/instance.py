"""Running ranks with their weights: `shardrt_instance`."""

import itertools
import os
import weakref
from collections.abc import Sequence
from ctypes import byref, c_uint64, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from shardc._errors import Error
from shardc._runtime import capi
from shardc._runtime.executable import Entry, Executable
from shardc._runtime.tensors import dense, describe


class Instance:
    """Takes tensors that have passed `check_readable`."""

    def __init__(self, executable: Executable) -> None:
        self._library, self._executable = capi.library(), executable
        self._handle, self._process = c_void_p(), os.getpid()
        self._library.shardrt_instance_create(executable.handle, None, byref(self._handle))
        # Not at exit, when a daemon thread may still be in a call.
        weakref.finalize(self, _destroy, self._handle, self._process).atexit = False

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise Error("a program's ranks do not survive fork: load it in the child process")

    def run(self, entry: Entry, inputs: Sequence[Tensor]) -> list[Tensor]:
        inputs = [dense(tensor) for tensor in inputs]
        call = entry.call(inputs)
        shapes = self._executable.output_shapes(entry, call)
        outputs = [
            torch.empty(shape, dtype=info.dtype, device="cpu")
            for shape, info in zip(shapes, entry.outputs, strict=True)
        ]
        call.num_outputs, call.outputs = len(outputs), describe(outputs)
        self._library.shardrt_instance_run(self._handle, call)
        return outputs

    def load_weights(self, path: Path) -> None:
        self._library.shardrt_instance_load_weights(self._handle, os.fsencode(path))

    def set_weight(self, name: str, tensor: Tensor) -> None:
        tensor = dense(tensor)
        self._library.shardrt_instance_set_weight(self._handle, name.encode(), describe([tensor]))

    def get_weight(self, name: str) -> Tensor:
        info = self._executable.weights[name]
        tensor = torch.empty(info.max_shape, dtype=info.dtype, device="cpu")
        self._library.shardrt_instance_get_weight(self._handle, name.encode(), describe([tensor]))
        return tensor

    def traffic(self, rank: int) -> dict[str, tuple[int, int]]:
        """By kind of collective, the operations and bytes that `rank` has given the transport."""
        totals = {}
        for kind in itertools.takewhile(
            self._library.shardrt_collective_kind_name, itertools.count()
        ):
            operations, size = c_uint64(), c_uint64()
            self._library.shardrt_instance_get_traffic(self._handle, rank, kind, operations, size)
            name = capi.text(self._library.shardrt_collective_kind_name(kind))
            totals[name] = operations.value, size.value
        return totals


def _destroy(handle: c_void_p, process: int) -> None:
    if os.getpid() == process:  # A forked child would wait for threads that it does not have.
        capi.library().shardrt_instance_destroy(handle)
