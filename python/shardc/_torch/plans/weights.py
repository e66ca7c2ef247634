"""A model's parameters and buffers, and the placements that patterns give them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from torch import Tensor, nn

from shardc._core.errors import Error
from shardc._core.placement import (
    AxisPlacement,
    Mesh,
    Placement,
    PlacementLike,
    close_placement,
    fit_open_placement,
)


@dataclass(eq=False)
class Weight:
    """One tensor, which has several names if it is tied."""

    role: str  # "parameter" or "buffer", or while it is traced "constant"
    tensor: Tensor
    names: list[str] = field(default_factory=list)
    placement: Placement | None = None
    # The model's complex buffer, if `tensor` is its view as pairs of reals.
    complex_tensor: Tensor | None = None

    @property
    def name(self) -> str:
        """The one that `named_parameters()` gives."""
        return self.names[0]

    def __str__(self) -> str:
        return f"{self.role} '{self.name}'"


def find_weights(module: nn.Module | None) -> list[Weight]:
    if module is None:
        return []
    weights: dict[int, Weight] = {}
    for role, named in (("parameter", module.named_parameters), ("buffer", module.named_buffers)):
        for name, tensor in named(remove_duplicate=False):
            weights.setdefault(id(tensor), Weight(role, tensor)).names.append(name)
    # A wrapper, such as that for activation checkpointing, may leave its own name out of these.
    taken = {name for weight in weights.values() for name in weight.names}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if id(tensor) in weights and name not in taken:
            weights[id(tensor)].names.append(name)
    return list(weights.values())


def place_weights(
    weights: Sequence[Weight], patterns: Iterable[tuple[str, PlacementLike]], mesh: Mesh
) -> None:
    """Patterns that leave each other's axes open may place one weight together."""
    # For each weight and axis, what it does and the pattern that says so.
    chosen: dict[Weight, dict[int, tuple[AxisPlacement, str]]] = {}
    for pattern, given in patterns:
        for weight in match_weights(pattern, weights):
            what, axes = f"{weight} ('{pattern}')", chosen.setdefault(weight, {})
            for axis, entry in enumerate(fit_open_placement(given, mesh, weight.tensor.ndim, what)):
                if entry and axes.setdefault(axis, (entry, pattern))[0] != entry:
                    raise Error(
                        f"patterns '{axes[axis][1]}' and '{pattern}' disagree about {weight}"
                        + "".join(f", which is also '{alias}'" for alias in weight.names[1:])
                    )
    for weight, axes in chosen.items():
        entries = (axes[axis][0] if axis in axes else None for axis in range(len(mesh.axes)))
        weight.placement = close_placement(tuple(entries))


def match_weights(pattern: str, weights: Sequence[Weight]) -> list[Weight]:
    """The parameters that match, or failing that the buffers."""
    found = [
        weight
        for weight in weights
        if any(name == pattern or fnmatchcase(name, str(pattern)) for name in weight.names)
    ]
    if not found:
        examples = ", ".join(f"'{weight.name}'" for weight in weights[:3])
        hint = f"their names are like {examples}" if weights else "the model has none"
        raise Error(f"pattern '{pattern}' matches no parameter or buffer: {hint}")
    return [weight for weight in found if weight.role == "parameter"] or found
