"""Refuses hooks and other changes to the backward pass, of which a graph has no record."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.autograd.gradient_request import Source
from shardc._torch.decompositions import is_gradient_of_adopted_op
from shardc._torch.own_ops import is_gradient_of_marker
from shardc._torch.source_lines import current_line

_REFUSAL_KEY = "shardc.refusal"


def note_refusal(node: object, reason: str | None) -> None:
    """Why the backward of an `autograd.Function`'s node could not be traced, or None if it was."""
    vars(node)[_REFUSAL_KEY] = reason


def is_differentiated_by_compiler(function: type) -> bool:
    return is_gradient_of_adopted_op(function) or is_gradient_of_marker(function)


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
        if _has_hooks(source.tensor):
            raise Error(f"{source} has a backward hook, which a program cannot run")
    for name, part in module.named_modules() if module is not None else ():
        what = f"module '{name}'" if name else "the model"
        if isinstance(part, torch.jit.ScriptModule):
            raise Error(f"{what} is TorchScript, which hides its hooks; pass the original module")
        if compat.module_has_backward_hooks(part):
            raise Error(f"{what} has a backward hook, which a program cannot run")


def _has_hooks(tensor: Tensor) -> bool:
    if compat.tensor_has_backward_hooks(tensor):
        return True
    if not (tensor.is_leaf and tensor.requires_grad) or tensor.is_inference():
        return False
    return bool(compat.hooks_of(torch.autograd.graph.get_gradient_edge(tensor).node))


def _line_of(function: object) -> object:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else current_line()


def _check_is_traced(node: object, function: Any) -> None:
    if reason := vars(node).get(_REFUSAL_KEY, "it is inside a transform"):
        raise Error(
            f"{_line_of(function.backward)}: the gradient passes through {function.__name__}, "
            f"whose backward cannot be traced: {reason}"
        )


def check_autograd_graph(loss: Tensor) -> None:
    pending: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        function = compat.function_of(node)
        if function and not is_differentiated_by_compiler(function):
            _check_is_traced(node, function)
        for hook in compat.hooks_of(node):
            raise Error(f"{_line_of(hook)}: a program cannot run a backward hook")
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
        if func in (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook):
            raise Error(f"{current_line()}: a program cannot run a backward hook")
        # PyTorch's own, as of `checkpoint` and `save_on_cpu`, give back what they were given.
        for hook in compat.saved_tensors_hooks():
            if not str(getattr(hook, "__module__", None)).startswith("torch."):
                raise Error(f"{current_line()}: a program cannot run saved_tensors_hooks")
        if torch.is_inference_mode_enabled():
            raise Error(
                f"{current_line()}: with grad, use torch.no_grad in place of torch.inference_mode"
            )
        return func(*args, **(kwargs or {}))
