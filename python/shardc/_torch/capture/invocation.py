"""A model with its example arguments."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shardc._core.arguments import ArgumentList, paths_and_values
from shardc._torch.autograd.gradient_request import Source
from shardc._torch.capture.python_state import Snapshot
from shardc._torch.compat import GLOBAL_FORWARD_HOOKS
from shardc._torch.plans.weights import Weight


def find_module(model: Callable[..., Any]) -> nn.Module | None:
    """The owner of the weights: the model, or the module that it is a method or partial of."""
    while isinstance(model, functools.partial):
        model = model.func
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, nn.Module) else None


class Invocation:
    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model, self.args, self.kwargs = model, args, kwargs
        self.arguments = ArgumentList.of(model, args, kwargs)
        self.named = self.arguments.by_name(args, kwargs)
        self.inputs = [x for _, x in paths_and_values(self.named) if isinstance(x, Tensor)]
        self.grad_sources: Sequence[Source] = ()
        self.module = find_module(model)
        self.compute_dtype: torch.dtype | None = None

    def dtype_to_trace(self, tensor: Tensor) -> torch.dtype:
        """What the model sees, of an input or a parameter."""
        return (self.compute_dtype if tensor.is_floating_point() else None) or tensor.dtype

    def find_device(self, weights: Sequence[Weight]) -> torch.device:
        """Where tensors on the meta device are traced, since autocast would skip them there."""
        tensors = (*(weight.tensor for weight in weights), *self.inputs)
        return next((x.device for x in tensors if not x.is_meta), torch.device("cpu"))

    def take_snapshot(self) -> Snapshot:
        """Of all the Python state that the model can reach."""
        fixed = [(x, path) for path, x in paths_and_values(self.named) if not isinstance(x, Tensor)]
        hooks = [(hook, "hook") for table in GLOBAL_FORWARD_HOOKS for hook in table.values()]
        state = Snapshot([(self.module, ""), (self.model, ""), *fixed, *hooks], self.module)
        state.watch_global_generators()
        return state
