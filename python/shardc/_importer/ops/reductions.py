"""Reductions and running totals. `dtype` and `keepdim` reach these as the result's type."""

import math
from collections.abc import Sequence

import torch
from torch._ops import OpOverload

from shardc._importer.call import Call, widen, wrap_dim
from shardc._importer.registry import aten, converts
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value

Dims = int | Sequence[int] | None


def _reduced_dims(x: Value, dim: Dims) -> list[int]:
    """No dimensions stand for all of them."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [wrap_dim(dim, x) for dim in dims] if x.rank else []


def _register_reduction(combiner: str, *ops: OpOverload) -> None:
    @converts(*ops)
    def reduction(
        call: Call, x: Value, *, dim: Dims = None, keepdim: bool = False, dtype: object = None
    ) -> Value:
        x = arith.cast(x, call.result.dtype)
        return nn.reshape(nn.reduce(combiner, x, _reduced_dims(x, dim)), call.result.shape)


def _register_quantifier(combiner: str, *ops: OpOverload) -> None:
    @converts(*ops)
    def quantifier(call: Call, x: Value, *, dim: Dims = None, keepdim: bool = False) -> Value:
        dims = [] if dim == [] else _reduced_dims(x, dim)
        return nn.reshape(nn.reduce(combiner, arith.cast(x, torch.bool), dims), call.result.shape)


def _register_scan(combiner: str, op: OpOverload) -> None:
    @converts(op)
    def scan(call: Call, x: Value, dim: int, *, dtype: object) -> Value:
        x = arith.cast(x, call.result.dtype)
        return nn.scan(combiner, x, wrap_dim(dim, x)) if x.rank else x


_register_reduction("sum", aten.sum.default, aten.sum.dim_IntList)
_register_reduction("prod", aten.prod.default, aten.prod.dim_int)
_register_reduction("max", aten.amax.default, aten.max.default)
_register_reduction("min", aten.amin.default, aten.min.default)
_register_quantifier("max", aten.any.default, aten.any.dim, aten.any.dims)
_register_quantifier("min", aten.all.default, aten.all.dim, aten.all.dims)
_register_scan("sum", aten.cumsum.default)
_register_scan("prod", aten.cumprod.default)


@converts(aten.mean.default, aten.mean.dim)
def mean(
    call: Call, x: Value, *, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value:
    dims = _reduced_dims(x, dim)
    total = nn.reduce("sum", widen(arith.cast(x, call.result.dtype)), dims)
    count = call.convert(math.prod(x.shape[dim] for dim in dims), total.type)
    return nn.reshape(arith.div(total, count), call.result.shape)
