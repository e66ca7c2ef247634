"""Sorting and top-k. Export spells `argsort` and `msort` as `sort`.

Ours are always stable and sorted, which PyTorch allows whatever `stable` and `sorted` say.
"""

from shardc._importer.call import Call, at_least_1d, wrap_dim
from shardc._importer.registry import aten, converts
from shardc._mlir import nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Size
from shardc._mlir.syntax import comma_separated
from shardc._mlir.types import TensorType


def _order(call: Call, op: str, x: Value, dim: int, direction: str) -> list[Value]:
    dim, x = wrap_dim(dim, x), at_least_1d(x)
    types = [TensorType(result.shape or [1], result.dtype) for result in call.results]
    results = call.builder.emit_many(
        f"{op} {x} dim = {dim}{direction} : {x.type} -> {comma_separated(types)}", types
    )
    return [nn.reshape(result, call.result.shape) for result in results]


@converts(aten.sort.default, aten.sort.stable)
def sort(
    call: Call, x: Value, *, dim: int, descending: bool, stable: bool | None = None
) -> list[Value]:
    return _order(call, "nn.sort", x, dim, " descending" if descending else "")


@converts(aten.topk.default)
def topk(call: Call, x: Value, k: Size, dim: int, largest: bool, sorted: bool) -> list[Value]:
    return _order(call, "nn.top_k", x, dim, "" if largest else " smallest")
