"""Weights that transformers assembles from several tensors of a checkpoint."""

import re
from collections.abc import Sequence
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter

from shardc._torch.checkpoints.rules import Assembly
from shardc._torch.plans.weights import Weight

_STACKS = [(MergeModulelist, 0)]
_STACKS_AND_JOINS_ROWS = [*_STACKS, (Concatenate, 1)]


def find_stacked_experts(model: Any, weights: Sequence[Weight]) -> dict[str, Assembly]:
    """A checkpoint of Mixtral has a matrix for each expert, where the model has one stack."""
    assemblies = {}
    for converter in filter(_stacks_matrices, get_model_conversion_mapping(model)):
        [target], sources = converter.target_patterns, converter.source_patterns
        for weight in weights:
            for name in weight.names:
                if name.endswith(target) and weight.tensor.ndim == 3:
                    count, rows, columns = weight.tensor.shape
                    names = [name.removesuffix(target) + source for source in sources]
                    assemblies[name] = Assembly(names, [rows // len(names), columns], count)
    return assemblies


def _stacks_matrices(converter: Any) -> bool:
    if not isinstance(converter, WeightConverter) or len(converter.target_patterns) != 1:
        return False
    steps = [(type(step), getattr(step, "dim", None)) for step in converter.operations]
    sources = converter.source_patterns
    is_plain = all(re.fullmatch(r"[\w.]*\*[\w.]*", source) for source in sources)
    return is_plain and steps == (_STACKS if len(sources) == 1 else _STACKS_AND_JOINS_ROWS)
