"""Refuses a model that changes its own backward pass, of which an exported graph has no record."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shardc._errors import Error
from shardc._importer.gradient_request import Source
from shardc._importer.source_lines import current_line


@contextlib.contextmanager
def recording_autograd(module: nn.Module | None, sources: Sequence[Source]) -> Iterator[None]:
    """Has autograd follow the sources and no other parameters, whatever the caller's mode."""
    wanted = {id(source.tensor) for source in sources if source.role == "parameter"}
    before = [(x, x.requires_grad) for x in (module.parameters() if module is not None else ())]
    try:
        for parameter, _ in before:
            parameter.requires_grad = id(parameter) in wanted
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for parameter, requires_grad in before:
            parameter.requires_grad = requires_grad


def check_no_hooks(module: nn.Module | None, sources: Sequence[Source]) -> None:
    for source in sources:
        if source.role == "parameter" and source.tensor._backward_hooks:
            raise Error(f"{source} has a backward hook, which a program cannot run")
    for name, part in module.named_modules() if module is not None else ():
        if any(part._get_backward_hooks()) or part._get_backward_pre_hooks():
            what = f"module '{name}'" if name else "the model"
            raise Error(f"{what} has a backward hook, which a program cannot run")


def check_no_custom_function(loss: Tensor) -> None:
    pending: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            function = node._forward_cls  # type: ignore[attr-defined]
            code = getattr(function.backward, "__code__", None)
            line = f"{code.co_filename}:{code.co_firstlineno}" if code else current_line()
            raise Error(
                f"{line}: the gradient passes through {function.__name__}, an autograd.Function, "
                "whose backward a program cannot run"
            )
        inputs = {before for before, _ in node.next_functions if before is not None} - seen
        seen |= inputs
        pending += inputs


class UnrecordedAutogradCheck(TorchFunctionMode):
    """Refuses the calls that change a gradient and leave nothing in the graph."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is Tensor.register_hook:
            raise Error(f"{current_line()}: a program cannot run a backward hook")
        if torch.is_inference_mode_enabled():
            raise Error(
                f"{current_line()}: with grad, use torch.no_grad in place of torch.inference_mode"
            )
        return func(*args, **(kwargs or {}))
