"""Products in which each row has a matrix of its own choice."""

import torch

from shardc._core.errors import Unsupported
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._mlir.sizes import Size
from shardc._mlir.types import TensorType
from shardc._torch.convert.call import Call
from shardc._torch.convert.registry import aten, converts
from shardc._torch.own_ops import GROUPED_MM, ROUTED_LINEAR


def _routed_matmul(form: str, lhs: Value, rhs: Value, ids: Value, result: TensorType) -> Value:
    return lhs.builder.emit(
        f"nn.routed_matmul {form} {lhs}, {rhs}[{ids}]"
        f" : ({nn.types_of([lhs, rhs, ids])}) -> {result}",
        result,
    )


@converts(ROUTED_LINEAR)
def routed_linear(
    call: Call, x: Value, weight: Value, bias: Value | None, ids: Value, transposed: bool
) -> Value:
    product = _routed_matmul("transposed" if transposed else "plain", x, weight, ids, call.result)
    if bias is None:
        return product
    rows = nn.gather("?n,tk->tkn", bias, [ids], lenient=True)
    return arith.add(call.promote(product), call.promote(rows))


def _find_groups(ends: Value, count: Size) -> Value:
    """The group of each of `count` indices. Those past the last end get the number of groups."""
    shape = [count, ends.shape[0]]
    indices = nn.broadcast(nn.iota(ends.builder, count), shape, [0])
    is_past = arith.compare("ge", indices, nn.broadcast(arith.cast(ends, torch.int64), shape))
    return nn.reduce("sum", arith.cast(is_past, torch.int64), [1])


@converts(aten._grouped_mm.default, GROUPED_MM)
def grouped_mm(call: Call, x: Value, y: Value, ends: Value | None) -> Value:
    """`ends` cuts the dimension that the matrix among the operands has in the place of a batch."""
    if ends is None:
        if (x.rank, y.rank) != (3, 3):
            raise Unsupported("an operand of two dimensions needs offsets")
        return nn.contract("gmk,gkn->gmn", x, y)
    if (x.rank, y.rank) == (2, 3):
        return _routed_matmul("plain", x, y, _find_groups(ends, x.shape[0]), call.result)
    if (x.rank, y.rank) == (2, 2):
        groups = _find_groups(ends, y.shape[0])
        return _routed_matmul("outer", nn.transpose(x, [1, 0]), y, groups, call.result)
    columns = TensorType(call.result.shape[::-1], call.result.dtype)
    groups = _find_groups(ends, y.shape[1])
    product = _routed_matmul("transposed", nn.transpose(y, [1, 0]), x, groups, columns)
    return nn.transpose(product, [1, 0])
