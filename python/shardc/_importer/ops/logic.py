"""Comparisons, logical and bitwise ops, and selection."""

import math
from collections.abc import Callable

import torch

from shardc._importer.call import Call, Operand, common_dtype, widen
from shardc._importer.registry import aten, converts
from shardc._mlir import arith
from shardc._mlir.builder import Value
from shardc._mlir.types import TensorType


def _register_comparison(relation: str) -> None:
    @converts(getattr(aten, relation).Tensor, getattr(aten, relation).Scalar)
    def comparison(call: Call, x: Value, y: Operand) -> Value:
        # A scalar is rounded too: 0.1 in bf16 equals 0.1.
        common = TensorType(call.result.shape, common_dtype(x, y))
        return arith.compare(relation, *(widen(call.convert(side, common)) for side in (x, y)))


def _register_connective(name: str, combine: Callable[[Value, Value], Value]) -> None:
    bitwise = getattr(aten, f"bitwise_{name}")

    # A logical op has a bool result, so that promotion makes its operands bool.
    @converts(bitwise.Tensor, bitwise.Scalar, getattr(aten, f"logical_{name}").default)
    def connective(call: Call, x: Value, y: Operand) -> Value:
        return combine(call.promote(x), call.promote(y))


for _relation in ("eq", "ne", "lt", "le", "gt", "ge"):
    _register_comparison(_relation)
_register_connective("and", arith.bit_and)
_register_connective("or", arith.bit_or)
_register_connective("xor", arith.bit_xor)


@converts(aten.bitwise_not.default, aten.logical_not.default)
def not_(call: Call, x: Value) -> Value:
    return arith.bit_xor(call.promote(x), -1)


@converts(aten.isnan.default)
def isnan(call: Call, x: Value) -> Value:
    x = widen(x)
    return arith.compare("ne", x, x)


@converts(aten.isinf.default)
def isinf(call: Call, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return call.convert(False, call.result)
    return arith.compare("eq", arith.apply("math.absf", widen(x)), math.inf)


@converts(aten.where.self)
def where(call: Call, condition: Value, x: Value, y: Value) -> Value:
    condition = call.convert(condition, TensorType(call.result.shape, torch.bool))
    return arith.select(condition, call.convert(x, call.result), call.convert(y, call.result))
