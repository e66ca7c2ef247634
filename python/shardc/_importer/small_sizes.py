"""Finds out whether a graph is right for sizes below those that export traced it for.

Export takes every dynamic size to be at least 2, and keeps no record of where that mattered:
`x.squeeze()` and `if length == 1` are silently wrong at 1. So we trace again at the small sizes,
and admit those at which the model computes the same thing.
"""

import itertools
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from shardc._errors import Error, Unsupported
from shardc._importer.capture import Capture, Invocation, capture
from shardc._importer.symbols import Symbols

aten = torch.ops.aten

# Ops whose result is told by their operand, and their own shape and dtype.
_RESHAPES = (aten.alias, aten.clone, aten.view, aten.unsqueeze, aten.squeeze)
_CONVERSIONS = (aten.expand, aten._to_copy)


def admit_small_sizes(invocation: Invocation, general: Capture, symbols: Symbols) -> None:
    """Lowers the start of each of `symbols.ranges` as far as is declared and right."""
    # The values to try with another symbol's small ones: the example, and those admitted so far.
    samples = {symbol: [example] for symbol, example in symbols.example.items()}
    for symbol, traced in symbols.ranges.items():
        for size in reversed(range(symbols.declared_min[symbol], traced.start)):
            cases = itertools.product(*{**samples, symbol: [size]}.values())
            sizes = (dict(zip(samples, case, strict=True)) for case in cases)
            if not all(_is_right_at(case, invocation, general, symbols) for case in sizes):
                warnings.warn(
                    f"the model computes something else when {symbol} is {size}, so the program "
                    f"takes {symbol} from {size + 1}; give its Dim that min to say so",
                    stacklevel=4,
                )
                break
            samples[symbol].append(size)
            symbols.ranges[symbol] = range(size, traced.stop)


def _is_right_at(
    sizes: Mapping[sympy.Symbol, int], invocation: Invocation, general: Capture, symbols: Symbols
) -> bool:
    numbering = _Numbering(symbols, sizes)
    shapes = [[numbering.evaluate(size) for size in shape] for shape in symbols.input_shapes]
    try:
        return numbering.summarize(general) == numbering.summarize(capture(invocation, shapes))
    except (Error, Unsupported):
        return False


class _Numbering:
    """Gives nodes of any graph the same number if they compute the same thing at `sizes`."""

    def __init__(self, symbols: Symbols, sizes: Mapping[sympy.Symbol, int]) -> None:
        self._symbols, self._sizes = symbols, sizes
        self._numbers: dict[Hashable, int] = {}

    def evaluate(self, number: Any) -> Any:
        number = self._symbols.translate(number)
        if not isinstance(number, sympy.Basic):
            return number
        value = number.subs(self._sizes)
        return int(value) if value.is_Integer else float(value) if value.is_Float else value

    def summarize(self, captured: Capture) -> object:
        program = captured.program
        signature = program.graph_signature
        specs = {spec.arg.name: spec for spec in signature.input_specs}
        keys: dict[fx.Node, Any] = {}
        for node in program.graph.nodes:
            value = node.meta.get("val")
            if node.op == "output":
                break
            if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
                keys[node] = self.evaluate(value)
            elif node.op != "placeholder":
                keys[node] = self._number_op(node, keys)
            elif (spec := specs[node.name]).kind == InputKind.CONSTANT_TENSOR:
                keys[node] = self._number_constant(program.constants[str(spec.target)])
            else:
                keys[node] = (self._number(spec.target or node.name), self._type_of(value))
        outputs = fx.map_arg(node.args, keys.__getitem__)
        targets = [spec.target for spec in signature.output_specs]
        return outputs, targets, captured.assigned_buffers, captured.result.structure

    def _number_op(self, node: fx.Node, keys: Mapping[fx.Node, Any]) -> Hashable:
        """A pair: the number of the elements in row-major order, and their type."""
        result = self._type_of(node.meta.get("val"))
        op = getattr(node.target, "overloadpacket", None)
        args: Any = fx.map_arg(node.args, keys.__getitem__)
        kwargs = fx.map_arg(node.kwargs, keys.__getitem__)
        if op in _RESHAPES:
            return args[0][0], result
        if op in (*_CONVERSIONS, aten.slice) and args[0][1] == result:
            return args[0][0], result
        operands = repr(args[0] if op in _CONVERSIONS else (args, sorted(kwargs.items())))
        return self._number((node.target, operands, result)), result

    def _number_constant(self, tensor: Any) -> Hashable:
        data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return self._number(data), self._type_of(tensor)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _type_of(self, value: object) -> Hashable:
        fakes = filter(torch.is_tensor, pytree.tree_leaves(value))
        return tuple((tuple(map(self.evaluate, fake.shape)), fake.dtype) for fake in fakes)
