"""Ops that ATen lacks. They exist only in traced graphs."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.compat import OpOverload

_LIBRARY = torch.library.Library("shardc", "FRAGMENT")


def define(
    name: str,
    parameters: str,
    fake: Callable[..., Any] = lambda x, *_: x.clone(),
    returns: str = "Tensor",
) -> OpOverload:
    """`fake` gives a tensor like the op's result, which by default is its first operand."""
    _LIBRARY.define(f"{name}({parameters}) -> {returns}")
    torch.library.register_fake(f"shardc::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.shardc, name).default  # type: ignore[no-any-return]


STOP_GRADIENT = define("stop_gradient", "Tensor x")
FAIL_IF = define("fail_if", "Tensor x, Tensor condition, str message")


def _routed_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, transposed: bool
) -> Tensor:
    matrices = weight.mT[ids] if transposed else weight[ids]
    product = (x[..., None] * matrices).sum(-2, dtype=x.dtype)
    return product if bias is None else product + bias[ids]


# Multiplies `x[t, j]` by `weight[ids[t, j]]`. Autograd follows it through its pieces.
_LIBRARY.define(
    "routed_linear(Tensor x, Tensor weight, Tensor? bias, Tensor ids, bool transposed) -> Tensor"
)
_LIBRARY.impl("routed_linear", _routed_linear, "CompositeImplicitAutograd")
ROUTED_LINEAR: OpOverload = torch.ops.shardc.routed_linear.default
# `aten._grouped_mm` of rows, without its limits on dtypes and strides.
GROUPED_MM = define(
    "grouped_mm",
    "Tensor x, Tensor weight, Tensor ends",
    lambda x, weight, _: x.new_empty(x.shape[0], weight.shape[2]),
)


# The markers of a scan. See capture/loops.py.


def _fake_begin(like: Tensor, initial: Sequence[Tensor], trips: int) -> list[Tensor]:
    return [like.new_empty((), dtype=torch.int64), *(x.new_empty(x.shape) for x in initial)]


def _fake_end(
    counter: Tensor, yielded: Sequence[Tensor], outputs: Sequence[Tensor], trips: int
) -> list[Tensor]:
    stacks = [y.new_empty((trips, *y.shape)) for y in outputs]
    return [*(x.new_empty(x.shape) for x in yielded), *stacks]


SCAN_BEGIN = define(
    "scan_begin", "Tensor like, Tensor[] initial, SymInt trips", _fake_begin, "Tensor[]"
)
SCAN_SLICE = define("scan_slice", "Tensor x, Tensor counter", lambda x, _: x.new_empty(x.shape[1:]))
SCAN_END = define(
    "scan_end",
    "Tensor counter, Tensor[] yielded, Tensor[] outputs, SymInt trips",
    _fake_end,
    "Tensor[]",
)
# An unused scan would otherwise lose its end, and keep the random ops of its body.
compat.keep_unused(SCAN_END)


# The markers of a backward function. See capture/custom_gradients.py.


def _fake_like(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [torch.empty_like(x) for x in tensors]


BACKWARD_BEGIN = define("backward_begin", "Tensor[] outputs", _fake_like, "Tensor[]")
BACKWARD_END = define(
    "backward_end",
    "Tensor[] incoming, Tensor[] outputs, Tensor[] inputs, Tensor[] gradients",
    lambda incoming, outputs, inputs, gradients: _fake_like(outputs),
    "Tensor[]",
)
compat.keep_unused(BACKWARD_END)


def _refuse_backward(*_: object) -> NoReturn:
    raise Error("the model cannot differentiate a scan or a custom op itself: compile with grad")


_MARKERS = (SCAN_BEGIN, SCAN_SLICE, SCAN_END, BACKWARD_END)
for _op in _MARKERS:
    torch.library.register_autograd(_op, _refuse_backward, lib=_LIBRARY)


def is_gradient_of_marker(function: type) -> bool:
    names = (op.overloadpacket.__name__ for op in _MARKERS)
    return any(compat.is_gradient_of_custom_op(function, "shardc", name) for name in names)
