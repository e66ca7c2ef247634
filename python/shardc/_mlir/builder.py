"""The body of a function, and the values in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy
import torch
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from shardc._mlir.sizes import Shape, Size, canonical
from shardc._mlir.syntax import Location
from shardc._mlir.types import TensorType


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value. Ops on it go to its `builder`."""

    builder: "Builder"
    name: str
    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class OpenLoop:
    """An `nn.for` whose body is being emitted. `line` is kept for its header."""

    line: int
    trips: Size
    initial: Sequence[Value]
    carried: Sequence[Value]


class Builder:
    """Collects a function's ops, giving each the current `location`."""

    def __init__(self, location: Location, symbols: Mapping[sympy.Symbol, range]) -> None:
        self.location = location
        self.lines: list[str] = []
        self._ranges = {symbol: ValueRanges(r[0], r[-1]) for symbol, r in symbols.items()}
        self._argument_count = 0
        # The argument that random ops take, once there is one, and how many there are.
        self.random_key: Value | None = None
        self.random_streams = 0
        # By their counters.
        self.open_loops: dict[Value, OpenLoop] = {}
        # The line for the header of each `nn.custom_gradient`, by its body's first argument.
        self.open_backwards: dict[Value, int] = {}

    def argument(self, type: TensorType) -> Value:
        self._argument_count += 1
        return Value(self, f"%arg{self._argument_count - 1}", type)

    def emit(self, op: str, type: TensorType) -> Value:
        """Appends the text of an op whose one result has `type`."""
        result = Value(self, f"%{len(self.lines)}", type)
        self.lines.append(f"{result} = {op} {self.location}")
        return result

    def emit_many(self, op: str, types: Sequence[TensorType]) -> list[Value]:
        """Appends the text of an op that has several results."""
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name}:{len(types)} = {op} {self.location}")
        return [Value(self, f"{name}#{index}", type) for index, type in enumerate(types)]

    def emit_marker(self, op: str) -> None:
        """Appends the text of an op that has no results."""
        self.lines.append(f"{op} {self.location}")

    def always_at_most(self, lhs: Size, rhs: Size) -> bool:
        """Whether the symbols' ranges prove that `lhs <= rhs`."""
        gap = canonical(rhs - lhs)
        return bool((gap if isinstance(gap, int) else bound_sympy(gap, self._ranges).lower) >= 0)
