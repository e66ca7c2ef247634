"""Activation functions, in elementwise pieces."""

import math

from shardc._errors import Unsupported
from shardc._importer.call import Call, Scalar
from shardc._importer.registry import aten, converts
from shardc._mlir import arith
from shardc._mlir.builder import Value


@converts(aten.relu.default)
def relu(call: Call, x: Value) -> Value:
    return arith.maximum(call.promote(x), 0)


@converts(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Value, negative_slope: Scalar) -> Value:
    x = call.promote(x)
    return arith.select(arith.compare("gt", x, 0), x, arith.mul(x, call.promote(negative_slope)))


@converts(aten.elu.default)
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = call.promote(x)
    negative = arith.mul(arith.apply("math.expm1", arith.mul(x, input_scale)), alpha * scale)
    return arith.select(arith.compare("gt", x, 0), arith.mul(x, scale), negative)


@converts(aten.sigmoid.default)
def sigmoid(call: Call, x: Value) -> Value:
    return arith.div(1, _one_plus_exp_of_minus(call.promote(x)))


@converts(aten.silu.default)
def silu(call: Call, x: Value) -> Value:
    x = call.promote(x)
    return arith.div(x, _one_plus_exp_of_minus(x))


def _one_plus_exp_of_minus(x: Value) -> Value:
    return arith.add(arith.apply("math.exp", arith.neg(x)), 1)


@converts(aten.gelu.default)
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    x = call.promote(x)
    if approximate == "none":
        gate = arith.apply("math.erf", arith.mul(x, math.sqrt(0.5)))
    elif approximate == "tanh":
        cubic = arith.add(x, arith.mul(arith.mul(arith.mul(x, x), x), 0.044715))
        gate = arith.apply("math.tanh", arith.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        raise Unsupported(f"approximate = {approximate!r} is not supported")
    return arith.mul(arith.mul(x, 0.5), arith.add(gate, 1))
