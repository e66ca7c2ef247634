"""The primitives of the nn dialect. Those that would change nothing return their operand."""

from collections.abc import Iterable, Sequence
from string import ascii_letters

import torch

from shardc._core.errors import Unsupported
from shardc._mlir.builder import Builder, Value
from shardc._mlir.sizes import Shape, Size, canonical, size_text
from shardc._mlir.syntax import comma_separated, number_literal, quote
from shardc._mlir.types import TensorType


def size(builder: Builder, value: Size) -> Value:
    result = TensorType((), torch.int64)
    return builder.emit(f"nn.size <{size_text(value)}> : {result}", result)


def iota(builder: Builder, length: Size) -> Value:
    result = TensorType([length], torch.int64)
    return builder.emit(f"nn.iota : {result}", result)


def random(builder: Builder, result: TensorType) -> Value:
    """Uniform in [0, 1), and independent of every other."""
    key = builder.random_key = builder.random_key or builder.argument(TensorType([2], torch.int64))
    builder.random_streams += 1
    return random_of(key, builder.random_streams - 1, result)


def random_of(key: Value, stream: int, result: TensorType) -> Value:
    return key.builder.emit(f"nn.random {key} stream = {stream} : {key.type} -> {result}", result)


def broadcast(x: Value, shape: Iterable[Size], dims: Sequence[int] | None = None) -> Value:
    """Dimension `i` becomes `dims[i]`. By default the last dimensions align, as in PyTorch."""
    result = TensorType(shape, x.dtype)
    if result == x.type:
        return x
    if dims is None:
        dims = range(len(result.shape) - x.rank, len(result.shape))
    return x.builder.emit(f"nn.broadcast {x} dims = {list(dims)} : {x.type} -> {result}", result)


def reshape(x: Value, shape: Iterable[Size]) -> Value:
    result = TensorType(shape, x.dtype)
    if result == x.type:
        return x
    return x.builder.emit(f"nn.reshape {x} : {x.type} -> {result}", result)


def transpose(x: Value, dims: Sequence[int]) -> Value:
    if list(dims) == sorted(dims):
        return x
    result = TensorType((x.shape[dim] for dim in dims), x.dtype)
    return x.builder.emit(f"nn.transpose {x} dims = {list(dims)} : {x.type} -> {result}", result)


def slice(x: Value, dim: int, start: Size, length: Size, step: int = 1) -> Value:
    result = TensorType(resized(x.shape, dim, length), x.dtype)
    if result == x.type:
        return x
    stride = f" step = {step}" if step != 1 else ""
    return x.builder.emit(
        f"nn.slice {x} dim = {dim} start = <{size_text(start)}>{stride} : {x.type} -> {result}",
        result,
    )


def concat(parts: Sequence[Value], dim: int) -> Value:
    first, *others = parts = [part for part in parts if part.shape[dim] != 0] or parts[:1]
    if not others:
        return first
    length = sum(part.shape[dim] for part in parts)
    result = TensorType(resized(first.shape, dim, length), first.dtype)
    return first.builder.emit(
        f"nn.concat {comma_separated(parts)} dim = {dim} : {types_of(parts)} -> {result}", result
    )


def signed(x: Value) -> Value:
    """The dialect's ops order integers as signed, so they take a uint8 as an int16."""
    return _resize("extui", x, torch.int16) if x.dtype == torch.uint8 else x


def unsigned_like(like: Value, x: Value) -> Value:
    """Undoes `signed(like)` for a result."""
    return _resize("trunci", x, torch.uint8) if like.dtype == torch.uint8 else x


def _resize(op: str, x: Value, dtype: torch.dtype) -> Value:
    result = TensorType(x.shape, dtype)
    return x.builder.emit(f"arith.{op} {x} : {x.type} to {result}", result)


def _misorders(combiner: str | None, x: Value) -> bool:
    return x.dtype == torch.uint8 and combiner in ("max", "min")


def reduce(combiner: str, x: Value, dims: Sequence[int]) -> Value:
    if not dims:
        return x
    if _misorders(combiner, x):
        return unsigned_like(x, reduce(combiner, signed(x), dims))
    result = _reduced_type(x, dims)
    return x.builder.emit(
        f"nn.reduce {combiner} {x} dims = {sorted(dims)} : {x.type} -> {result}", result
    )


def arg_reduce(combiner: str, x: Value, dim: int) -> list[Value]:
    """The largest or smallest elements along `dim`, and their indices."""
    if _misorders(combiner, x):
        found, at = arg_reduce(combiner, signed(x), dim)
        return [unsigned_like(x, found), at]
    values = _reduced_type(x, [dim])
    indices = TensorType(values.shape, torch.int64)
    return x.builder.emit_many(
        f"nn.arg_reduce {combiner} {x} dim = {dim} : {x.type} -> {values}, {indices}",
        [values, indices],
    )


def moments(x: Value, dims: Sequence[int]) -> list[Value]:
    """The mean, and the sum of squared deviations from it."""
    result = _reduced_type(x, dims)
    return x.builder.emit_many(
        f"nn.moments {x} dims = {sorted(dims)} : {x.type} -> {result}", [result, result]
    )


def log_sum_exp(x: Value, dims: Sequence[int]) -> Value:
    result = _reduced_type(x, dims)
    return x.builder.emit(
        f"nn.log_sum_exp {x} dims = {sorted(dims)} : {x.type} -> {result}", result
    )


def _reduced_type(x: Value, dims: Sequence[int]) -> TensorType:
    return TensorType((size for dim, size in enumerate(x.shape) if dim not in dims), x.dtype)


def scan(combiner: str, x: Value, dim: int) -> Value:
    if _misorders(combiner, x):
        return unsigned_like(x, scan(combiner, signed(x), dim))
    return x.builder.emit(f"nn.scan {combiner} {x} dim = {dim} : {x.type}", x.type)


def contract(subscripts: str, lhs: Value, rhs: Value) -> Value:
    result = TensorType(result_shape(subscripts, [lhs, rhs]), lhs.dtype)
    return lhs.builder.emit(
        f'nn.contract "{subscripts}" {lhs}, {rhs} : {types_of([lhs, rhs])} -> {result}', result
    )


def attention(
    operands: Sequence[Value],
    mask: Value | None,
    scale: float,
    *,
    causal: bool = False,
) -> Value:
    """`operands` are the queries, the keys and the values."""
    query, _, value = operands
    result = TensorType([*query.shape[:-1], value.shape[-1]], query.dtype)
    return query.builder.emit(
        f"nn.attention {'causal ' * causal}{comma_separated(operands)}"
        f"{optional_operand('mask', mask)} scale = {number_literal(scale, torch.float64)}"
        f" : {types_of(operands)} -> {result}",
        result,
    )


def gather(subscripts: str, x: Value, indices: Sequence[Value], *, lenient: bool = False) -> Value:
    result = TensorType(result_shape(subscripts, [x, *indices]), x.dtype)
    return x.builder.emit(
        f"nn.gather {'lenient ' * lenient}"
        f'"{subscripts}" {x}[{comma_separated(indices)}]'
        f" : {types_of([x, *indices])} -> {result}",
        result,
    )


def scatter(
    subscripts: str,
    x: Value,
    indices: Sequence[Value],
    updates: Value,
    combiner: str | None,
    *,
    lenient: bool = False,
) -> Value:
    if _misorders(combiner, x):
        wide = scatter(subscripts, signed(x), indices, signed(updates), combiner, lenient=lenient)
        return unsigned_like(x, wide)
    combine = f" combiner = {combiner}" if combiner else ""
    return x.builder.emit(
        f"nn.scatter {'lenient ' * lenient}"
        f'"{subscripts}" {x}[{comma_separated(indices)}], {updates}{combine}'
        f" : {x.type}[{types_of(indices)}], {updates.type}",
        x.type,
    )


def check_index(x: Value, bound: Size, message: str) -> Value:
    return x.builder.emit(
        f"nn.check_index {x} below <{size_text(bound)}> {quote(message)} : {x.type}", x.type
    )


def detach(x: Value) -> Value:
    return x.builder.emit(f"nn.detach {x} : {x.type}", x.type)


def optional_operand(keyword: str, operand: Value | None) -> str:
    """The clause by which a composite takes an operand that it can do without."""
    return "" if operand is None else f" {keyword}({operand} : {operand.type})"


def types_of(values: Iterable[Value]) -> str:
    return comma_separated(value.type for value in values)


def resized(shape: Shape, dim: int, size: Size) -> Shape:
    return (*shape[:dim], canonical(size), *shape[dim + 1 :])


def letters(count: int) -> str:
    """Subscripts for `count` dimensions."""
    if count > len(ascii_letters):
        raise Unsupported(f"it has more than {len(ascii_letters)} dimensions")
    return ascii_letters[:count]


def result_shape(subscripts: str, operands: Sequence[Value]) -> Shape:
    inputs, output = subscripts.split("->")
    sizes = {
        letter: size
        for word, operand in zip(inputs.split(","), operands, strict=True)
        for letter, size in zip(word, operand.shape, strict=True)
    }
    return tuple(sizes[letter] for letter in output)
