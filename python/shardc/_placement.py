"""Meshes, and what their axes do to a tensor."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shardc._errors import Error

# In the order of `shardrt_combiner`.
COMBINERS = ("sum", "avg", "max", "min", "prod")


class Mesh:
    """A grid of ranks with named axes, as in `Mesh(dp=2, tp=4)`, numbered in row-major order."""

    def __init__(self, /, **axes: int) -> None:
        if not axes:
            raise Error("a mesh needs at least one axis, as in Mesh(tp=2)")
        for name, size in axes.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise Error(f"the name of mesh axis {name!r} must be an ASCII identifier")
            if type(size) is not int or size < 1:
                raise Error(f"the size of mesh axis {name!r} must be a positive int, not {size!r}")
        self._axes = tuple(axes.items())

    @property
    def axes(self) -> Mapping[str, int]:
        """The size of each axis, in order."""
        return dict(self._axes)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return math.prod(self.axes.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._axes == other._axes

    def __hash__(self) -> int:
        return hash(self._axes)

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name}={size}' for name, size in self._axes)})"


@dataclass(frozen=True)
class Shard:
    """The ranks along the axis split dimension `dim`, which may count from the end."""

    dim: int

    def __post_init__(self) -> None:
        if type(self.dim) is not int:
            raise Error(f"Shard takes a dimension's index, not {self.dim!r}")


@dataclass(frozen=True)
class Replicate:
    """The ranks along the axis hold the same elements."""


@dataclass(frozen=True)
class Partial:
    """The tensor is what `op` makes of the values that the ranks along the axis hold."""

    op: str = "sum"

    def __post_init__(self) -> None:
        if self.op not in COMBINERS:
            raise Error(f"Partial takes one of {', '.join(COMBINERS)}, not {self.op!r}")


AxisPlacement: TypeAlias = Shard | Replicate | Partial
Placement: TypeAlias = tuple[AxisPlacement, ...]
PlacementLike: TypeAlias = AxisPlacement | Sequence[AxisPlacement] | None


def fit_placement(given: PlacementLike, mesh: Mesh, rank: int, what: str) -> Placement | None:
    """Checks a user's placement of a tensor of `rank`, and counts its dimensions from the start."""
    if given is None:
        return None
    entries = given if isinstance(given, list | tuple) else [given]

    def fit(entry: object) -> AxisPlacement:
        if isinstance(entry, Replicate | Partial):
            return entry
        if not isinstance(entry, Shard):
            raise Error(
                f"the placement of {what} has {entry!r}, "
                "which is not a shardc.Shard, Replicate or Partial"
            )
        if not -rank <= entry.dim < rank:
            raise Error(f"{entry} does not fit {what}, which has {rank} dimension(s)")
        return Shard(entry.dim % rank)

    placement = tuple(fit(entry) for entry in entries)
    if len(placement) != len(mesh.axes):
        raise Error(f"the placement of {what} needs an entry for each axis of {mesh}: {given}")
    return placement
