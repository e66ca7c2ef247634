"""What all entry points have in common: the traced model, its weights and the KV cache."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec

from shardc._core.placement import Mesh, Placement, Replicate, Shard
from shardc._llm.checks import require_below
from shardc._llm.generation import Generation
from shardc._llm.metadata import Metadata
from shardc._llm.plan import ROW_AXIS, lay_out_cache, place
from shardc._llm.trace import ATTEND, KEEP_LAST, WEIGHT_PREFIX
from shardc._mlir import arith, nn, serving, spmd
from shardc._mlir.builder import Builder, Value
from shardc._mlir.module import Function, Port
from shardc._mlir.serving import AttentionOptions
from shardc._mlir.sizes import Size
from shardc._mlir.syntax import Location
from shardc._mlir.types import TensorType
from shardc._torch.capture.symbols import Symbols
from shardc._torch.convert.call import Call
from shardc._torch.convert.graph import convert_graph
from shardc._torch.convert.ops import CONVERTERS
from shardc._torch.convert.registry import Converter
from shardc._torch.plans.weights import Weight
from shardc._torch.source_lines import current_line

# The slot of a token that is not to be stored.
NOWHERE = -1


@dataclass(frozen=True)
class Blueprint:
    """All that the entry points are made from."""

    program: ExportedProgram
    symbols: Symbols
    # Those that a checkpoint has, by each of their names.
    weights: Mapping[str, Weight]
    generation: Generation
    metadata: Metadata
    mesh: Mesh
    returns_logits: bool
    # Whether a page of keys is [depth, page size], as CPUs read it best.
    transposes_keys: bool


class EntryPoint(ABC):
    """A function in the making. `ranges` are those of its symbols."""

    def __init__(
        self, name: str, blueprint: Blueprint, ranges: Mapping[sympy.Symbol, range]
    ) -> None:
        self.blueprint, self.metadata, self.ranges = blueprint, blueprint.metadata, ranges
        self._location = Location(name, current_line())
        self.builder = Builder(self._location, ranges)
        self._arguments: list[tuple[Port, Location]] = []
        self._weights: dict[Weight, Value] = {}
        self._state_names: dict[Value, str] = {}
        self._updates: list[Port] = []

    @abstractmethod
    def build(self) -> Function: ...

    @abstractmethod
    def attend(
        self, query: Value, key: Value, value: Value, layer: int, options: AttentionOptions
    ) -> Value:
        """Takes [token, head, depth], and gives the same elements in any shape."""

    @abstractmethod
    def keep_last(self, x: Value) -> Value:
        """Of [token, feature], the tokens that need logits, in any shape."""

    def add_input(
        self,
        name: str,
        shape: Sequence[Size],
        dtype: torch.dtype = torch.int64,
        placement: Placement | None = None,
    ) -> Value:
        value = self.builder.argument(TensorType(shape, dtype))
        self._add(name, Port(value, placement or place(self.blueprint.mesh), {"nn.name": name}))
        return value

    def add_size(self, symbol: sympy.Symbol) -> Value:
        value, name = self.builder.argument(TensorType([], torch.int64)), str(symbol)
        names = {"nn.name": name, "nn.symbol": name}
        self._add(name, Port(value, place(self.blueprint.mesh), names))
        return value

    def add_state(self, name: str, shape: Sequence[int]) -> Value:
        """Integers that every rank has."""
        return self._add_state(name, TensorType(shape, torch.int64), str(list(shape)))

    def add_row_lengths(self) -> Value:
        """How many tokens each row of `prefill` and `decode` holds."""
        return self.add_state("lengths", [self.metadata.max_batch])

    def update(self, state: Value, value: Value) -> Value:
        self._updates.append(Port(value, names={"nn.updates": self._state_names[state]}))
        return value

    def store_vectors(self, layer: int, slots: Value, key: Value, value: Value) -> list[Value]:
        """Takes [replica, token, head, depth], and returns the layer's two caches."""
        return [
            self._store(f"{layer}.keys", slots, key, transposed=self.blueprint.transposes_keys),
            self._store(f"{layer}.values", slots, value, transposed=False),
        ]

    def store_tokens(self, slots: Value, tokens: Value) -> Value:
        """Takes [replica, token], and returns all tokens, as [replica, page, offset]."""
        vectors = nn.reshape(tokens, [*tokens.shape, 1, 1])
        cache = self._store("tokens", slots, vectors, transposed=True)
        return nn.reshape(cache, [*cache.shape[:2], self.metadata.page_size])

    def gather_rows(self, x: Value) -> Value:
        """Gives every replica all rows. Saying so keeps it from being a `GatherWarning`."""
        return self._constrain_rows(x, Replicate())

    def split_rows(self, x: Value) -> Value:
        return self._constrain_rows(x, Shard(0))

    def check_tokens(self, tokens: Value) -> Value:
        count = self.metadata.vocab_size
        return require_below(tokens, count, f"a token is outside [0, {count})")

    def compute_logits(self, tokens: Value, positions: Value, rows: Size) -> Value:
        """Runs the model on flat tokens, of which `keep_last` keeps `rows`."""
        program, inputs = self.blueprint.program, [tokens, positions, nn.iota(self.builder, rows)]
        nodes = program.graph.find_nodes(op="placeholder")
        values = {}
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                values[node.name] = inputs.pop(0)
            elif node.users:
                values[node.name] = self._held(spec)
        own = {
            ATTEND: Converter(ATTEND, self._convert_attend),
            KEEP_LAST: Converter(KEEP_LAST, self._convert_keep_last),
        }
        symbols = self.blueprint.symbols.substituted({"tokens": tokens.shape[0], "rows": rows})
        (logits,) = convert_graph(program.graph, values, self.builder, symbols, CONVERTERS | own)
        self.builder.location = self._location
        return logits

    def finish(self, results: Mapping[str, Value]) -> Function:
        ports = [Port(value, names={"nn.name": name}) for name, value in results.items()]
        name, lines = self._location.name, self.builder.lines
        return Function(name, self._arguments, lines, [*ports, *self._updates], self._location)

    def _convert_attend(
        self,
        call: Call,
        query: Value,
        key: Value,
        value: Value,
        layer: int,
        scale: float,
        window: int,
        soft_cap: float,
        sinks: Value | None,
    ) -> Value:
        query, key, value = (
            nn.transpose(nn.reshape(x, x.shape[1:]), [1, 0, 2]) for x in (query, key, value)
        )
        window = window if window < self.metadata.max_length else 0
        options = AttentionOptions(scale, window, soft_cap, sinks)
        return nn.reshape(self.attend(query, key, value, layer, options), call.result.shape)

    def _convert_keep_last(self, call: Call, x: Value, rows: Value) -> Value:
        return nn.reshape(self.keep_last(nn.reshape(x, x.shape[1:])), call.result.shape)

    def _store(self, name: str, slots: Value, vectors: Value, *, transposed: bool) -> Value:
        replicas, _, heads, depth = vectors.shape
        page = (self.metadata.page_size, depth)[:: -1 if transposed else 1]
        shape = replicas, self.metadata.pages, heads, *page
        layout = lay_out_cache(self.blueprint.mesh, shape)
        cache = self._add_state(name, TensorType(shape, vectors.dtype), layout)
        return self.update(cache, serving.cache_write(cache, slots, vectors, transposed=transposed))

    def _constrain_rows(self, x: Value, placement: Replicate | Shard) -> Value:
        if self.metadata.replicas == 1:
            return x
        axes = self.blueprint.mesh.axes
        placements = tuple(placement if axis == ROW_AXIS else None for axis in axes)
        return spmd.constrain(x, spmd.placement_text(placements), None)

    def _add(self, name: str, port: Port) -> None:
        self._arguments.append((port, Location(name, self._location.source)))

    def _add_state(self, name: str, type: TensorType, layout: str) -> Value:
        value, name = self.builder.argument(type), f"cache.{name}"
        self._add(name, Port(value, names={"nn.state": name}, layout=layout))
        self._state_names[value] = name
        return value

    def _held(self, spec: InputSpec) -> Value:
        """A weight, or a constant if checkpoints lack it, as they do the rotary frequencies."""
        target = str(spec.target)
        weight = self.blueprint.weights.get(target.removeprefix(WEIGHT_PREFIX))
        if weight is None:
            constant = self.blueprint.program.constants[target]
            assert isinstance(constant, Tensor)
            return arith.constant(self.builder, constant)
        if weight not in self._weights:
            value = self.builder.argument(TensorType(weight.tensor.shape, weight.tensor.dtype))
            names = {f"nn.{weight.role}": weight.name}
            self._add(weight.name, Port(value, weight.placement, names, aliases=weight.names[1:]))
            self._weights[weight] = value
        return self._weights[weight]


def positions_along(like: Value, dim: int) -> Value:
    """Each element's index in dimension `dim`."""
    return nn.broadcast(nn.iota(like.builder, like.shape[dim]), like.shape, [dim])


def filled_with(size: Size, like: Value) -> Value:
    return nn.broadcast(nn.size(like.builder, size), like.shape)
