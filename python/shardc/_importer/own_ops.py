"""Ops that ATen lacks. They exist only in traced graphs, and each returns its first operand."""

import torch
from torch._ops import OpOverload

_LIBRARY = torch.library.Library("shardc", "FRAGMENT")


def _define(name: str, parameters: str) -> OpOverload:
    _LIBRARY.define(f"{name}({parameters}) -> Tensor")
    torch.library.register_fake(f"shardc::{name}", lambda x, *_: x.clone(), lib=_LIBRARY)
    return getattr(torch.ops.shardc, name).default  # type: ignore[no-any-return]


STOP_GRADIENT = _define("stop_gradient", "Tensor x")
FAIL_IF = _define("fail_if", "Tensor x, Tensor condition, str message")
