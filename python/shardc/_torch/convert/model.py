"""Makes a module of a model: its arguments, its weights and its results around its graph."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from shardc._core.argument_updates import count_tensors
from shardc._core.arguments import paths_and_values
from shardc._core.errors import Error, Unsupported
from shardc._core.interface import Interface
from shardc._core.placement import Mesh, Placement, PlacementLike, fit_placement
from shardc._core.random_key import RANDOM_KEY
from shardc._mlir import arith, nn
from shardc._mlir.builder import Builder, Value
from shardc._mlir.module import Function, Port, module_text
from shardc._mlir.sizes import Shape
from shardc._mlir.syntax import Location
from shardc._mlir.types import TensorType
from shardc._torch.autograd.gradient_request import GradKey, Source, find_sources
from shardc._torch.autograd.training_request import Training
from shardc._torch.capture.dynamic_shapes import find_dynamic_dims, shape_to_trace
from shardc._torch.capture.export import WEIGHT_PREFIX, Capture, Invocation, capture
from shardc._torch.capture.small_sizes import admit_small_sizes
from shardc._torch.capture.symbols import Symbols
from shardc._torch.checkpoints.rules import add_checkpoint_names, find_rules, with_program_id
from shardc._torch.convert.complex_numbers import Complex
from shardc._torch.convert.graph import convert_graph
from shardc._torch.convert.ops import CONVERTERS
from shardc._torch.plans.boundaries import find_boundaries, hooked
from shardc._torch.plans.constraints import recording_constraints
from shardc._torch.plans.styles import ExpandedPlan, PlacementOrStyle
from shardc._torch.plans.weights import Weight, find_weights, place_weights
from shardc._torch.source_lines import current_line

# A tensor constant with more elements than this is a buffer, and not part of the text.
_MAX_INLINE_ELEMENTS = 64


@dataclass(frozen=True)
class Plan:
    """The placements that the user gave, and what to differentiate by."""

    mesh: Mesh
    arguments: Sequence[PlacementLike]
    parameters: Mapping[str, PlacementOrStyle]
    results: Sequence[PlacementLike]
    grad: Sequence[GradKey]
    gradients: Mapping[GradKey, PlacementLike]
    modules: Mapping[str, PlacementLike]
    training: Training | None = None


@dataclass(frozen=True)
class ImportedModel:
    text: str
    weights: Mapping[str, Tensor]
    result_classes: Mapping[str, type]


def import_model(invocation: Invocation, plan: Plan, dynamic_shapes: object) -> ImportedModel:
    # Mistakes in the options are found first, since tracing takes seconds.
    input_placements = _place_inputs(invocation, plan)
    weights = find_weights(invocation.module)
    expanded = ExpandedPlan(plan.parameters, invocation.module, plan.mesh)
    place_weights(weights, expanded.weights, plan.mesh)
    boundaries = [*find_boundaries(invocation.module, plan.modules), *expanded.boundaries]
    if training := plan.training:
        sources = training.find_sources(weights, plan.mesh)
        invocation.compute_dtype = training.compute_dtype
        optimizer_inputs = training.optimizer.read_numbers()
    else:
        sources = find_sources(plan.grad, plan.gradients, invocation.named, weights, plan.mesh)
        optimizer_inputs = {}
    invocation.grad_sources = sources
    dynamic_dims = find_dynamic_dims(invocation, dynamic_shapes)

    shapes = list(map(shape_to_trace, invocation.inputs, dynamic_dims))
    with recording_constraints(plan.mesh), hooked(boundaries):
        captured = capture(invocation, shapes, dynamic_dims, CONVERTERS)
        symbols = Symbols(captured.program, invocation.arguments.tensors, dynamic_dims)
        admit_small_sizes(invocation, dynamic_dims, captured, symbols)

    add_checkpoint_names(invocation.module, weights)
    entry = _EntryPoint(captured, symbols, sources)
    for input in zip(
        invocation.arguments.tensors,
        symbols.input_shapes,
        (example.dtype for example in invocation.inputs),
        input_placements,
        strict=True,
    ):
        entry.add_input(*input)
    for weight in weights:
        entry.add_weight(weight)
    function = entry.build("main", plan)

    aliases = {alias: weight.name for weight in weights for alias in weight.names[1:]}
    interface = Interface(
        invocation.arguments,
        captured.result.structure,
        entry.mutated_inputs,
        aliases,
        [] if training else [source.key for source in sources],
        contiguous_inputs=sorted(captured.contiguous_inputs),
        argument_updates=captured.argument_updates,
        optimizer_inputs=optimizer_inputs,
    )
    rules = find_rules(invocation.module, entry.weights, entry.updated_buffers)
    metadata = rules.add_to(interface.to_json())
    attributes = [training.to_attribute()] if training else []
    return ImportedModel(
        with_program_id(module_text([function], plan.mesh, symbols.ranges, metadata, attributes)),
        {weight.name: weight.tensor for weight in entry.weights},
        captured.result.classes,
    )


def _place_inputs(invocation: Invocation, plan: Plan) -> list[Placement | None]:
    """An argument's placement is that of every tensor in it."""
    if len(plan.arguments) > len(invocation.named):
        raise Error(
            f"in_placements has {len(plan.arguments)} entries for {len(invocation.named)} "
            "argument(s): it takes one for each, which is a list if the mesh has several axes"
        )
    given = dict(zip(invocation.named, plan.arguments, strict=False))
    placements = []
    for name, value in invocation.named.items():
        tensors = [
            (path, x) for path, x in paths_and_values({name: value}) if isinstance(x, Tensor)
        ]
        if not tensors and given.get(name) is not None:
            raise Error(f"argument '{name}' has a placement, but is not a tensor")
        for path, tensor in tensors:
            what = f"argument '{path}'"
            placements.append(fit_placement(given.get(name), plan.mesh, tensor.ndim, what))
    return placements


class _EntryPoint:
    """A function in the making. Its arguments are added first: inputs, then weights."""

    def __init__(self, captured: Capture, symbols: Symbols, sources: Sequence[Source]) -> None:
        self._sources = {(source.role, source.name): source for source in sources}
        self._program, self._symbols = captured.program, symbols
        self._assigned_buffers = captured.assigned_buffers
        self._update_count = count_tensors(captured.argument_updates)
        self._source = current_line()
        self._builder = Builder(Location("model", self._source), symbols.ranges)
        self._arguments: list[tuple[Port, Location]] = []
        self._inputs: list[Port] = []
        self._weights_by_name: dict[str, tuple[Weight, Value | Complex]] = {}
        self.weights: list[Weight] = []
        self.mutated_inputs: list[int] = []
        self.updated_buffers: set[str] = set()

    def add_input(
        self, path: str, shape: Shape, dtype: torch.dtype, placement: Placement | None
    ) -> None:
        port = Port(self._argument(f"argument '{path}'", shape, dtype), placement)
        self._add_port(port, "argument", path)
        self._inputs.append(port)

    def add_weight(self, weight: Weight) -> Value | Complex:
        """A complex buffer is stored as `torch.view_as_real` gives it."""
        is_complex = weight.tensor.is_complex() and weight.role == "buffer"
        if is_complex:
            pairs = torch.view_as_real(weight.tensor.resolve_conj())
            weight = replace(weight, tensor=pairs, complex_tensor=weight.tensor)
        value = self._argument(str(weight), weight.tensor.shape, weight.tensor.dtype)
        names = {f"nn.{weight.role}": weight.name}
        port = Port(value, weight.placement, names, aliases=weight.names[1:])
        self._add_port(port, weight.role, weight.name)
        held = Complex.from_pairs(value) if is_complex else value
        self._weights_by_name.update(dict.fromkeys(weight.names, (weight, held)))
        self.weights.append(weight)
        return held

    def build(self, name: str, plan: Plan) -> Function:
        location = self._builder.location
        specs = self._program.graph_signature.input_specs
        input_names = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
        values: dict[str, Value | Complex]
        values = {name: port.value for name, port in zip(input_names, self._inputs, strict=True)}
        # A token orders ops with side effects, which are refused by their names.
        held = [spec for spec in specs if spec.kind not in (InputKind.USER_INPUT, InputKind.TOKEN)]
        values |= {spec.arg.name: self._held(spec) for spec in held}
        if plan.training and plan.training.compute_dtype:
            for node in self._program.graph.find_nodes(op="placeholder"):
                if isinstance(value := values.get(node.name), Value):
                    values[node.name] = arith.cast(value, node.meta["val"].dtype)
        outputs = convert_graph(self._program.graph, values, self._builder, self._symbols)
        results = self._results(outputs, input_names, plan)
        if (key := self._builder.random_key) is not None:
            self._add_port(Port(key, names={"nn.state": RANDOM_KEY}), "state", RANDOM_KEY)
            next_call = arith.add(key, nn.iota(self._builder, 2))
            results.append(Port(next_call, names={"nn.updates": RANDOM_KEY}))
        return Function(name, self._arguments, self._builder.lines, results, location)

    def _add_port(self, port: Port, role: str, name: str) -> None:
        if source := self._sources.get((role, name)):
            port = replace(
                port, requires_grad=True, grad_placement=source.grad_placement, group=source.group
            )
        self._arguments.append((port, Location(name, self._source)))

    def _argument(self, what: str, shape: Shape, dtype: torch.dtype) -> Value:
        try:
            return self._builder.argument(TensorType(shape, dtype))
        except Unsupported as reason:
            raise Error(f"{self._source}: {what}: {reason}") from None

    def _held(self, spec: InputSpec) -> Value | Complex:
        """The value of a placeholder for something that the model holds."""
        name = str(spec.target).removeprefix(WEIGHT_PREFIX)
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            return self._weights_by_name[name][1]
        tensor = self._program.constants.get(str(spec.target))
        if not isinstance(tensor, Tensor):
            raise Error(f"the model uses '{spec.arg.name}', which is not a tensor")
        if tensor.numel() <= _MAX_INLINE_ELEMENTS and not tensor.is_meta:
            with contextlib.suppress(Unsupported):  # As a buffer, it is refused by its name.
                return arith.constant(self._builder, tensor)
        while name in self._weights_by_name:
            name += "_"
        return self.add_weight(Weight("buffer", tensor, [name]))

    def _results(self, outputs: list[Value], input_names: list[str], plan: Plan) -> list[Port]:
        """The model's results, then the new values of inputs, then those of buffers."""
        returned, new_inputs, new_buffers = [], [], {}
        for spec, value in zip(self._program.graph_signature.output_specs, outputs, strict=True):
            target = str(spec.target).removeprefix(WEIGHT_PREFIX)
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(value)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                index = input_names.index(target)
                self.mutated_inputs.append(index)
                old = self._inputs[index]
                new = arith.cast(value, old.value.dtype)
                new_inputs.append(Port(new, old.placement, is_carried=True))
            else:
                new_buffers[self._weights_by_name[target][0].name] = value
        for name in reversed(self._assigned_buffers):
            new_buffers[name] = returned.pop()
        self.updated_buffers = set(new_buffers)
        updates = [Port(value, names={"nn.updates": name}) for name, value in new_buffers.items()]

        if len(plan.results) > (count := len(returned) - self._update_count):
            raise Error(
                f"out_placements has {len(plan.results)} entries for {count} result(s): "
                "it takes one for each, which is a list if the mesh has several axes"
            )
        placed = [
            Port(value, fit_placement(given, plan.mesh, value.rank, f"result {index}"))
            for index, (value, given) in enumerate(itertools.zip_longest(returned, plan.results))
        ]
        return [*placed, *new_inputs, *updates]
