"""Lets a float32 activation meet a parameter that is traced in the compute dtype.

A float32 buffer, such as a table of positions, makes one. PyTorch would refuse the product.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shardc._torch.compat import pytree

_PRODUCTS = {
    *("linear", "bilinear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "einsum"),
    *("addmm", "baddbmm", "scaled_dot_product_attention", "multi_head_attention_forward"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
}


class MixedProducts(TorchFunctionMode):
    """Rounds the float32 operands of a product that has one in `dtype` too."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _PRODUCTS:
            operands = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
            if any(x.dtype == self._dtype for x in operands):
                args, kwargs = pytree.tree_map_only(Tensor, self._round, (args, kwargs))
        return func(*args, **kwargs)

    def _round(self, x: Tensor) -> Tensor:
        return x.to(self._dtype) if x.dtype == torch.float32 else x
