"""Reads and writes at positions that tensors hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from shardc._errors import Unsupported
from shardc._importer.call import Call, Operand, Scalar, at_least_1d, wrap_dim
from shardc._importer.ops.arithmetic import scaled
from shardc._importer.registry import aten, converts
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Shape, Size
from shardc._mlir.types import TensorType


@dataclass(frozen=True)
class _Access:
    """Some elements of a tensor, as `nn.gather` and `nn.scatter` address them."""

    tensor: Value
    subscripts: str
    indices: Sequence[Value]

    @property
    def shape(self) -> Shape:
        return nn.result_shape(self.subscripts, [self.tensor, *self.indices])

    def read(self) -> Value:
        return nn.gather(self.subscripts, self.tensor, self.indices)

    def write(self, updates: Value, combiner: str | None = None) -> Value:
        return nn.scatter(self.subscripts, self.tensor, self.indices, updates, combiner)


def _index_dims(x: Value, indices: dict[int, Value]) -> _Access:
    """`x` indexed in some dimensions by tensors that broadcast together, as in NumPy."""
    rank = max(index.rank for index in indices.values())
    alphabet = nn.letters(x.rank + rank)
    own, shared = alphabet[: x.rank], alphabet[x.rank :]
    aligned = [dict(zip(shared[rank - i.rank :], i.shape, strict=True)) for i in indices.values()]
    varying = {letter for sizes in aligned for letter, size in sizes.items() if size != 1}

    words, operands = ["".join("?" if dim in indices else own[dim] for dim in range(x.rank))], []
    for index, sizes in zip(indices.values(), aligned, strict=True):
        kept = {
            letter: size for letter, size in sizes.items() if size != 1 or letter not in varying
        }
        words.append("".join(kept))
        operands.append(nn.reshape(arith.cast(index, torch.int64), kept.values()))

    # The indices' dimensions take the place of adjacent indexed ones, and otherwise come first.
    first, others = min(indices), words[0].replace("?", "")
    position = first if max(indices) - first + 1 == len(indices) else 0
    return _Access(
        x, f"{','.join(words)}->{others[:position]}{shared}{others[position:]}", operands
    )


def _index_like_python(call: Call, x: Value, indices: Sequence[Value | None]) -> _Access:
    """Here alone, a negative index counts from the end."""

    def wrap(index: Value, size: Size) -> Value:
        if index.dtype == torch.bool:
            raise Unsupported("a mask selects a number of elements that depends on its values")
        index = arith.cast(index, torch.int64)
        from_end = arith.add(index, call.convert(size, index.type))
        return arith.select(arith.compare("lt", index, 0), from_end, index)

    wrapped = {dim: wrap(i, x.shape[dim]) for dim, i in enumerate(indices) if i is not None}
    return _index_dims(x, wrapped)


def _index_one_dim(x: Value, dim: int, index: Value) -> _Access:
    return _index_dims(at_least_1d(x), {wrap_dim(dim, x): at_least_1d(index)})


def _index_each_element(x: Value, dim: int, index: Value) -> _Access:
    """`x[i, index[i, j, k], k]`, for `dim` = 1."""
    x, index = at_least_1d(x), at_least_1d(arith.cast(index, torch.int64))
    word = nn.letters(x.rank)
    # Where `index` is shorter than `x`, its own positions serve as indices.
    indices = {
        word[d]: (word, index) if d == wrap_dim(dim, x) else (word[d], nn.iota(x.builder, size))
        for d, size in enumerate(index.shape)
        if d == wrap_dim(dim, x) or size != x.shape[d]
    }
    words, operands = zip(*indices.values(), strict=True)
    indexed = "".join("?" if letter in indices else letter for letter in word)
    return _Access(x, f"{indexed},{','.join(words)}->{word}", operands)


@converts(aten.embedding.default)
def embedding(
    call: Call,
    table: Value,
    ids: Value,
    *,
    padding_idx: int,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Value:
    # The options only concern the gradient.
    return _index_dims(table, {0: ids}).read()


@converts(aten.index.Tensor)
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return _index_like_python(call, x, indices).read()


@converts(aten.index_select.default)
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return nn.reshape(_index_one_dim(x, dim, index).read(), call.result.shape)


@converts(aten.gather.default)
def gather(call: Call, x: Value, dim: int, index: Value) -> Value:
    return nn.reshape(_index_each_element(x, dim, index).read(), call.result.shape)


@converts(aten.index_put.default)
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    (first, mask), *others = ((dim, i) for dim, i in enumerate(indices) if i is not None)
    if mask.dtype == torch.bool and not others and set(values.shape) <= {1} and not accumulate:
        mask = nn.broadcast(mask, x.shape, range(first, first + mask.rank))
        return arith.select(mask, call.convert(nn.reshape(values, ()), x.type), x)
    access = _index_like_python(call, x, indices)
    updates = call.convert(values, TensorType(access.shape, x.dtype))
    return access.write(updates, "sum" if accumulate else None)


@converts(aten.index_copy.default)
def index_copy(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return nn.reshape(_index_one_dim(x, dim, index).write(at_least_1d(source)), x.shape)


@converts(aten.index_add.default)
def index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: Scalar
) -> Value:
    if alpha != 1:
        source = arith.cast(scaled(Call(call.builder, [source.type]), source, alpha), x.dtype)
    return nn.reshape(_index_one_dim(x, dim, index).write(at_least_1d(source), "sum"), x.shape)


@converts(aten.scatter.src, aten.scatter.value)
def scatter(call: Call, x: Value, dim: int, index: Value, source: Operand) -> Value:
    return _scatter(call, _index_each_element(x, dim, index), source, combiner=None)


@converts(aten.scatter_add.default)
def scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(call, _index_each_element(x, dim, index), source, combiner="sum")


def _scatter(call: Call, access: _Access, source: Operand, combiner: str | None) -> Value:
    if isinstance(source, Value):  # It may be larger than the index.
        for dim, size in enumerate(access.shape[: source.rank]):
            source = nn.slice(source, dim, 0, size)
    updates = call.convert(source, TensorType(access.shape, call.result.dtype))
    return nn.reshape(access.write(updates, combiner), call.result.shape)
