"""Follows `torch.utils.checkpoint`, so that the compiler knows which ops to compute again."""

import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from torch import fx

from shardc._torch import compat
from shardc._torch.nodes import tensors_of
from shardc._torch.own_ops import STOP_GRADIENT

_KEY = "shardc.checkpoints"


@contextmanager
def recording_checkpoints() -> Iterator[None]:
    """Annotates each node with the numbers of the regions that it is in, the outermost first."""
    thread, numbers = threading.get_ident(), itertools.count()
    open_regions: list[int] = []

    @contextmanager
    def region() -> Iterator[None]:
        open_regions.append(next(numbers))
        try:
            with compat.annotating(_KEY, tuple(open_regions)):
                yield
        finally:
            open_regions.pop()

    @contextmanager
    def without_reentry(*args: Any) -> Iterator[None]:
        with compat.checkpoint_hook(*args):
            if threading.get_ident() != thread:
                yield
                return
            with region():
                yield

    def with_reentry(function: Callable[..., Any], preserves_rng_state: bool, *args: Any) -> Any:
        """PyTorch's would hide the ops from autograd, and run them again in its backward."""
        if threading.get_ident() != thread:
            return compat.checkpoint_function.apply(function, preserves_rng_state, *args)
        with region():
            return function(*args)

    with (
        compat.replacing_checkpoint_hook(without_reentry),
        compat.replacing_checkpoint_function(SimpleNamespace(apply=with_reentry)),
    ):
        yield


@dataclass
class Markers:
    """How many regions begin before a node, and how many end after it."""

    begins: int = 0
    ends: int = 0


def find_checkpoint_markers(graph: fx.Graph) -> dict[fx.Node, Markers]:
    """A region runs from its first op to its last, over whatever has been put between them."""
    regions = {
        node: numbers
        for node in graph.nodes
        if (numbers := compat.annotation(node, _KEY)) and _stays_in_place(node)
    }
    last_nodes = {number: node for node, numbers in regions.items() for number in numbers}
    markers: dict[fx.Node, Markers] = {}
    open_regions: list[int] = []
    finished: set[int] = set()
    for node, numbers in regions.items():
        beginning = [number for number in numbers if number not in open_regions]
        open_regions += beginning
        markers[node] = Markers(begins=len(beginning))
        finished.update(number for number in numbers if last_nodes[number] is node)
        while open_regions and open_regions[-1] in finished:
            open_regions.pop()
            markers[node].ends += 1
    return markers


def _stays_in_place(node: fx.Node) -> bool:
    """Views and sizes may move out of a scan, and a gradient stop has its operand's annotations."""
    return (
        node.op == "call_function"
        and node.target not in (operator.getitem, STOP_GRADIENT)
        and not getattr(node.target, "is_view", False)
        and bool(tensors_of(node))
    )
