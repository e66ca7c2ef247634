"""Which arguments and parameters `grad` names, and where `grad_placements` puts their gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import Tensor

from shardc._core.errors import Error
from shardc._core.placement import Mesh, Placement, PlacementLike, fit_placement
from shardc._torch.plans.weights import Weight, match_weights

# An argument's index, or a parameter's name or a pattern for it.
GradKey: TypeAlias = int | str


@dataclass(eq=False)
class Source:
    """A tensor by which the first result is differentiated."""

    key: GradKey
    role: str  # "argument" or "parameter"
    name: str
    tensor: Tensor
    grad_placement: Placement | None = None
    # The optimizer's group, if it is trained.
    group: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, Tensor):
            raise Error(f"{self} has no gradient, since it is a {type(self.tensor).__name__}")
        if not self.tensor.is_floating_point():
            raise Error(f"{self} has no gradient, since its dtype is {self.tensor.dtype}")
        if self.role == "parameter" and self.tensor.is_inference():
            raise Error(f"{self} has no gradient, since it was made in inference mode")

    def __str__(self) -> str:
        return f"{self.role} '{self.name}'"


def find_sources(
    grad: Sequence[GradKey],
    grad_placements: Mapping[GradKey, PlacementLike],
    arguments: Mapping[str, Any],
    weights: Sequence[Weight],
    mesh: Mesh,
) -> list[Source]:
    """In the order of the program's arguments, which is that of its gradients."""
    wanted = {key for entry in grad for key in _resolve("grad", entry, arguments, weights)}
    candidates: list[tuple[GradKey, str, str, Any]] = [
        *((index, "argument", *named) for index, named in enumerate(arguments.items())),
        *((weight.name, weight.role, weight.name, weight.tensor) for weight in weights),
    ]
    sources = {fields[0]: Source(*fields) for fields in candidates if fields[0] in wanted}

    placed_by: dict[Source, GradKey] = {}
    for entry, given in grad_placements.items():
        keys = _resolve("grad_placements", entry, arguments, weights)
        matched = [sources[key] for key in keys if key in sources]
        if not matched:
            raise Error(f"grad_placements has {entry!r}, which matches nothing that grad names")
        for source in matched:
            placement = fit_placement(given, mesh, source.tensor.ndim, f"the gradient of {source}")
            if placement is None:
                continue
            if source.grad_placement not in (None, placement):
                raise Error(
                    f"patterns {placed_by[source]!r} and {entry!r} disagree "
                    f"about the gradient of {source}"
                )
            source.grad_placement, placed_by[source] = placement, entry
    return list(sources.values())


def _resolve(
    option: str, entry: object, arguments: Mapping[str, Any], weights: Sequence[Weight]
) -> list[GradKey]:
    if isinstance(entry, str):
        matched = match_weights(entry, weights)
        if matched[0].role != "parameter":
            raise Error(f"{option} has '{entry}', which matches {matched[0]} but no parameter")
        return [weight.name for weight in matched]
    if type(entry) is not int:
        raise Error(
            f"{option} takes argument indices and parameter patterns, not a {type(entry).__name__}"
        )
    if not 0 <= entry < len(arguments):
        raise Error(f"{option} has index {entry}, but there are {len(arguments)} argument(s)")
    return [entry]
