"""Checks of an entry point's inputs.

Each gives its operand, with zeros where it fails the call, so no later check hides its message.
"""

import torch

from shardc._mlir import arith
from shardc._mlir.builder import Value
from shardc._torch.convert.call import fail_if

LARGEST = torch.finfo(torch.float32).max


def require_below(x: Value, bound: Value | int, message: str) -> Value:
    is_outside = arith.bit_or(arith.compare("lt", x, 0), arith.compare("ge", x, bound))
    return fail_if(x, is_outside, message)


def require_within(x: Value, least: float, most: float, message: str) -> Value:
    """NaN is not equal to itself, and so is refused too."""
    clamped = arith.minimum(arith.maximum(x, least), most)
    return fail_if(x, arith.compare("ne", x, clamped), message)


def require_temperatures(x: Value) -> Value:
    return require_within(x, 0.0, LARGEST, "a temperature is negative or not finite")
