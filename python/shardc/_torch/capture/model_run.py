"""Runs a model while export traces it, and refuses what a program could not do in each call."""

import contextlib
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shardc._core.argument_updates import Update
from shardc._core.arguments import replace_tensors
from shardc._core.errors import Error
from shardc._core.results import FlatResult
from shardc._torch import compat
from shardc._torch.autograd.activation_checkpoints import recording_checkpoints
from shardc._torch.autograd.custom_backward import UnrecordedAutogradCheck, check_autograd_graph
from shardc._torch.autograd.gradient_stops import GradientStopRecorder
from shardc._torch.capture.argument_changes import ArgumentChanges
from shardc._torch.capture.autocast import insert_autocast_casts
from shardc._torch.capture.custom_gradients import tracing_custom_gradients
from shardc._torch.capture.held_tensors import HeldTensors, check_constants, refuse_change
from shardc._torch.capture.invocation import Invocation
from shardc._torch.capture.loops import tracing_loops
from shardc._torch.capture.mixed_precision import MixedProducts
from shardc._torch.capture.python_state import Change, Snapshot
from shardc._torch.capture.repeats import Outcome, RepeatCheck
from shardc._torch.capture.seeds import watching_seeds
from shardc._torch.capture.size_conditions import SizeConditions
from shardc._torch.capture.substitutions import substituting_calls
from shardc._torch.capture.writes import (
    ContiguousRecorder,
    Layout,
    data_writes,
    find_stride_dependences,
    redirect_writes_through_expand,
)
from shardc._torch.nodes import is_random, op_name, storage_of, storages_of
from shardc._torch.plans.weights import Weight
from shardc._torch.source_lines import recording_lines


@dataclass(frozen=True)
class _Call:
    # Its tensors end with those of the `updates`.
    result: FlatResult
    updates: list[Update]
    assigned: dict[Weight, Tensor]

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.result.tensors, *self.assigned.values()]


class ModelRun:
    """The function that export traces. Afterwards it has what the graph does not tell."""

    result: FlatResult
    updates: list[Update]
    assigned: list[Weight]
    contiguous_inputs: set[int]

    def __init__(self, invocation: Invocation, state: Snapshot, checks_repeats: bool) -> None:
        self.invocation, self._state, self._checks_repeats = invocation, state, checks_repeats
        self.held = HeldTensors(invocation.module, state)
        self.size_conditions = SizeConditions()

    def __call__(self, fakes: Mapping[Weight, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the tensors of the result, of the `updates` and of the `assigned` buffers."""
        tracer = compat.Tracer()
        nodes = {id(x): tracer.node_of(x) for x in (*inputs, *fakes.values())}
        self.size_conditions.watch(inputs)
        for weight, fake in fakes.items():
            vars(fake).update(vars(weight.tensor) | vars(fake))
        attributes = [(x, dict(vars(x))) for x in fakes.values()]
        with watching_seeds() as seeding_lines:
            with ContiguousRecorder(tracer) as contiguous:
                first = self._call(fakes, inputs, self.size_conditions)
            self.result, self.updates = first.result, first.updates
            self.assigned = list(first.assigned)
            memory = {x for _, target in data_writes(tracer.graph) for x in storages_of(target)}
            written = [x for x, fake in fakes.items() if storage_of(fake) in memory]
            self._check_constants(tracer, memory)
            _check_assignments(fakes, first.assigned, written)
            if self.invocation.grad_sources:
                check_autograd_graph(_loss_of(first.result))

            changes = self._state.changes()
            if any(isinstance(x.variable.holder.owner, np.ndarray) for x in changes):
                self._copy_constants(tracer)
            # Outputs get nodes of their own, which no later edit of the graph takes away.
            outputs = [compat.traced_alias(tracer, x) for x in first.outputs]
            # The snapshot has the real weights, and misses an attribute that is set on a fake.
            is_volatile = self._state.is_volatile or any(
                old.get(name) is not new
                for fake, old in attributes
                for name, new in vars(fake).items()
                if not name.startswith("_")
            )
            if self._checks_repeats and (changes or is_volatile):
                self._check_repeats(tracer, first, fakes, written, inputs, nodes, changes)
        if seeding_lines and any(map(is_random, tracer.graph.nodes)):
            raise Error(
                f"{seeding_lines[0]}: the model sets the state of PyTorch's generator, which a "
                "program's random ops do not follow: set program.seed before the call instead"
            )

        dependent = find_stride_dependences(tracer.graph, contiguous.calls)
        self.contiguous_inputs = {i for i, x in enumerate(inputs) if nodes[id(x)] in dependent}
        redirect_writes_through_expand(tracer.graph)
        insert_autocast_casts(tracer.graph)
        return outputs

    def _call(
        self, fakes: Mapping[Weight, Tensor], inputs: Sequence[Tensor], conditions: SizeConditions
    ) -> _Call:
        invocation, remaining = self.invocation, iter(inputs)
        args = [replace_tensors(value, remaining) for value in invocation.args]
        kwargs = {name: replace_tensors(x, remaining) for name, x in invocation.kwargs.items()}
        arguments = ArgumentChanges(invocation.arguments.by_name(args, kwargs))
        tensors = [
            *zip((f"argument '{x}'" for x in invocation.arguments.tensors), inputs, strict=True),
            *((str(weight), fake) for weight, fake in fakes.items() if weight.role != "parameter"),
        ]
        layouts = [Layout(x) for _, x in tensors]
        with contextlib.ExitStack() as modes:
            modes.enter_context(recording_lines())
            modes.enter_context(GradientStopRecorder())
            if invocation.grad_sources:
                modes.enter_context(UnrecordedAutogradCheck())
                modes.enter_context(recording_checkpoints())
            modes.enter_context(substituting_calls())
            if invocation.compute_dtype is torch.bfloat16:
                modes.enter_context(MixedProducts(invocation.compute_dtype))
            modes.enter_context(tracing_loops(has_grad=bool(invocation.grad_sources)))
            substitution = modes.enter_context(
                self.held.replaced_by(fakes, invocation.compute_dtype)
            )
            if invocation.grad_sources:
                modes.enter_context(tracing_custom_gradients())
            with conditions.in_model():
                result = FlatResult(invocation.model(*args, **kwargs))
            updates, new_values = arguments.collect()
            result.tensors[:] = map(substitution.replace, [*result.tensors, *new_values.tensors])
            result.classes |= new_values.classes

        for (what, x), layout in zip(tensors, layouts, strict=True):
            if not layout.matches(Layout(x)):
                raise Error(f"the model changes the shape, strides or storage of {what} in place")
        return _Call(result, updates, substitution.assigned)

    def _check_repeats(
        self,
        tracer: compat.Tracer,
        first: _Call,
        fakes: Mapping[Weight, Tensor],
        written: Sequence[Weight],
        inputs: Sequence[Tensor],
        nodes: Mapping[int, torch.fx.Node | None],
        changes: Sequence[Change],
    ) -> None:
        written = list(dict.fromkeys([*written, *first.assigned]))

        def outcome_of(call: _Call, varying: Sequence[Tensor]) -> Outcome:
            structure = call.result.structure, call.updates, list(call.assigned)
            return Outcome(varying, call.outputs, structure)

        def call_again(varying: Sequence[Tensor]) -> Outcome:
            buffers = dict(zip(written, varying[len(inputs) :], strict=True))
            call = self._call({**fakes, **buffers}, varying[: len(inputs)], SizeConditions())
            return outcome_of(call, varying)

        varying = [*inputs, *(fakes[weight] for weight in written)]
        RepeatCheck(
            tracer,
            call_again,
            self.invocation.take_snapshot,
            outcome_of(first, varying),
            [nodes[id(x)] for x in varying],
            has_grad=bool(self.invocation.grad_sources),
        ).check(self._state, changes)

    def _check_constants(self, tracer: compat.Tracer, written_memory: Collection[object]) -> None:
        sources = [source.tensor for source in self.invocation.grad_sources]
        with compat.untraced():
            constants = _constants_of(tracer)
            check_constants(constants.values(), self.held, sources)
            self.held.check_no_array_aliases(constants.values())
            # Export takes the result of `torch.from_numpy` for a copy.
            for node in tracer.graph.find_nodes(op="get_attr"):
                copies = (x for x in node.users if op_name(x) == "lift_fresh_copy")
                is_written = any(x in written_memory for y in copies for x in storages_of(y))
                if is_written and (path := self.held.find_array(constants[node.target])):
                    raise refuse_change(path)

    def _copy_constants(self, tracer: compat.Tracer) -> None:
        """One from `torch.from_numpy` would change when its array is put back."""
        with compat.untraced():
            for name, tensor in _constants_of(tracer).items():
                if id(tensor) not in self.held.reachable:
                    setattr(tracer.root, name, tensor.clone())


def _check_assignments(
    fakes: Mapping[Weight, Tensor], assigned: Mapping[Weight, Tensor], written: Sequence[Weight]
) -> None:
    """After `self.a = self.b`, a later call's write to either would change both."""
    if not assigned:
        return
    storages = {weight: storage_of(x) for weight, x in {**fakes, **assigned}.items()}
    for weight in written:
        for other, storage in storages.items():
            if other is not weight and storage == storages[weight]:
                raise Error(
                    f"the model writes to {weight}, so it cannot make that share memory with "
                    f"{other}: assign a clone"
                )


def _constants_of(tracer: compat.Tracer) -> dict[str, Tensor]:
    names = (str(node.target) for node in tracer.graph.find_nodes(op="get_attr"))
    found = {name: operator.attrgetter(name)(tracer.root) for name in names}
    return {name: x for name, x in found.items() if isinstance(x, Tensor)}


def _loss_of(result: FlatResult) -> Tensor:
    first = next(iter(result.tensors), None)
    if first is None or first.ndim or not first.is_floating_point():
        found = "there is none" if first is None else f"it is {first.dtype} of {list(first.shape)}"
        raise Error(f"with grad, the first result must be a floating-point scalar, but {found}")
    return first
