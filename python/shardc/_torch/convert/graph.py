"""Converts the nodes of a graph, one by one."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from shardc._core.errors import Error, Unsupported
from shardc._mlir import arith, nn
from shardc._mlir.builder import Builder, Value
from shardc._mlir.syntax import Location
from shardc._mlir.types import TensorType, math_dtype
from shardc._torch import compat
from shardc._torch.autograd.activation_checkpoints import Markers, find_checkpoint_markers
from shardc._torch.capture.scalar_indices import is_scalar_index
from shardc._torch.capture.symbols import Symbols
from shardc._torch.compat import pytree
from shardc._torch.convert.call import Call
from shardc._torch.convert.complex_numbers import Complex, convert_complex
from shardc._torch.convert.ops import CONVERTERS
from shardc._torch.convert.registry import Converter
from shardc._torch.decompositions import is_custom
from shardc._torch.nodes import tensors_of
from shardc._torch.plans.constraints import apply_constraint
from shardc._torch.source_lines import line_of

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


def convert_graph(
    graph: fx.Graph,
    placeholders: Mapping[str, Value | Complex],
    builder: Builder,
    symbols: Symbols,
    converters: Mapping[Any, Converter] = CONVERTERS,
) -> list[Value]:
    """Returns the graph's outputs, or raises one error for all that is unsupported."""
    converter = _GraphConverter(builder, symbols, converters)
    markers = find_checkpoint_markers(graph)
    for node in graph.nodes:
        if node.op == "placeholder" and node.name in placeholders:
            converter.values[node] = placeholders[node.name]
        elif node.op == "call_function":
            converter.visit(node, markers.get(node, Markers()))
    if converter.refusals:
        listed = "".join(f"\n  {refusal}" for refusal in dict.fromkeys(converter.refusals))
        raise Error(f"the model has ops that cannot be compiled:{listed}")
    outputs = pytree.tree_leaves(graph.output_node().args)
    for node in outputs:
        if isinstance(converter.values[node], Complex):
            raise Error(
                f"{line_of(node)}: a result or a changed buffer cannot be complex: use "
                "torch.view_as_real"
            )
    return [converter.values[node] for node in outputs]


class _GraphConverter:
    def __init__(
        self, builder: Builder, symbols: Symbols, converters: Mapping[Any, Converter]
    ) -> None:
        self._builder, self._symbols, self._converters = builder, symbols, converters
        self.values: dict[fx.Node, Any] = {}
        self.refusals: list[str] = []

    def visit(self, node: fx.Node, markers: Markers) -> None:
        target: Any = node.target
        if target is compat.WITH_EFFECTS:
            target = node.args[1]
        name = _name_of(target)
        # A call that fails names the op of the model, and not the piece of its decomposition.
        self._builder.location = Location(
            _name_of(node.meta.get("original_aten") or target), line_of(node)
        )
        for _ in range(markers.begins):
            self._builder.emit_marker("nn.checkpoint_begin")
        try:
            self._convert(node)
        except Unsupported as reason:
            self.refusals.append(f"{self._builder.location.source}: {name}: {reason}")
            self._stand_in_for(node)
        for _ in range(markers.ends):
            self._builder.emit_marker("nn.checkpoint_end")

    def _convert(self, node: fx.Node) -> None:
        fake = node.meta.get("val")
        has_operands = all(operand in self.values for operand in node.all_input_nodes)
        if is_scalar_index(node):
            if has_operands:
                self.values[node] = nn.reshape(self.values[node.all_input_nodes[0]], ())
            return
        if isinstance(fake, _NUMBERS):
            if has_operands:
                self.values[node] = self._symbols.translate(fake)
            return
        is_item = node.target is operator.getitem
        has_complex = any(
            x.is_complex() for y in (node, *node.all_input_nodes) for x in tensors_of(y)
        )
        if node.target not in self._converters and not (is_item or has_complex):
            raise Unsupported(_why_no_converter(node.target))
        if not has_operands:  # The op that should have given one is already in the list.
            self._stand_in_for(node)
            return

        args: Any = fx.map_arg(node.args, self.values.__getitem__)
        kwargs = fx.map_arg(node.kwargs, self.values.__getitem__)
        if is_item:
            self.values[node] = args[0][args[1]]
            return
        if has_complex:
            self.values[node] = self._convert_complex(node, args, kwargs)
            return
        call = Call(self._builder, self._types_of(fake))
        converted = self._converters[node.target](call, args, kwargs)
        if isinstance(converted, Value):
            self.values[node] = apply_constraint(node, _finish(converted, call.result))
        else:
            self.values[node] = [
                _finish(*pair) for pair in zip(converted, call.results, strict=True)
            ]

    def _convert_complex(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        fakes = tensors_of(node)
        types = [
            TensorType(map(self._symbols.translate, x.shape), x.dtype.to_real()) for x in fakes
        ]
        converted = convert_complex(node.target, Call(self._builder, types), args, kwargs)
        finished = [
            Complex(_finish(z.real, type), _finish(z.imaginary, type))
            if fake.is_complex()
            else _finish(z.real if isinstance(z, Complex) else z, type)
            for z, fake, type in zip(pytree.tree_leaves(converted), fakes, types, strict=True)
        ]
        return finished if isinstance(converted, list) else finished[0]

    def _stand_in_for(self, node: fx.Node) -> None:
        """Lets the users of a refused op be checked too, if its result has a type."""
        fake = node.meta.get("val")
        if isinstance(fake, torch.Tensor):
            with contextlib.suppress(Unsupported):
                self.values[node] = Value(self._builder, "%refused", self._symbols.type_of(fake))

    def _types_of(self, fake: object) -> list[TensorType]:
        return [self._symbols.type_of(x) for x in pytree.tree_leaves(fake) if x is not None]


def _name_of(target: Any) -> str:
    return str(getattr(target, "overloadpacket", None) or target.__name__)


def _why_no_converter(target: Any) -> str:
    if any(op.overloadpacket is getattr(target, "overloadpacket", None) for op in CONVERTERS):
        return f"overload {compat.overload_name(target)} is not supported"
    if is_custom(target):
        return "a custom op needs a decomposition, from torch._decomp.register_decomposition"
    return "not supported"


def _finish(value: Value, expected: TensorType) -> Value:
    if value.dtype == math_dtype(expected.dtype):
        value = arith.cast(value, expected.dtype)
    if value.type != expected:
        raise Unsupported(f"it gives {value.type} here, but {expected} in PyTorch")
    return value
