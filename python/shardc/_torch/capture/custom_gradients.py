"""Traces the backward of each `autograd.Function` right after its forward, between two markers.

    outputs = forward(inputs)
    incoming = backward_begin(outputs)
    gradients = backward(incoming)
    outputs = backward_end(incoming, outputs, inputs, gradients)

The four become one `nn.custom_gradient`. A custom op's `register_autograd` makes such a function
too.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.autograd.custom_backward import is_differentiated_by_compiler, note_refusal
from shardc._torch.capture.regions import find_outside_write, list_region, nodes_after
from shardc._torch.compat import pytree
from shardc._torch.nodes import storages_of, written_operands
from shardc._torch.own_ops import BACKWARD_BEGIN, BACKWARD_END
from shardc._torch.source_lines import current_line, line_of, line_that_raised


@contextmanager
def tracing_custom_gradients() -> Iterator[None]:
    thread, tracer = threading.get_ident(), compat.Tracer()
    custom_ops = _CustomOps(tracer)

    def watch(node: Any, function: Any) -> None:
        """`apply` is native, and callers may hold it. But it looks up `forward` after this."""
        if threading.get_ident() != thread or not torch.is_grad_enabled():
            return
        if is_differentiated_by_compiler(function) or compat.is_inside_transform():
            return
        original, replacement = function.forward, ExitStack()

        def forward(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return original(*args, **kwargs)
            replacement.close()
            result = original(*args, **kwargs)
            call = _Call(node, function, [*args, *kwargs.values()], result)
            if compat.is_gradient_of_any_custom_op(function):
                # This runs below the tracer, so the backward waits until the op has returned.
                custom_ops.pending = call
                return result
            # `apply` switches autograd off and on behind the tracer's back. After any `no_grad` in
            # the function, the graph would have it off for good.
            torch.set_grad_enabled(True)
            return _trace_backward(tracer, call, result)

        replacement.enter_context(compat.overriding(function, "forward", staticmethod(forward)))

    with compat.watching_function_calls(watch), custom_ops:
        yield
    _check_later_writes(tracer.graph)


class _Call(FunctionCtx):
    """A forward that has run. To the backward it is the `ctx`, which has saved nothing yet."""

    def __init__(self, node: Any, function: Any, args: Sequence[Any], result: Any) -> None:
        self._node = node
        self._outputs = result if isinstance(result, tuple) else (result,)
        takes_context = bool(args) and args[0] is node
        self._args = args[takes_context:]
        if not takes_context:
            function.setup_context(self, tuple(args), result)
        self.saved_tensors = tuple(self.to_save or ())
        untracked = set(map(id, self.non_differentiable or ()))
        tensors = [y for y in self._outputs if isinstance(y, Tensor) and id(y) not in untracked]
        self._tracked = [y for y in tensors if y.is_floating_point() or y.is_complex()]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


class _CustomOps(TorchFunctionMode):
    def __init__(self, tracer: compat.Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self.pending: _Call | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        call, self.pending = self.pending, None
        return _trace_backward(self._tracer, call, result) if call else result


def _trace_backward(tracer: compat.Tracer, call: _Call, result: Any) -> Any:
    """`result`, with marked tensors in the place of the outputs of `call`."""
    if not call._tracked or not any(call._node.needs_input_grad):
        return result
    start, inputs, refusal = tracer.last_node, list[Tensor](), None
    try:
        with torch.no_grad():
            incoming = BACKWARD_BEGIN(call._tracked)
            inputs, gradients = _call_backward(call, incoming)
    except Exception as error:
        # Eager PyTorch would notice only if a gradient came this way.
        refusal = str(error) if isinstance(error, Error) else f"{line_that_raised(error)}: {error}"
    if node := find_outside_write(start):
        raise Error(f"{line_of(node)}: a backward function can write only to tensors that it makes")
    note_refusal(call._node, refusal)
    if not inputs:
        _erase_after(start)
    if refusal:
        return result
    marked = [y.detach() for y in call._tracked]
    if inputs:
        marked = BACKWARD_END(incoming, marked, inputs, gradients)
    return pytree.tree_map_only(Tensor, _replacing(call._tracked, marked, lambda y: y), result)


def _replacing(
    old: Sequence[Tensor], new: Sequence[Tensor], otherwise: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """Maps `old` to `new` in order, since a forward may return one tensor twice."""
    queues = defaultdict[int, list[Tensor]](list)
    for y, z in zip(old, new, strict=True):
        queues[id(y)].append(z)
    return lambda y: queues[id(y)].pop(0) if queues[id(y)] else otherwise(y)


def _erase_after(start: fx.Node) -> None:
    """Sizes stay, since the tracer hands their nodes out again."""
    for node in reversed(list(nodes_after(start))):
        is_size = isinstance(node.meta.get("val"), torch.SymInt)
        if node.op == "call_function" and not is_size and not node.users:
            node.graph.erase_node(node)


def _call_backward(call: _Call, incoming: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs that get a gradient, and those gradients as autograd's engine would take them."""
    # A backward may write to what it is given.
    gradient_of = _replacing(call._tracked, [x.clone() for x in incoming], torch.zeros_like)
    arguments = [gradient_of(y) if isinstance(y, Tensor) else None for y in call._outputs]
    returned = compat.call_backward(call, *arguments)
    returned = returned if isinstance(returned, tuple) else (returned,)
    needed = call._node.needs_input_grad
    if len(returned) < len(needed) or any(x is not None for x in returned[len(needed) :]):
        raise Error(
            f"{current_line()}: it returns {len(returned)} gradients for {len(needed)} inputs"
        )
    pairs = [
        (x, gradient.sum_to_size(x.shape).to(x.dtype).detach())
        for x, gradient, is_needed in zip(call._args, returned, needed, strict=False)
        if is_needed and gradient is not None
    ]
    return [x for x, _ in pairs], [gradient for _, gradient in pairs]


def _check_later_writes(graph: fx.Graph) -> None:
    """Eager PyTorch would run the backward after such a write, and here it comes before."""
    read: set[object] = set()
    for node in graph.nodes:
        if node.target is BACKWARD_END:
            _, body = list_region(node)
            read.update(*(storages_of(x) for inner in body for x in inner.all_input_nodes))
        elif any(storages_of(x) & read for x in written_operands(node)):
            raise Error(f"{line_of(node)}: this writes to a tensor that a backward function reads")
