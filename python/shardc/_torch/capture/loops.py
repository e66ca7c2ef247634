"""Traces the body of a `scan` once, in the model's own graph, between two marker ops.

PyTorch would trace it with Dynamo into a graph of its own, where source lines, constraints and
`no_grad` are lost.

    counter, *carried = scan_begin(like, initial, trips)
    x = scan_slice(xs, counter)
    ...
    *last, *ys = scan_end(counter, yielded, outputs, trips)
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.capture.regions import find_outside_write
from shardc._torch.compat import pytree
from shardc._torch.own_ops import SCAN_BEGIN, SCAN_END, SCAN_SLICE
from shardc._torch.source_lines import current_line, line_of


@contextmanager
def tracing_loops(has_grad: bool) -> Iterator[None]:
    thread, tracer = threading.get_ident(), compat.Tracer()

    def run_scan(run: Any, body: Any, initial: list[Tensor], xs: list[Tensor]) -> Any:
        if threading.get_ident() != thread:
            return compat.run_scan(run, body, initial, xs)
        return _trace_scan(tracer, body, initial, xs, has_grad)

    def prepare_dynamo(*args: Any, **kwargs: Any) -> Any:
        callers = (frame.f_code for frame, _ in walk_stack(inspect.currentframe()))
        if threading.get_ident() == thread and compat.WHILE_LOOP_CODE in callers:
            raise Error(
                f"{current_line()}: while_loop is not supported: a loop must have a known trip "
                "count, as scan has"
            )
        return compat.prepare_dynamo(*args, **kwargs)

    with compat.replacing_scan_runner(run_scan), compat.replacing_dynamo_setup(prepare_dynamo):
        yield


def _trace_scan(
    tracer: compat.Tracer,
    body: Callable[..., Any],
    initial: Sequence[Tensor],
    xs: Sequence[Tensor],
    has_grad: bool,
) -> Any:
    trips = xs[0].shape[0]
    # Export would try to run an op whose operands are all constants.
    like = torch.empty(0, device=initial[0].device)
    counter, *carried = SCAN_BEGIN(like, initial, trips)
    if has_grad and torch.is_grad_enabled():
        # A carry may get a gradient only on a later trip, and autograd must record the body then.
        with compat.untraced():
            for x in carried:
                if x.is_floating_point() and not x.requires_grad:
                    x.requires_grad_()
    start = tracer.last_node
    result = body(*carried, *(SCAN_SLICE(x, counter) for x in xs))
    if node := find_outside_write(start):  # Later trips would not see it.
        raise Error(
            f"{line_of(node)}: the body of a scan cannot write to its arguments or to a tensor "
            "from outside: return the new value in the carry"
        )

    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Error(f"{current_line()}: the body of a scan must return a carry and an output")
    yielded, carry_structure = pytree.tree_flatten(result[0])
    if carry_structure != compat.carry_structure_of(body) or not all(
        isinstance(new, Tensor) and (new.dtype, new.shape) == (old.dtype, old.shape)
        for new, old in zip(yielded, initial, strict=True)
    ):
        raise Error(
            f"{current_line()}: the body of a scan must return a carry with the structure, "
            "shapes and dtypes of init"
        )
    leaves, output_structure = pytree.tree_flatten(result[1])
    if not all(isinstance(y, Tensor | None) for y in leaves):
        raise Error(f"{current_line()}: the outputs of a scan's body must be tensors or None")
    results = SCAN_END(counter, yielded, [y for y in leaves if y is not None], trips)
    stacks = iter(results[len(yielded) :])
    return (
        pytree.tree_unflatten(results[: len(yielded)], carry_structure),
        pytree.tree_unflatten([y if y is None else next(stacks) for y in leaves], output_structure),
    )
