"""Running ranks with their weights: `shardrt_instance`."""

import contextlib
import itertools
import math
import os
import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from ctypes import (
    POINTER,
    Array,
    addressof,
    byref,
    c_int64,
    c_uint64,
    c_void_p,
    create_string_buffer,
    sizeof,
)
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from shardc._core.errors import Error
from shardc._runtime import capi, interrupts
from shardc._runtime.executable import Entry, Executable
from shardc._runtime.frameworks import Framework, find_framework, get_pytorch
from shardc._runtime.launch import Launch
from shardc._runtime.result_memory import ResultMemory

# A PyTorch tensor or a NumPy array. Those of one call are of one kind.
Tensor: TypeAlias = Any

# Neither MPI nor UCC can call a transfer back, even once its instance is gone.
_left_to_other_processes: list[Tensor] = []


@dataclass
class Shards:
    """Which tensors of a call are just this rank's part, by index, with their whole shapes."""

    input_shapes: Mapping[int, Sequence[int]]
    outputs: Collection[int]
    # The call sets these.
    output_shapes: Mapping[int, Sequence[int]] = field(default_factory=dict)


class Instance:
    """Takes tensors that have passed `check_readable`.

    Ranks on GPUs, and those that are too large for this machine, start with the first call, so that
    any machine can compile, explain and save their program. Until then the weights wait on the
    host. A job starts at once.
    """

    def __init__(
        self,
        executable: Executable,
        launch: Launch | None = None,
        framework: Framework | None = None,
    ) -> None:
        """`framework` makes the results that no input gives a kind. By default it is PyTorch."""
        self.framework = framework or get_pytorch()
        self._library, self._executable = capi.library(), executable
        self._launch = launch = launch or Launch()
        self.is_job = launch.is_job(executable.rank_count)
        self.gpus = self._choose_gpus()
        self._handle, self._process = c_void_p(), os.getpid()
        self._waiting_file: Path | None = None
        self._waiting: dict[str, Tensor] = {}
        # Those that the waiting file may leave out, and that are given before it.
        self._waiting_defaults: dict[str, Tensor] = {}
        self._stranded: list[Tensor] = []
        self._results = ResultMemory()
        self._given = set(executable.state)
        self._half_updated: set[str] = set()
        if self.is_job:
            self.start()
        elif not self.gpus:
            with contextlib.suppress(capi.OutOfMemory):
                self.start()

    def check_process(self) -> None:
        if self._handle and os.getpid() != self._process:
            raise Error("a program's ranks do not survive fork: load it in the child process")

    @property
    def rank(self) -> int | None:
        """None if this process has several."""
        if self._executable.rank_count == 1:
            return 0
        if not self.is_job:
            return None
        return int(self._library.shardrt_instance_get_info(self._handle).contents.first_rank)

    @contextlib.contextmanager
    def refusing_on_error(self) -> Iterator[None]:
        """For the preparation of a call, which the other processes would wait for in vain."""
        try:
            yield
        except Exception as error:
            if self.is_job:
                reason = str(error).encode(errors="replace")
                self._library.shardrt_instance_refuse_call(self._handle, reason)
            raise

    def run(
        self, entry: Entry, inputs: Sequence[Tensor], shards: Shards | None = None
    ) -> list[Tensor]:
        """The outputs are where the ranks could write them best."""
        if not self._handle:
            self._launch = self._launch.near(inputs)
        handle = self.start()
        framework = find_framework(inputs[0]) if inputs else self.framework
        with self.refusing_on_error():
            self._check_is_not_half_updated()
            device = framework.nearest_device(inputs, self.gpus)
            inputs = [
                framework.dense(tensor, framework.host if info.is_size else device)
                for tensor, info in zip(inputs, entry.inputs, strict=True)
            ]
            call, outputs = self._prepare(entry, inputs, shards, framework, device)
        try:
            self._library.shardrt_instance_run(handle, call)
        except BaseException as error:
            # A stuck GPU or a late process may still use these. If so, later calls fail at once.
            is_shared = device != framework.host or self.is_job
            if capi.was_cut_off(error) and is_shared and not self._stranded:
                self._stranded = [*inputs, *outputs]
                if self.is_job:
                    _left_to_other_processes.extend(self._stranded)
            raise
        self._stranded = []
        return outputs

    def get_call_flags(self) -> int:
        """Those that a call would have now, by the framework's settings."""
        call = capi.Call()
        self.framework.configure(call, self.framework.host, bool(self.gpus))
        return int(call.flags)

    def load_weights(self, path: Path) -> None:
        # The file may not last, so it is read now if the ranks can start. If not, they will say so.
        with contextlib.suppress(Error):
            self.start()
        if self._handle and "\0" not in str(path):
            self._library.shardrt_instance_load_weights(self._handle, os.fsencode(path))
        elif not path.exists():
            raise Error(f"cannot load weights from '{path}': it does not exist")
        else:
            self._waiting_file = path.absolute()
            optional = self._executable.optional_weights & self._waiting.keys()
            self._waiting_defaults |= {name: self._waiting[name] for name in optional}
            # What was set before would be given after the file, and undo it.
            self._waiting = {
                name: x for name, x in self._waiting.items() if name in self._executable.state
            }
        self._given.update(self._executable.weights)
        self._half_updated = self._half_updated & self._executable.optional_weights

    def save_checkpoint(self, folder: Path, metadata: str) -> None:
        handle = self.start()
        with self.refusing_on_error():
            self._check_is_not_half_updated()
        self._library.shardrt_instance_save_checkpoint(
            handle, os.fsencode(folder), metadata.encode()
        )

    def load_checkpoint(self, folder: Path, accept: Callable[[str], None]) -> None:
        """`accept` sees the metadata before anything changes, and may raise an error."""
        reason = create_string_buffer(1024)

        def ask(context: object, metadata: bytes) -> int | None:
            try:
                accept(capi.text(metadata))
            except BaseException as error:  # ctypes would print it, and report a success.
                if not isinstance(error, Exception):
                    interrupts.defer(error)
                text = str(error) if isinstance(error, Error) else repr(error)
                reason.value = text.encode(errors="replace")[:1000]
                return addressof(reason)
            return None

        self._library.shardrt_instance_load_checkpoint(
            self.start(), os.fsencode(folder), capi.AcceptMetadata(ask), None
        )
        self._given.update(self._executable.weights)
        self._half_updated = set()

    @property
    def missing_weights(self) -> set[str]:
        return self._executable.weights.keys() - self._given

    @property
    def has_all_weights(self) -> bool:
        return self._given >= self._executable.weights.keys()

    def set_weights(self, tensors: Mapping[str, Tensor]) -> None:
        """Whatever interrupts this, no call runs on a mixture of old and new weights."""
        if not self._handle:
            self._launch = self._launch.near(tensors.values())
            # A copy of the floats would take several times the memory of the weights.
            if any(self._executable.weights[name].float_shape for name in tensors):
                with contextlib.suppress(Error):
                    self.start()
        if not self._handle:
            self._waiting |= {name: self._copy_to_host(x) for name, x in tensors.items()}
            self._given.update(tensors)
            return
        # The processes of a job must keep one order. State is given last, as a weight clears its
        # residual.
        pending = sorted(tensors, key=lambda name: (name not in self._executable.state, name))
        earlier = self._half_updated

        def give_pending() -> None:
            while pending:
                self._give_weight(self._handle, pending[-1], tensors[pending[-1]])
                self._given.add(pending.pop())
            self._half_updated = earlier - tensors.keys()

        try:
            self._half_updated = earlier | tensors.keys()
            give_pending()
        except BaseException as error:
            if isinstance(error, Error) and len(pending) == len(tensors):
                self._half_updated = earlier
            elif not self.is_job:  # Other processes may not be there to finish it.
                with contextlib.suppress(Exception):
                    give_pending()
            raise

    def _check_is_not_half_updated(self) -> None:
        if self._half_updated:
            raise Error(
                "update_weights was interrupted, and has left some weights old and others new; "
                f"give them again, such as '{min(self._half_updated)}'"
            )

    def _copy_to_host(self, tensor: Tensor) -> Tensor:
        if tensor.nbytes > _count_available_bytes() // 2:
            size = sum(
                math.prod(x.max_shape) * x.element.size for x in self._executable.weights.values()
            )
            raise Error(
                f"the program's copy of its weights needs {size} bytes, which do not fit in "
                "memory; to compile, explain and save it here, put the model on the meta device"
            )
        return find_framework(tensor).copy_to_host(tensor)

    def get_weight(self, name: str) -> Tensor:
        with self.refusing_on_error():
            self._check_is_not_half_updated()
        info = self._executable.weights[name]
        if name in self._waiting:
            return find_framework(self._waiting[name]).copy_to_host(self._waiting[name])
        tensor = self.framework.empty(info.max_shape, info.element, self.framework.host)
        if not self._handle and not self._waiting_file and name in self._executable.state:
            tensor[...] = 0
            return tensor
        described = self.framework.describe([tensor])
        self._library.shardrt_instance_get_weight(self.start(), name.encode(), described)
        return tensor

    def traffic(self, rank: int) -> dict[str, tuple[int, int]]:
        """By kind of collective, the operations and bytes that `rank` has given the transport."""
        totals = {}
        for kind in itertools.takewhile(
            self._library.shardrt_collective_kind_name, itertools.count()
        ):
            operations, size = c_uint64(), c_uint64()
            self._library.shardrt_instance_get_traffic(self.start(), rank, kind, operations, size)
            name = capi.text(self._library.shardrt_collective_kind_name(kind))
            totals[name] = operations.value, size.value
        return totals

    def _prepare(
        self,
        entry: Entry,
        inputs: Sequence[Tensor],
        shards: Shards | None,
        framework: Framework,
        device: Any,
    ) -> tuple[capi.Call, list[Tensor]]:
        described = framework.describe(inputs)
        call = capi.Call(sizeof(capi.Call), entry.name, len(inputs), described)
        if shards:
            call.input_shards = _set_shards_apart(described, inputs, shards.input_shapes)
        shapes = self._executable.output_shapes(entry, call)
        if shards:
            local = self._executable.output_shard_shapes(entry, call, self.rank or 0)
            shards.output_shapes = {index: shapes[index] for index in shards.outputs}
            shapes = [local[i] if i in shards.outputs else x for i, x in enumerate(shapes)]
        outputs = [
            self._results.empty((entry.name, index), shape, info.element, framework, device)
            for index, (shape, info) in enumerate(zip(shapes, entry.outputs, strict=True))
        ]
        call.outputs = described = framework.describe(outputs)
        call.num_outputs = len(outputs)
        if shards:
            call.output_shards = _set_shards_apart(described, outputs, shards.output_shapes)
        framework.configure(call, device, bool(self.gpus))
        return call, outputs

    def start(self) -> c_void_p:
        """Starts the ranks, unless they run. After a failure, the weights still wait."""
        interrupts.watch(self._library)
        if self._handle:
            return self._handle
        handle = c_void_p()
        self.gpus = self._choose_gpus()
        options = self._launch.to_options(self.gpus, self.is_job)
        self._library.shardrt_instance_create(self._executable.handle, options, byref(handle))
        destroy = weakref.finalize(self, _destroy, handle, os.getpid())
        # Not at exit, when a daemon thread may still be in a call.
        destroy.atexit = False
        try:
            for name, tensor in self._waiting_defaults.items():
                self._give_weight(handle, name, tensor)
            if self._waiting_file:
                self._library.shardrt_instance_load_weights(handle, os.fsencode(self._waiting_file))
            for name in sorted(self._waiting, key=lambda x: x in self._executable.state):
                self._give_weight(handle, name, self._waiting[name])
        except BaseException:
            destroy()
            raise
        self._handle, self._process = handle, os.getpid()
        self._waiting_file, self._waiting, self._waiting_defaults = None, {}, {}
        return handle

    def _choose_gpus(self) -> Sequence[int]:
        executable = self._executable
        return self._launch.choose_gpus(executable.target, executable.rank_count, self.is_job)

    def _give_weight(self, handle: c_void_p, name: str, tensor: Tensor) -> None:
        framework = find_framework(tensor)
        device = framework.nearest_device([tensor], self.gpus)
        if self._executable.weights[name].float_shape:  # It is quantized on the host.
            device = framework.host
        tensor = framework.dense(tensor, device)
        framework.synchronize(device)  # The runtime waits only for the default stream here.
        self._library.shardrt_instance_set_weight(
            handle, name.encode(), framework.describe([tensor])
        )


def _set_shards_apart(
    described: "Array[capi.Tensor]", tensors: Sequence[Tensor], wholes: Mapping[int, Sequence[int]]
) -> Any:
    """Describes the tensors that are shards, and leaves the `wholes`' shapes in their places."""
    shards: Any = (POINTER(capi.Tensor) * len(tensors))()
    for index, shape in wholes.items():
        shards[index] = find_framework(tensors[index]).describe([tensors[index]])
        described[index].shape, described[index].data = (c_int64 * len(shape))(*shape), None
    return shards


def _count_available_bytes() -> int:
    [kibibytes] = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    return int(kibibytes) * 1024


def _destroy(handle: c_void_p, process: int) -> None:
    if os.getpid() == process:  # A forked child would wait for threads that it does not have.
        capi.library().shardrt_instance_destroy(handle)
