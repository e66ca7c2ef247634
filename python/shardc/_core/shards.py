"""Tensors of which this process has only its rank's part: `LocalShard`s and DTensors."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from shardc._core.errors import Error
from shardc._core.placement import (
    AxisPlacement,
    Mesh,
    Partial,
    Placement,
    PlacementLike,
    Replicate,
    Shard,
    fit_placement,
    read_entry,
)


@dataclass(frozen=True, eq=False)
class LocalShard:
    """The part that this process's rank has of a tensor."""

    __module__ = "shardc"

    tensor: Tensor
    shape: Sequence[int]
    """That of the whole tensor."""
    placement: PlacementLike

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, Tensor):
            raise Error(f"a LocalShard takes a tensor, not a {type(self.tensor).__name__}")
        if (
            not isinstance(self.shape, tuple | list)
            or len(self.shape) != self.tensor.ndim
            or not all(type(size) is int and 0 <= size < 2**63 for size in self.shape)
        ):
            raise Error(
                f"a LocalShard takes the whole tensor's {self.tensor.ndim} sizes, "
                f"not {self.shape!r}"
            )
        if self.placement is None:
            raise Error("a LocalShard needs a placement")

    def item(self) -> int | float | bool:
        """The value of a tensor with one element, such as a loss, if this rank has all of it."""
        given = self.placement if isinstance(self.placement, list | tuple) else [self.placement]
        entries = [read_entry(x, "a LocalShard") for x in given if x is not None]
        if self.tensor.shape != tuple(self.shape) or any(isinstance(x, Partial) for x in entries):
            raise Error(
                f"this rank has only a part of the value, which is placed as {entries}; "
                "compile with Replicate() for it in out_placements"
            )
        return self.tensor.item()

    def __float__(self) -> float:
        return float(self.item())


def is_shard(value: object) -> bool:
    # Importing DTensor takes long, and whoever has one has done that.
    dtensors = sys.modules.get("torch.distributed.tensor")
    return isinstance(value, (LocalShard, dtensors.DTensor) if dtensors else LocalShard)


def as_example(value: Any) -> Any:
    """A copy of an argument with a whole tensor, never written to, in the place of each shard."""

    def make_whole(shard: Any) -> Tensor:
        local = _as_local(shard, "an example")
        return torch.empty(tuple(local.shape), dtype=local.tensor.dtype, device="cpu")

    has_shards = pytree.tree_any(is_shard, value)
    return pytree.tree_map_only(is_shard, make_whole, value) if has_shards else value


def find_placement(value: object) -> PlacementLike:
    return _as_local(value, "an example").placement if is_shard(value) else None


class ShardConverter:
    """Takes the shards of one call apart, and makes results of the same kind."""

    def __init__(self, mesh: Mesh, rank: int | None) -> None:
        """`rank` is None if the process has several."""
        self._mesh, self._rank = mesh, rank
        self._device_mesh: Any = None

    def take(self, value: Any, wanted: Placement | None, what: str) -> tuple[LocalShard, bool]:
        """Returns the shard, and whether it is less than the whole tensor."""
        if self._rank is None:
            raise Error(
                f"{what} is one rank's shard, but this process has all {self._mesh.size} ranks; "
                "start a process for each, or pass the whole tensor"
            )
        if not isinstance(value, LocalShard):
            self._note_device_mesh(value.device_mesh, self._rank, what)
        shard = _as_local(value, what)
        given = fit_placement(shard.placement, self._mesh, len(shard.shape), what)
        if self.are_alike(given, self._replicated) and shard.tensor.shape == tuple(shard.shape):
            return shard, False
        if not self.are_alike(given, wanted):
            taken = "only whole" if wanted is None else f"as {list(wanted)}"
            raise Error(
                f"{what} is placed as {list(given or ())}, but the program takes it {taken}; "
                "redistribute it, or compile with that in in_placements"
            )
        return shard, True

    def give(self, tensor: Tensor, shape: Sequence[int], placement: Placement | None) -> Any:
        """Without a placement, `tensor` is whole."""
        entries = list(placement or self._replicated)
        if self._device_mesh is None:
            return LocalShard(tensor, torch.Size(shape), entries)
        from torch.distributed.tensor import DTensor

        return DTensor.from_local(
            tensor,
            self._device_mesh,
            list(map(_to_torch, entries)),
            run_check=False,
            shape=torch.Size(shape),
            stride=torch.empty(shape, device="meta").stride(),
        )

    def are_alike(self, a: Placement | None, b: Placement | None) -> bool:
        if a is None or b is None:
            return False
        axes = zip(a, b, self._mesh.axes.values(), strict=True)
        return all(x == y or size == 1 for x, y, size in axes)

    @property
    def _replicated(self) -> Placement:
        return (Replicate(),) * len(self._mesh.axes)

    def _note_device_mesh(self, device_mesh: Any, rank: int, what: str) -> None:
        sizes = list(self._mesh.axes.values())
        if list(device_mesh.shape) != sizes:
            raise Error(
                f"{what} is on a DeviceMesh of shape {list(device_mesh.shape)}, "
                f"but the program has {self._mesh}"
            )
        own: list[int] = []
        for size in reversed(sizes):
            rank, coordinate = divmod(rank, size)
            own.insert(0, coordinate)
        if (theirs := list(device_mesh.get_coordinate() or ())) != own:
            raise Error(
                f"this process is at {theirs} in the DeviceMesh of {what}, "
                f"but at {own} in the program's mesh"
            )
        if self._device_mesh is None:
            self._device_mesh = device_mesh


def _as_local(value: Any, what: str) -> LocalShard:
    if isinstance(value, LocalShard):
        return value
    local = value.detach().to_local()
    # The result of an asynchronous redistribution may not have arrived yet.
    local = local.wait() if hasattr(local, "wait") else local
    return LocalShard(local, value.shape, [read_entry(x, what) for x in value.placements])


def _to_torch(placement: AxisPlacement) -> Any:
    from torch.distributed import tensor as dtensors

    if isinstance(placement, Shard):
        return dtensors.Shard(placement.dim)
    if isinstance(placement, Partial):
        return dtensors.Partial("product" if placement.op == "prod" else placement.op)
    return dtensors.Replicate()
