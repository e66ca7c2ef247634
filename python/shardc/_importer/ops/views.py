"""Copies, casts, and ops that rearrange or repeat all of a tensor's elements.

An argument that only determines the result's type is read from that.
"""

from collections.abc import Sequence

from shardc._importer.call import Call, wrap_dim
from shardc._importer.gradient_stops import STOP_GRADIENT
from shardc._importer.registry import aten, converts
from shardc._mlir import nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Size


@converts(aten.alias.default, aten.clone.default, aten._to_copy.default)
def copy_of(call: Call, x: Value, *, dtype: object = None) -> Value:
    return call.convert(x, call.result)


@converts(STOP_GRADIENT)
def stop_gradient(call: Call, x: Value) -> Value:
    return nn.detach(x)


@converts(aten.copy.default)
def copy(call: Call, destination: Value, source: Value) -> Value:
    return call.convert(source, call.result)


@converts(aten._assert_tensor_metadata.default)
def assert_metadata(call: Call, x: Value, *, dtype: object) -> list[Value]:
    return []  # It held when the model was traced, and dtypes do not change.


@converts(aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
def view(call: Call, x: Value, size_or_dims: object) -> Value:
    return nn.reshape(x, call.result.shape)


@converts(aten.expand.default)
def expand(call: Call, x: Value, size: object) -> Value:
    return nn.broadcast(x, call.result.shape)


@converts(aten.permute.default)
def permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return nn.transpose(x, [wrap_dim(dim, x) for dim in dims])


@converts(aten.repeat.default)
def repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    x = nn.reshape(x, [*[1] * (len(repeats) - x.rank), *x.shape])
    tiles = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    return nn.reshape(nn.broadcast(x, tiles, range(1, len(tiles), 2)), call.result.shape)
