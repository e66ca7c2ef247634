"""Writes an `nn.custom_gradient` around the ops that are emitted between its two ends."""

from collections.abc import Sequence

from shardc._mlir import nn
from shardc._mlir.builder import Builder, Value
from shardc._mlir.syntax import comma_separated
from shardc._mlir.types import TensorType


def begin_backward(builder: Builder, types: Sequence[TensorType]) -> list[Value]:
    """Returns the gradients that the body takes."""
    line = len(builder.lines)
    builder.lines.append("")  # The header, once the inputs are known.
    incoming = [Value(builder, f"%incoming{line}_{i}", type) for i, type in enumerate(types)]
    builder.open_backwards[incoming[0]] = line
    return incoming


def end_backward(
    incoming: Sequence[Value],
    values: Sequence[Value],
    inputs: Sequence[Value],
    gradients: Sequence[Value],
) -> list[Value]:
    builder = incoming[0].builder
    line = builder.open_backwards.pop(incoming[0])
    name = f"%custom{line}"
    builder.lines[line:] = [
        f"{name}:{len(values)} = nn.custom_gradient {_typed(values)} by {_typed(inputs)} {{",
        f"^bb0({comma_separated(f'{x}: {x.type}' for x in incoming)}):",
        *(f"  {text}" for text in builder.lines[line + 1 :]),
        f"  nn.yield {_typed(gradients)} {builder.location}",
        f"}} {builder.location}",
    ]
    return [Value(builder, f"{name}#{i}", x.type) for i, x in enumerate(values)]


def _typed(values: Sequence[Value]) -> str:
    return f"{comma_separated(values)} : {nn.types_of(values)}"
