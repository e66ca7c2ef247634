"""Runs `torch.export` on a model that takes and returns any Python structure."""

import contextlib
import re
import threading
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from shardc._core.argument_updates import Update
from shardc._core.errors import Error
from shardc._core.results import FlatResult
from shardc._torch import compat
from shardc._torch.autograd.custom_backward import check_no_hooks, recording_autograd
from shardc._torch.autograd.gradient_stops import mark_gradient_stops
from shardc._torch.capture.held_tensors import HeldTensors, refuse_change
from shardc._torch.capture.invocation import Invocation
from shardc._torch.capture.model_run import ModelRun
from shardc._torch.capture.regions import close_regions
from shardc._torch.capture.scalar_indices import drop_range_assertions
from shardc._torch.capture.size_conditions import SizeConditions
from shardc._torch.decompositions import decompose
from shardc._torch.plans.weights import Weight
from shardc._torch.source_lines import line_that_raised

__all__ = ["TRACING_LOCK", "WEIGHT_PREFIX", "Capture", "Invocation", "capture"]

# What the graph's signature has before the names of the model's tensors.
WEIGHT_PREFIX = "model."

# Export patches PyTorch for the whole process, and a model holds fake tensors while it is traced.
# So one thread at a time traces, or reads the weights of a model that it is about to trace.
TRACING_LOCK = threading.RLock()


@dataclass(frozen=True)
class Capture:
    """A functional ATen graph on the flat inputs.

    It returns the flat results, the tensors of `argument_updates`, and then the new values of
    `assigned_buffers`. The program's `constants` have the buffers too.
    """

    program: ExportedProgram
    result: FlatResult
    argument_updates: list[Update]
    assigned_buffers: list[str]
    # The inputs for which the graph is right only if they are contiguous.
    contiguous_inputs: set[int]
    size_conditions: SizeConditions
    kept_ops: Container[Any]


def capture(
    invocation: Invocation,
    shapes: Sequence[Sequence[int]],
    dynamic_dims: Sequence[Mapping[int, Any]],
    kept_ops: Container[Any],
    *,
    checks_repeats: bool = True,
) -> Capture:
    """Traces the model on inputs of `shapes`, and leaves it as it was.

    `kept_ops` are those with a converter, which PyTorch is not to decompose.
    """
    with TRACING_LOCK, contextlib.ExitStack() as stack:
        if invocation.grad_sources:
            check_no_hooks(invocation.module, invocation.grad_sources)
            stack.enter_context(recording_autograd(invocation.module, invocation.grad_sources))
        state = invocation.take_snapshot()
        stack.callback(state.restore)
        run = ModelRun(invocation, state, checks_repeats)
        return _capture(run, shapes, dynamic_dims, kept_ops)


def _capture(
    run: ModelRun,
    shapes: Sequence[Sequence[int]],
    dynamic_dims: Sequence[Mapping[int, Any]],
    kept_ops: Container[Any],
) -> Capture:
    invocation, held = run.invocation, run.held
    sources = invocation.grad_sources
    # New tensors, because export would take notice of the examples' strides and aliasing.
    with compat.FakeTensorMode():
        device = invocation.find_device(held.weights)
        inputs = [
            torch.empty(
                shape, dtype=invocation.dtype_to_trace(x), device=device if x.is_meta else x.device
            )
            for x, shape in zip(invocation.inputs, shapes, strict=True)
        ]
        flat_model = _FlatModel(held.weights, device, run)
    for source in sources:
        if source.role == "argument":
            inputs[invocation.arguments.tensors.index(source.name)].requires_grad_()

    names = {target: weight.name for target, weight in flat_model.weights.items()}
    try:
        program = torch.export.export(
            flat_model,
            tuple(inputs),
            dynamic_shapes=(tuple(dynamic_dims),) if any(dynamic_dims) else None,
            strict=False,
        )
        names |= _name_constants(program, held)
        if sources:
            mark_gradient_stops(program.graph_module, _placeholders_of(program, invocation))
        # From the examples, decomposing would build guards for calls that never come, in time
        # that is quadratic in the inputs.
        program.example_inputs = None
        program = decompose(program, kept_ops)
    except Error as error:
        if "Cache, but a program can only return" in str(error):
            hint = 'A Hugging Face model needs kwargs={"use_cache": False}.'
            raise Error(f"{error}\n{hint}") from None
        raise
    except Exception as error:
        if found := re.match(r"Constant (\S+) is mutated", str(error)):
            raise refuse_change(names.get(found[1], "a constant")) from error
        raise Error(_explain(error, invocation)) from error
    drop_range_assertions(program.graph)
    close_regions(program.graph)
    for spec in program.graph_signature.output_specs:
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            if (weight := flat_model.weights[str(spec.target)]).role != "buffer":
                raise refuse_change(weight.name)
            held.check_unshared(weight)
    _rename(program, flat_model.weights, names)
    assigned = [weight.name for weight in run.assigned]
    return Capture(
        program,
        run.result,
        run.updates,
        assigned,
        run.contiguous_inputs,
        run.size_conditions,
        kept_ops,
    )


def _name_constants(program: ExportedProgram, held: HeldTensors) -> dict[str, str]:
    """The path of each constant that has one."""
    paths = {
        (x.data_ptr(), x.shape, x.stride(), x.dtype): path
        for x, path in held.reachable.values()
        if held.is_constant(x)
    }
    keys = {
        target: (x.data_ptr(), x.shape, x.stride(), x.dtype)
        for target, x in program.constants.items()
        if isinstance(x, Tensor) and held.is_constant(x)
    }
    return {target: paths[key] for target, key in keys.items() if key in paths}


def _rename(
    program: ExportedProgram, weights: Mapping[str, Weight], names: Mapping[str, str]
) -> None:
    """Puts the model's own names and tensors in the place of the stand-ins."""
    signature, constants = program.graph_signature, dict(program.constants)
    taken = {name for weight in weights.values() for name in weight.names}
    targets: dict[str | None, str] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in list(zip(placeholders, signature.input_specs, strict=True)):
        if spec.target is None:
            continue
        weight, name = weights.get(spec.target), names.get(spec.target, spec.target)
        while weight is None and name in taken:
            name += "_"
        taken.add(name)
        targets[spec.target] = target = WEIGHT_PREFIX + name
        if weight is not None and weight.role == "constant":
            spec.kind = InputKind.CONSTANT_TENSOR
            if not node.users:
                program.graph.erase_node(node)
                signature.input_specs.remove(spec)
        if spec.kind != InputKind.PARAMETER:
            program.constants[target] = weight.tensor if weight else constants[spec.target]
        spec.target = target
    for output in signature.output_specs:
        if output.kind == OutputKind.BUFFER_MUTATION:
            output.target = targets[output.target]


def _explain(error: Exception, invocation: Invocation) -> str:
    reason = f"{type(error).__name__}: {error}"
    if isinstance(error, GuardOnDataDependentSymNode):
        reason = "a branch or a size depends on a tensor's values"
    for index, path in enumerate(invocation.arguments.tensors):
        reason = reason.replace(f"L['inputs'][{index}]", path)
    return f"{line_that_raised(error)}: torch.export cannot capture the model: {reason}"


def _placeholders_of(program: ExportedProgram, invocation: Invocation) -> list[fx.Node]:
    """Those of the tensors to differentiate by, while only such parameters require a gradient."""
    signature, parameters = program.graph_signature, program.state_dict
    paths = {source.name for source in invocation.grad_sources if source.role == "argument"}
    inputs = zip(signature.user_inputs, invocation.arguments.tensors, strict=True)
    names = {name for name, path in inputs if path in paths}
    names |= {
        x for x, key in signature.inputs_to_parameters.items() if parameters[key].requires_grad
    }
    return [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]


class _FlatModel(nn.Module):
    """All that export sees: a stand-in for each weight, and a function of tensors."""

    def __init__(self, weights: Sequence[Weight], device: torch.device, run: ModelRun) -> None:
        super().__init__()
        self.weights = {f"weight{index}": weight for index, weight in enumerate(weights)}
        self.run = run
        for name, weight in self.weights.items():
            x = weight.tensor
            dtype = run.invocation.dtype_to_trace(x) if weight.role == "parameter" else x.dtype
            stand_in = torch.empty_strided(
                x.shape, x.stride(), dtype=dtype, device=device if x.is_meta else x.device
            )
            if weight.role == "parameter":
                self.register_parameter(name, nn.Parameter(stand_in, x.requires_grad))
            else:
                self.register_buffer(name, stand_in)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return self.run({weight: getattr(self, x) for x, weight in self.weights.items()}, inputs)
