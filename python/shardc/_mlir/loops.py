"""Writes an `nn.for` around the ops that are emitted between its two ends."""

from collections.abc import Callable, Sequence

import torch

from shardc._mlir import arith, nn
from shardc._mlir.builder import Builder, OpenLoop, Value
from shardc._mlir.sizes import Size, size_text
from shardc._mlir.syntax import comma_separated
from shardc._mlir.types import TensorType


def begin_scan(builder: Builder, trips: Size, initial: Sequence[Value]) -> list[Value]:
    """Returns the counter, and the carried values as the body takes them."""
    line = len(builder.lines)
    builder.lines.append("")  # The header, once the outputs are known.
    counter = Value(builder, f"%trip{line}", TensorType((), torch.int64))
    carried = [Value(builder, f"%carry{line}_{i}", x.type) for i, x in enumerate(initial)]
    builder.open_loops[counter] = OpenLoop(line, trips, initial, carried)
    return [counter, *carried]


def read_slice(stack: Value, counter: Value) -> Value:
    return nn.gather(_subscripts(stack), stack, [counter], lenient=True)


def end_scan(counter: Value, yielded: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """Returns the last carried values, and then a stack of each output's."""
    builder = counter.builder
    loop, lines = builder.open_loops.pop(counter), builder.lines
    body_end = len(lines)
    zeros = [arith.full(builder, 0, TensorType((loop.trips, *y.shape), y.dtype)) for y in outputs]
    zeros_end = len(lines)
    stacks = [Value(builder, f"%stack{loop.line}_{i}", x.type) for i, x in enumerate(zeros)]
    written = [
        nn.scatter(_subscripts(stack), stack, [counter], y, None, lenient=True)
        for stack, y in zip(stacks, outputs, strict=True)
    ]

    yielded, carried = [*yielded, *written], [*loop.carried, *stacks]
    name, types = f"%loop{loop.line}", nn.types_of(carried)
    pairs = (f"{x} = {y}" for x, y in zip(carried, [*loop.initial, *zeros], strict=True))
    body = [
        *lines[loop.line + 1 : body_end],
        *lines[zeros_end:],
        f"nn.yield {comma_separated(yielded)} : {types} {builder.location}",
    ]
    lines[loop.line :] = [
        *lines[body_end:zeros_end],
        f"{name}:{len(carried)} = nn.for {counter} in <{size_text(loop.trips)}>"
        f" iter_args({comma_separated(pairs)}) -> ({types}) {{",
        *(f"  {line}" for line in body),
        f"}} {builder.location}",
    ]
    return [Value(builder, f"{name}#{i}", x.type) for i, x in enumerate(carried)]


def run_if(
    switch: Size, values: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Gives `body(*values)` in a call where `switch` is 1, and `values` where it is 0."""
    counter, *carried = begin_scan(values[0].builder, switch, values)
    return end_scan(counter, body(*carried), [])


def _subscripts(stack: Value) -> str:
    letters = nn.letters(stack.rank - 1)
    return f"?{letters},->{letters}"
