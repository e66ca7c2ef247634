"""A loaded .shard file: `shardrt_program`."""

import contextlib
import json
import weakref
import zlib
from collections.abc import Sequence
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from shardc._core.element_types import ALL_ELEMENT_TYPES, ElementType
from shardc._core.errors import Error
from shardc._core.flatbuffer import Table
from shardc._core.placement import (
    COMBINERS,
    AxisPlacement,
    Mesh,
    Partial,
    Placement,
    Replicate,
    Shard,
)
from shardc._runtime import capi
from shardc._runtime.collectives import Collective, list_collectives

# What Envelope.h puts before the FlatBuffer.
_HEADER_BYTES = 32
# As in Quantization.h.
_GROUP_SIZE = 32
# Positions of fields in Program.fbs, which only grows at the end.
_ENTRY_POINTS, _NAME, _OUTPUTS, _GRADIENT_OF = 5, 0, 2, 15


@dataclass(frozen=True)
class TensorInfo:
    name: str
    element: ElementType
    max_shape: tuple[int, ...]
    placement: Placement | None
    # Whether it is an input whose value is a symbol, which the runtime reads on the host.
    is_size: bool
    # Of a quantized parameter, the shape of the floats that it stands for.
    float_shape: tuple[int, ...] | None = None

    def as_given(self, dtype: object) -> Self:
        """What a value of PyTorch's or NumPy's `dtype` must be. A quantized weight takes floats."""
        name = str(dtype).removeprefix("torch.")
        if not self.float_shape or name not in ("float32", "float16", "bfloat16"):
            return self
        [element] = (x for x in ALL_ELEMENT_TYPES if x.python_name == name)
        return replace(self, element=element, max_shape=self.float_shape)

    @classmethod
    def read(cls, info: capi.TensorInfo) -> Self:
        placement = tuple(map(_read_placement, capi.items(info, "placements")))
        shape = tuple(info.max_shape[: info.num_dims])
        return cls(
            capi.text(info.name),
            ALL_ELEMENT_TYPES[info.dtype],
            shape,
            placement or None,
            bool(info.symbol),
            _find_float_shape(shape, bool(info.groups_columns)) if info.quantization else None,
        )


def _find_float_shape(shape: tuple[int, ...], groups_columns: bool) -> tuple[int, ...]:
    *batch, rows, groups, _ = shape
    length = groups * _GROUP_SIZE
    return (*batch, length, rows) if groups_columns else (*batch, rows, length)


def _read_placement(info: capi.PlacementInfo) -> AxisPlacement:
    if info.kind == capi.SHARD:
        return Shard(info.dim)
    return Partial(COMBINERS[info.combiner]) if info.kind == capi.PARTIAL else Replicate()


class Entry:
    def __init__(self, info: capi.EntryInfo) -> None:
        self.name: bytes = info.name
        self.inputs = [TensorInfo.read(x) for x in capi.items(info, "inputs")]
        self.outputs = [TensorInfo.read(x) for x in capi.items(info, "outputs")]
        self.flops: int = info.flops
        self.peak_bytes: int = info.peak_bytes


class Executable:
    def __init__(self, contents: bytes) -> None:
        self._library = capi.library()
        self.contents = contents
        self.handle = c_void_p()
        self._create_handle()
        # Not at exit, when a daemon thread may still be using it.
        weakref.finalize(self, self._library.shardrt_program_destroy, self.handle).atexit = False

        info = self._library.shardrt_program_get_info(self.handle).contents
        self.source, self.metadata = capi.text(info.source), capi.text(info.metadata)
        self.target = capi.text(info.target)
        self.rank_count: int = info.num_ranks
        self._axes = {capi.text(x.name): x.size for x in capi.items(info, "axes")}
        self.parameter_bytes: int = info.parameter_bytes
        weights = capi.items(info, "weights")
        self.weights = {x.name: x for x in map(TensorInfo.read, weights)}
        self.state = {capi.text(x.name) for x in weights if x.role == capi.ROLE_STATE}
        self.needs_weights = len(self.state) < len(weights)
        self._entries = {capi.text(x.name): Entry(x) for x in capi.items(info, "entries")}
        self._is_static = info.num_symbols == 0

    def _create_handle(self) -> None:
        contents = self.contents
        self._library.shardrt_program_load_memory(contents, len(contents), byref(self.handle))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except (OSError, Error) as error:
            raise Error(f"cannot load '{path}': {getattr(error, 'strerror', error)}") from None

    @property
    def mesh(self) -> Mesh:
        return Mesh(**self._axes)

    @property
    def program_id(self) -> str:
        """What ties saved weights to the program, as in the runtime's `CheckpointRules`."""
        functions = "".join(self.source.partition("func.func")[1:])
        return str(self._read_checkpoint_rules().get("id", zlib.crc32(functions.encode())))

    @property
    def optional_weights(self) -> set[str]:
        """The buffers that a checkpoint may leave out."""
        return set(self._read_checkpoint_rules().get("optional", ()))

    def _read_checkpoint_rules(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return dict(json.loads(self.metadata)["shardc.checkpoint"])
        return {}

    def find_entry(self, name: str | None) -> Entry:
        """None means the only one, or else "main"."""
        if name is None and len(self._entries) == 1:
            return next(iter(self._entries.values()))
        name = "main" if name is None else name
        if name not in self._entries:
            raise Error(f"none of the entry points {list(self._entries)} is named {name!r}")
        return self._entries[name]

    def find_gradients(self, entry: Entry) -> dict[str, int]:
        """The index of each output that is a gradient, by the name of its argument."""
        entries = Table.root(self.contents, _HEADER_BYTES).get_tables(_ENTRY_POINTS)
        table = next(x for x in entries if x.get_bytes(_NAME) == entry.name)
        names = (capi.text(x.get_bytes(_GRADIENT_OF)) for x in table.get_tables(_OUTPUTS))
        return {name: index for index, name in enumerate(names) if name}

    def output_shapes(self, entry: Entry, call: capi.Call) -> list[tuple[int, ...]]:
        if self._is_static:
            return [output.max_shape for output in entry.outputs]
        ranks = [len(output.max_shape) for output in entry.outputs]
        dims = (c_int64 * sum(ranks))()
        self._library.shardrt_program_infer_shapes(self.handle, call, dims, len(dims))
        remaining = iter(dims)
        return [tuple(islice(remaining, rank)) for rank in ranks]

    def output_shard_shapes(
        self, entry: Entry, call: capi.Call, rank: int
    ) -> list[tuple[int, ...]]:
        ranks = [len(tensor.max_shape) for tensor in (*entry.inputs, *entry.outputs)]
        dims = (c_int64 * sum(ranks))()
        self._library.shardrt_program_infer_shard_shapes(self.handle, call, rank, dims, len(dims))
        remaining = iter(dims)
        return [tuple(islice(remaining, count)) for count in ranks][len(entry.inputs) :]

    def collectives(self, entry: Entry) -> Sequence[Collective]:
        return list_collectives(self.handle, entry.name)
