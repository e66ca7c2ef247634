"""What `compile_training` adds to a model's module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from shardc._core.errors import Error
from shardc._core.placement import (
    Mesh,
    OpenPlacement,
    Partial,
    PlacementLike,
    Replicate,
    fit_open_placement,
)
from shardc._mlir.syntax import comma_separated, number_literal, quote
from shardc._torch.autograd.gradient_request import Source
from shardc._torch.autograd.optimizers import OptimizerReader
from shardc._torch.plans.weights import Weight, match_weights


@dataclass(frozen=True)
class Training:
    optimizer: OptimizerReader
    max_grad_norm: float | None
    compute_dtype: torch.dtype | None
    placements: Mapping[str, PlacementLike]

    def find_sources(self, weights: Sequence[Weight], mesh: Mesh) -> list[Source]:
        """The trained parameters. The optimizer's state lies as their gradients do."""
        groups = self.optimizer.find_trained(weights)
        sources = {
            weight: Source(weight.name, weight.role, weight.name, weight.tensor, group=group)
            for weight, group in groups.items()
        }
        placed: dict[Weight, tuple[OpenPlacement, str]] = {}
        for pattern, given in self.placements.items():
            matched = [weight for weight in match_weights(pattern, weights) if weight in groups]
            if not matched:
                raise Error(f"optimizer_placements has {pattern!r}, which matches nothing trained")
            for weight in matched:
                what = f"the optimizer's state for {weight}"
                placement = fit_open_placement(given, mesh, weight.tensor.ndim, what)
                if any(isinstance(entry, Partial) for entry in placement):
                    raise Error(f"{what} cannot be Partial")
                if (
                    any(placement)
                    and placed.setdefault(weight, (placement, pattern))[0] != placement
                ):
                    raise Error(
                        f"patterns {placed[weight][1]!r} and {pattern!r} disagree about {what}"
                    )
        for weight, (placement, _) in placed.items():
            own = weight.placement or (Replicate(),) * len(placement)
            entries = zip(placement, own, strict=True)
            sources[weight].grad_placement = tuple(entry or other for entry, other in entries)
        return list(sources.values())

    def to_attribute(self) -> str:
        groups = comma_separated(
            "{" + comma_separated(f"{name} = {str(x).lower()}" for name, x in group.items()) + "}"
            for group in self.optimizer.describe_groups()
        )
        inputs = comma_separated(map(quote, self.optimizer.number_names))
        fields = [self.optimizer.kind, f"groups = [{groups}]", f"inputs = [{inputs}]"]
        if self.max_grad_norm is not None:
            fields.append(f"max_grad_norm = {number_literal(self.max_grad_norm, torch.float64)}")
        return f"nn.optimizer = #nn.optimizer<{comma_separated(fields)}>"
