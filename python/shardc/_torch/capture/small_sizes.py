"""Finds out whether a graph is right for sizes below those that export traced it for.

Export takes every dynamic size to be at least 2, and keeps no guard where that mattered:
`x.squeeze()` and `if length == 1` are silently wrong at 1. So we trace again at the small sizes,
and admit those at which the model computes the same thing.

A *case* fixes some sizes at small values, and leaves the others dynamic. We trace each size alone,
and all together. Any other case can differ from those only through a condition on sizes, so it is
traced only if a recorded condition leads to it. For `if a == 1 and b == 1`, the first trace
has asked about `a`, and the trace for a = 1 asks about `b`.
"""

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.export.graph_signature import InputKind

from shardc._core.errors import Error, Unsupported, warn
from shardc._mlir.sizes import canonical
from shardc._torch.capture.export import Capture, Invocation, capture
from shardc._torch.capture.symbols import Symbols
from shardc._torch.compat import ValueRanges, bound_sympy, pytree
from shardc._torch.nodes import op_name

# Ops that keep the elements and their order.
_RESHAPES = ("alias", "clone", "view", "unsqueeze", "squeeze")
# Ops whose other arguments say no more than their result's type does.
_CONVERSIONS = ("expand", "_to_copy")
# The budget for cases. It covers every combination of four sizes.
_MIN_TRACES, _TRACES_PER_SIZE = 16, 4

_Case: TypeAlias = frozenset[tuple[sympy.Symbol, int]]


def admit_small_sizes(
    invocation: Invocation,
    dynamic_dims: Sequence[Mapping[int, Any]],
    general: Capture,
    symbols: Symbols,
) -> None:
    """Lowers the start of each of `symbols.ranges` as far as is declared and right."""
    search = _Search(invocation, dynamic_dims, general, symbols)
    while (doubt := search.find_doubt()) is not None:
        case, is_wrong = doubt
        fixed = {symbol: dict(case)[symbol] for symbol in symbols.ranges if symbol in dict(case)}
        symbol, size = [*fixed.items()][-1]
        sizes = " and ".join(f"{name} is {value}" for name, value in fixed.items())
        reason = f"the model computes something else when {sizes}"
        if not is_wrong:
            reason = "the model branches on too many combinations of small sizes to try them all"
        warn(
            f"{reason}, so the program takes {symbol} from {size + 1}; give its Dim that min to "
            "say so"
        )
        search.small[symbol] = range(size + 1, search.small[symbol].stop)
    for symbol, small in search.small.items():
        symbols.ranges[symbol] = range(min(small.start, small.stop), symbols.ranges[symbol].stop)


@dataclass(frozen=True)
class _Conditions:
    branches: set[sympy.Basic]
    inside_ops: set[sympy.Basic]

    @classmethod
    def of(cls, captured: Capture, symbols: Symbols) -> "_Conditions":
        recorded = captured.size_conditions
        return cls(*map(symbols.translate_conditions, (recorded.branches, recorded.inside_ops)))


class _Search:
    def __init__(
        self,
        invocation: Invocation,
        dynamic_dims: Sequence[Mapping[int, Any]],
        general: Capture,
        symbols: Symbols,
    ) -> None:
        self._invocation, self._dynamic_dims = invocation, dynamic_dims
        self._general, self._symbols = general, symbols
        # For each symbol, the sizes below its traced range that are still to be admitted.
        self.small = {x: range(symbols.declared_min[x], r.start) for x, r in symbols.ranges.items()}
        self._budget = max(_MIN_TRACES, _TRACES_PER_SIZE * sum(map(len, self.small.values())))
        # None for a case in which the model computes something else.
        self._traced: dict[_Case, _Conditions | None] = {}
        if any(self.small.values()):
            self._traced[frozenset()] = _Conditions.of(general, symbols)

    def find_doubt(self) -> tuple[_Case, bool] | None:
        """A case of the `small` sizes that is wrong (True), or beyond the budget (False)."""
        if not any(self.small.values()):
            return None
        # With each case, whether the model's Python may have taken another path to it.
        pending = collections.deque(self._leads(frozenset(), has_branched=False))
        pending += ((frozenset([x]), False) for x in self._choices(self.small.keys()))
        pending.append((self._smallest(self.small.keys()), False))
        seen = set()
        while pending:
            case, has_branched = step = pending.popleft()
            if step in seen:
                continue
            seen.add(step)
            if case not in self._traced:
                if len(self._traced) > self._budget and len(case) > 1:
                    return case, False
                self._traced[case] = self._trace(case, has_branched)
            if self._traced[case] is None:
                return case, True
            pending += self._leads(case, has_branched)
        return None

    def _leads(self, case: _Case, has_branched: bool) -> Iterator[tuple[_Case, bool]]:
        """The cases in which a condition of this one's trace may come out otherwise."""
        conditions = self._traced[case]
        assert conditions is not None
        branching = {x for c in conditions.branches if self._may_flip(c) for x in c.free_symbols}
        if has_branched:  # These ops may be other ones than the first trace has asked about.
            branching |= {
                x for c in conditions.inside_ops if self._flips_together(c) for x in c.free_symbols
            }
        yield from ((case | {choice}, True) for choice in self._choices(branching))
        if not case:
            # An op such as `x[:3]` may change only when several sizes are small.
            joint = (c for c in conditions.inside_ops if len(c.free_symbols) > 1)
            cases = {self._smallest(c.free_symbols) for c in joint if self._flips_together(c)}
            yield from (
                (x, False) for x in sorted(cases, key=lambda x: (len(x), sorted(map(str, x))))
            )

    def _choices(self, symbols: Any) -> list[tuple[sympy.Symbol, int]]:
        return [(x, n) for x, sizes in self.small.items() if x in symbols for n in reversed(sizes)]

    def _smallest(self, symbols: Any) -> _Case:
        return frozenset(dict(self._choices(symbols)).items())

    def _may_flip(self, condition: sympy.Basic) -> bool:
        ranges = {
            x: ValueRanges(min(self.small[x].start, r.start), r[-1])
            for x, r in self._symbols.ranges.items()
        }
        return not bound_sympy(condition, ranges).is_singleton()

    def _flips_together(self, condition: sympy.Basic) -> bool:
        """Whether it changes when all its sizes go from the least traced to the least of all."""
        traced = {x: sympy.Integer(r.start) for x, r in self._symbols.ranges.items()}
        small = {x: sympy.Integer(n) for x, n in self._smallest(condition.free_symbols)}
        try:
            return bool(condition.xreplace(traced) != condition.xreplace(traced | small))
        except ZeroDivisionError:
            return True

    def _trace(self, case: _Case, has_branched: bool) -> _Conditions | None:
        """None unless the first graph is what the model computes in this case."""
        symbols, fixed = self._symbols, dict(case)
        shapes = [[_substitute(size, fixed) for size in shape] for shape in symbols.input_shapes]
        examples = [[_substitute(size, symbols.example) for size in shape] for shape in shapes]
        free_dims = [
            {dim: spec for dim, spec in dims.items() if not isinstance(shape[dim], int)}
            for shape, dims in zip(shapes, self._dynamic_dims, strict=True)
        ]
        try:
            special = capture(
                self._invocation,
                examples,
                free_dims,
                self._general.kept_ops,
                checks_repeats=has_branched,
            )
            its_symbols = Symbols(special.program, self._invocation.arguments.tensors, free_dims)
            numbers: dict[Hashable, int] = {}
            expected = _Numbering(its_symbols, fixed, numbers).summarize(special)
            is_right = (
                its_symbols.ranges == {s: r for s, r in symbols.ranges.items() if s not in fixed}
                and _Numbering(symbols, fixed, numbers).summarize(self._general) == expected
            )
        except (Error, Unsupported):
            return None
        if not is_right:
            return None
        self._general.contiguous_inputs.update(special.contiguous_inputs)
        return _Conditions.of(special, its_symbols)


def _substitute(number: Any, values: Mapping[sympy.Symbol, int]) -> Any:
    if not isinstance(number, sympy.Expr):
        return number
    value = canonical(number.subs(values))
    return float(value) if isinstance(value, sympy.Float) else value


class _Numbering:
    """Numbers a graph's values. With the same `numbers`, equal computations get equal ones."""

    def __init__(
        self, symbols: Symbols, fixed: Mapping[sympy.Symbol, int], numbers: dict[Hashable, int]
    ) -> None:
        self._symbols, self._fixed, self._numbers = symbols, fixed, numbers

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
                keys[node] = self._evaluate(value)
            elif node.op != "placeholder":
                keys[node] = self._number_op(node, keys)
            elif (spec := specs[node.name]).kind == InputKind.CONSTANT_TENSOR:
                keys[node] = self._number_constant(program.constants[str(spec.target)])
            else:
                keys[node] = (self._number(spec.target or node.name), self._type_of(value))
        outputs = fx.map_arg(node.args, keys.__getitem__)
        targets = [spec.target for spec in signature.output_specs]
        structure = captured.result.structure, captured.argument_updates
        return outputs, targets, captured.assigned_buffers, structure

    def _number_op(self, node: fx.Node, keys: Mapping[fx.Node, Any]) -> Hashable:
        """A pair: the number of the elements in row-major order, and their type."""
        result = self._type_of(node.meta.get("val"))
        op = op_name(node)
        args: Any = fx.map_arg(node.args, keys.__getitem__)
        kwargs = fx.map_arg(node.kwargs, keys.__getitem__)
        if op in _RESHAPES:
            return args[0][0], result
        if op in (*_CONVERSIONS, "slice") and args[0][1] == result:
            return args[0][0], result
        operands = repr(args[0] if op in _CONVERSIONS else (args, sorted(kwargs.items())))
        return self._number((node.target, operands, result)), result

    def _number_constant(self, tensor: Any) -> Hashable:
        if tensor.is_meta:
            return self._number(id(tensor)), self._type_of(tensor)
        data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return self._number(data), self._type_of(tensor)

    def _evaluate(self, number: object) -> Any:
        return _substitute(self._symbols.translate(number), self._fixed)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _type_of(self, value: object) -> Hashable:
        fakes = filter(torch.is_tensor, pytree.tree_leaves(value))
        return tuple((tuple(map(self._evaluate, fake.shape)), fake.dtype) for fake in fakes)
