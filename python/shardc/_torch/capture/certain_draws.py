"""Branches on a random draw that can go only one way, as in layerdrop of probability 0."""

from torch import Tensor

from shardc._torch import compat
from shardc._torch.nodes import op_name


def find_certain_outcome(condition: Tensor) -> bool | None:
    """The value of `torch.rand([]) < p`, or of its opposite, if `p` is outside (0, 1)."""
    node = compat.Tracer().node_of(condition)
    if node is None or op_name(node) not in ("lt", "ge") or condition.numel() != 1:
        return None
    draw, threshold = node.all_input_nodes[0], node.args[1]
    if op_name(draw) != "rand" or not isinstance(threshold, int | float):
        return None
    # Another user could have written to either tensor.
    if len(draw.users) != 1 or node.users or not (threshold <= 0 or threshold >= 1):
        return None
    return (threshold >= 1) == (op_name(node) == "lt")
