"""Runs `torch.export` on a model that takes and returns any Python structure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from shardc._arguments import ArgumentList, paths_and_values, replace_tensors
from shardc._errors import Error
from shardc._importer.assignments import Assignments
from shardc._importer.ops import CONVERTERS
from shardc._importer.source_lines import recording_lines
from shardc._results import FlatResult

# What export puts before the names of the model's weights.
WEIGHT_PREFIX = "model."


class Invocation:
    """A model with its example arguments."""

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model, self.args, self.kwargs = model, args, kwargs
        self.arguments = ArgumentList.of(model, args, kwargs)
        self.named = self.arguments.by_name(args, kwargs)
        self.inputs = [x for _, x in paths_and_values(self.named) if isinstance(x, Tensor)]

    @property
    def module(self) -> nn.Module | None:
        """The owner of the weights: the model, or the module that it is a method of."""
        owner = getattr(self.model, "__self__", self.model)
        return owner if isinstance(owner, nn.Module) else None


@dataclass(frozen=True)
class Capture:
    """A functional ATen graph on the flat inputs.

    It returns the flat results, and then the new values of `assigned_buffers`.
    """

    program: ExportedProgram
    result: FlatResult
    assigned_buffers: list[str]


def capture(
    invocation: Invocation,
    shapes: Sequence[Sequence[int]],
    dynamic_dims: Sequence[Mapping[int, Any]] = (),
) -> Capture:
    """Traces the model on inputs of `shapes`."""
    # New tensors, because export would take notice of the examples' strides and aliasing.
    inputs = tuple(
        torch.empty(shape, dtype=example.dtype, device="cpu" if example.is_meta else example.device)
        for shape, example in zip(shapes, invocation.inputs, strict=True)
    )
    traces: list[tuple[FlatResult, Assignments]] = []

    def run(*tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)
        args = [replace_tensors(value, remaining) for value in invocation.args]
        kwargs = {name: replace_tensors(x, remaining) for name, x in invocation.kwargs.items()}
        assignments = Assignments(invocation.module)
        with recording_lines():
            result = FlatResult(invocation.model(*args, **kwargs))
        assignments.collect()
        traces.append((result, assignments))
        return [*result.tensors, *assignments.new_buffers.values()]

    decompositions = torch.export.default_decompositions()
    for op in CONVERTERS.keys() & decompositions.keys():
        del decompositions[op]
    try:
        program = torch.export.export(
            _FlatModel(invocation.module, run),
            inputs,
            dynamic_shapes=(tuple(dynamic_dims),) if any(dynamic_dims) else None,
            strict=False,
        )
        result, assignments = traces[-1]
        assignments.check_stateless(program.constants.values())
        program = program.run_decompositions(decompositions)
        return Capture(program, result, list(assignments.new_buffers))
    except Error:
        raise
    except Exception as error:
        message = f"torch.export cannot capture the model: {type(error).__name__}: {error}"
        for index, path in enumerate(invocation.arguments.tensors):
            message = message.replace(f"L['inputs'][{index}]", path)
        raise Error(message) from error


class _FlatModel(nn.Module):
    def __init__(self, model: nn.Module | None, run: Callable[..., list[Tensor]]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return self.run(*inputs)
