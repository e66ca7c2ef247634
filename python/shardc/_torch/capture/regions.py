"""Runs of a graph's nodes, between two marker ops, that become the body of one op."""

import operator
from collections.abc import Iterator

from torch import fx

from shardc._core.errors import Error
from shardc._torch.compat import pytree
from shardc._torch.nodes import storages_of, tensors_of, written_operands
from shardc._torch.own_ops import BACKWARD_END, SCAN_END, SCAN_SLICE, STOP_GRADIENT
from shardc._torch.source_lines import line_of

# For the marker at the end of each kind of region, what a tensor that leaves it is refused with.
_LEAKS = {
    SCAN_END: "the body of a scan keeps a tensor for later: return it as an output or a carry",
    BACKWARD_END: "a backward function keeps a tensor for later",
}


def nodes_after(start: fx.Node) -> Iterator[fx.Node]:
    node = start.next
    while node.op != "root":
        yield node
        node = node.next


def find_outside_write(start: fx.Node) -> fx.Node | None:
    """The first node after `start` that writes to memory which is older than `start`."""
    own: set[object] = set()
    for node in nodes_after(start):
        if any(not storages_of(x) <= own for x in written_operands(node)):
            return node
        if node.op == "call_function" and node.target is not SCAN_SLICE:
            own |= storages_of(node).difference(*map(storages_of, node.all_input_nodes))
    return None


def list_region(end: fx.Node) -> tuple[fx.Node, list[fx.Node]]:
    """The marker that begins the region of `end`, and the nodes between the two."""
    begin = end.all_input_nodes[0].all_input_nodes[0]
    body = []
    for node in nodes_after(begin):
        if node is end:
            break
        body.append(node)
    return begin, body


def close_regions(graph: fx.Graph) -> None:
    """Makes sure that no node after a region reads one in it, in a functional graph.

    Export makes a view or a size where it is first needed, which may be in a body. That moves out.
    """
    for end in [node for node in graph.nodes if node.target in _LEAKS]:
        begin, body = list_region(end)
        staying, leaving = {*body, end}, []
        # A custom gradient's outputs and inputs are operands of its op, and not of its yield.
        operands = pytree.tree_leaves(end.args[1:3]) if end.target is BACKWARD_END else []
        for node in reversed(body):
            if staying.issuperset(node.users) and node not in operands:
                continue
            if not _is_view_or_size(node) or begin in node.all_input_nodes:
                raise Error(f"{line_of(node)}: {_LEAKS[end.target]}")
            staying.remove(node)
            leaving.append(node)
        for node in reversed(leaving):
            begin.prepend(node)


def _is_view_or_size(node: fx.Node) -> bool:
    is_view = getattr(node.target, "is_view", False)
    return is_view or node.target in (operator.getitem, STOP_GRADIENT) or not tensors_of(node)
