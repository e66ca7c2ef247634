"""Marks where autograd stops, before decomposition forgets `detach` and `torch.no_grad`.

A detached tensor shares memory with its origin, and sees later writes to it. So the mark, which is
a copy, goes where such an alias is read, and not where it is made.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.compat import aten, pytree
from shardc._torch.nodes import storage_of, written_operands
from shardc._torch.own_ops import SCAN_BEGIN, STOP_GRADIENT
from shardc._torch.source_lines import current_line, line_of

_NO_GRAD_KEY = "shardc.no_grad"
_IDENTITY_KEY = "shardc.identity"


class GradientStopRecorder(TorchFunctionMode):
    """Records what export loses: `x.data`, and a `torch.no_grad` within `torch.autocast`."""

    def __init__(self) -> None:
        super().__init__()
        self._tracer = compat.Tracer()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not compat.is_data_accessor(func):
            if torch.compiler.is_dynamo_compiling() or torch.is_grad_enabled():
                return func(*args, **(kwargs or {}))
            return self._call_without_grad(func, args, kwargs or {})
        if func.__name__ != "__get__":
            raise Error(f"{current_line()}: assigning to .data is not supported: use copy_")
        return args[0].detach()

    def _call_without_grad(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        before = list(map(self._tracer.node_of, tensors))
        with compat.annotating(_NO_GRAD_KEY, True):
            result = func(*args, **kwargs)
        # An op such as `x.float()` may return `x` itself, which keeps its history, though from
        # here on the graph takes it from that op.
        for tensor, old in zip(tensors, before, strict=True):
            node = self._tracer.node_of(tensor)
            while old and node and node is not old and _viewed_operands(node):
                compat.add_annotation(node, _IDENTITY_KEY, True)
                node = node.all_input_nodes[0]
        return result


def mark_gradient_stops(module: fx.GraphModule, sources: Iterable[fx.Node]) -> None:
    """Edits a graph that export has not yet made functional."""
    marker = _Marker(sources)
    marker.visit(module, is_recording=True)
    marker.visit_output(module.graph.output_node())
    module.recompile()


class _Marker:
    def __init__(self, sources: Iterable[fx.Node]) -> None:
        # The memory that holds values with a gradient, and the aliases of it that have none.
        self._active = {storage for node in sources for storage in _storages(node)}
        self._detached: set[fx.Node] = set()
        # For an op with several results, the node that each of them stands for.
        self._origins: dict[fx.Node, Any] = {}

    def visit(self, module: fx.GraphModule, is_recording: bool) -> None:
        for node in list(module.graph.nodes):
            if node.target is operator.getitem:
                self._visit_item(node)
            elif node.target is compat.GRAD_MODE_REGION:
                self._visit_region(module, node, is_recording=node.args[0])
            elif node.target is compat.AUTOCAST_REGION:
                self._visit_region(module, node, is_recording)
            elif node.op == "call_function":
                self._visit_op(node, is_recording and not compat.annotation(node, _NO_GRAD_KEY))

    def visit_output(self, node: fx.Node) -> None:
        self._stop_operands(node, self._detached)

    def _visit_item(self, node: fx.Node) -> None:
        owner: Any = node.args[0]
        origin = self._origins[owner][node.args[1]] if owner in self._origins else owner
        if origin in self._detached:
            self._detached.add(node)

    def _visit_region(self, module: fx.GraphModule, node: fx.Node, is_recording: bool) -> None:
        body_name, *operands = (x for x in node.args if isinstance(x, fx.Node))
        body: Any = module.get_submodule(str(body_name.target))
        for outer, inner in zip(operands, body.graph.find_nodes(op="placeholder"), strict=True):
            if outer in self._detached:
                self._detached.add(inner)
        self.visit(body, is_recording)
        body.recompile()
        self._origins[node] = pytree.tree_leaves(body.graph.output_node().args)

    def _visit_op(self, node: fx.Node, is_recording: bool) -> None:
        operands, written = node.all_input_nodes, written_operands(node)
        hidden = {x for x in operands if x in self._detached or not is_recording}
        if node.target in (aten.detach.default, aten.detach_.default):
            self._detached.add(node)
            return
        if re.fullmatch(r"aten\.(\w+_like|new_\w+)\.\w+", str(node.target)):
            return  # These read only the type of their operand.
        if not written and (viewed := _viewed_operands(node)):
            if len(viewed) > 1 and is_recording:
                self._origins[node] = viewed
            elif viewed[0] in (
                self._detached if compat.annotation(node, _IDENTITY_KEY) else hidden
            ):
                self._detached.add(node)
            return

        has_gradient = any(self._is_active(x) for x in operands if x not in hidden)
        if any(has_gradient or self._is_active(x) for x in written & hidden):
            raise Error(
                f"{line_of(node)}: a tensor with a gradient is written to behind autograd's back, "
                "under no_grad or through a detached alias"
            )
        if written & self._detached:
            self._detached.add(node)
        self._stop_operands(node, hidden - written)
        # A scan's carry may get a gradient on a later trip.
        if has_gradient or node.target is SCAN_BEGIN:
            self._active.update(_storages(node), *map(_storages, written))

    def _stop_operands(self, node: fx.Node, hidden: Collection[fx.Node]) -> None:
        for operand in node.all_input_nodes:
            if operand in hidden and self._is_active(operand):
                with node.graph.inserting_before(node):
                    stop = node.graph.call_function(STOP_GRADIENT, (operand,))
                stop.meta.update(operand.meta)
                node.replace_input_with(operand, stop)

    def _is_active(self, node: fx.Node) -> bool:
        return not self._active.isdisjoint(_storages(node))


def _storages(node: fx.Node) -> set[StorageWeakRef]:
    return _storages_in(node.meta.get("val"))


def _storages_in(value: object) -> set[StorageWeakRef]:
    """Those of tensors that can have a gradient."""
    tensors = (x for x in pytree.tree_leaves(value) if isinstance(x, Tensor))
    return {storage_of(x) for x in tensors if x.is_floating_point() or x.is_complex()}


def _viewed_operands(node: fx.Node) -> list[fx.Node]:
    """The operand that an op's results are views of, or one for each, as in `broadcast_tensors`."""
    results = pytree.tree_leaves(node.meta.get("val"))
    listed: Any = node.args[0] if node.args else None
    if isinstance(listed, list) and len(listed) == len(results) > 1:
        pairs = zip(listed, results, strict=True)
        if all(_storages(x) == _storages_in(y) for x, y in pairs if isinstance(x, fx.Node)):
            return listed
    own = _storages(node)
    return [x for x in node.all_input_nodes if own and own == _storages(x)][:1]
