"""Calls that export gets wrong or cannot follow: while it traces, each is replaced or refused."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.capture.certain_draws import find_certain_outcome
from shardc._torch.capture.experts import substituting_experts
from shardc._torch.compat import pytree
from shardc._torch.source_lines import current_line


@contextmanager
def substituting_calls() -> Iterator[None]:
    thread = threading.get_ident()

    def is_causal_mask(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
        """`nn.Transformer` would read the mask's values, only to pick a faster kernel."""
        if threading.get_ident() != thread:
            return compat.detect_causal_mask(mask, is_causal, size)
        return is_causal is True

    with (
        compat.replacing_causal_mask_check(is_causal_mask),
        substituting_experts(),
        _Substitutions(),
    ):
        yield


class _Substitutions(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.backward, torch.autograd.backward):
            raise Error(
                f"{current_line()}: the model cannot call backward itself: return the loss, and "
                "compile with grad"
            )
        if isinstance(kwargs.get("generator"), torch.Generator):
            raise Error(f"{current_line()}: a program cannot draw from a torch.Generator")
        if func is Tensor.fill_diagonal_ and len(args) == args[0].ndim == 2 and not kwargs:
            args[0].diagonal().fill_(args[1])  # PyTorch's own goes through `as_strided`.
            return args[0]
        if func is Tensor.__bool__ and (outcome := find_certain_outcome(args[0])) is not None:
            return outcome
        if func is getattr(torch.nn.functional, "linear_cross_entropy", None):
            # Without options it is a linear layer and a loss, which the compiler chunks itself.
            kwargs = kwargs | {"options": None}
        result = func(*args, **kwargs)
        if func is torch.autograd.grad and not kwargs.get("create_graph"):
            # The graph has the ops of this backward pass, and no sign that they have no history.
            return pytree.tree_map_only(Tensor, Tensor.detach, result)
        return result
