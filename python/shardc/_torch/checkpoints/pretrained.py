"""How transformers loads a checkpoint into a model."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming

from shardc._torch.checkpoints.assembly import find_stacked_experts
from shardc._torch.checkpoints.parts import PretrainedPart, find_adapter_tensors, is_trained_copy
from shardc._torch.checkpoints.rules import CheckpointRules
from shardc._torch.checkpoints.settings import find_settings
from shardc._torch.plans.weights import Weight

# Enough for rotary frequencies and position ids. A larger table would bloat the program.
_MAX_DEFAULT_BYTES = 64 << 10


def add_checkpoint_names(model: Any, weights: Sequence[Weight], path: str = "") -> None:
    """`path` begins the names of the model's weights, if it lies in a module of the user's."""
    transforms = get_model_conversion_mapping(model)
    renamings = [x for x in transforms if isinstance(x, WeightRenaming)]
    reversals = [x.reverse_transform() for x in reversed(renamings)]
    prefix = f"{model.base_model_prefix}." if model.base_model_prefix else ""

    def with_and_without_prefix(name: str) -> list[str]:
        """A model with a head and its base model load each other's checkpoints."""
        return [name, prefix + name if model.base_model is model else name.removeprefix(prefix)]

    def renamed(name: str) -> str:
        for renaming in renamings:
            name = renaming.rename_source_key(name)[0]
        return name

    def find_sources(name: str) -> Iterator[str]:
        candidates = targets = with_and_without_prefix(name)
        for reversal in reversals:
            older = (reversal.rename_source_key(x)[0] for x in candidates)
            candidates = list(dict.fromkeys([*candidates, *older]))
        # A pattern's reverse can match more than the pattern gives.
        return (x for x in candidates if x in targets or renamed(x) in targets)

    part, adapters = PretrainedPart(model, path), find_adapter_tensors(model)
    own_names = {name for weight in weights for name in weight.names}
    taken = set(own_names)
    for weight in (x for x in weights if id(x.tensor) not in adapters):
        names = filter(None, map(part.find_own_name, weight.names))
        # A copy starts from the same tensor as its original.
        blocked = own_names | {*weight.names} if is_trained_copy(weight.name) else taken
        for source in [x for name in names for x in find_sources(name)]:
            if source not in blocked:
                blocked.add(source)
                weight.names.append(source)


def add_rules(
    rules: CheckpointRules,
    part: PretrainedPart,
    weights: Sequence[Weight],
    unsaved: Sequence[Weight],
) -> None:
    """`unsaved` are the buffers that the module computes, and that its state dict leaves out."""
    model = part.model
    rules.config = find_settings(model.config, is_generative=model.can_generate())
    rules.assembled = find_stacked_experts(model, weights)
    if part.prefix:  # The folder of the user's module may have a config.json of its own.
        rules.config = [dataclasses.replace(x, may_be_absent=True) for x in rules.config]
    patterns = sorted(model._keys_to_ignore_on_load_unexpected or ())
    rules.ignored = [pattern.replace(r"\d", "[0-9]").replace("(?:", "(") for pattern in patterns]

    adapters = find_adapter_tensors(model)
    inside = {x for x in weights if any(name.startswith(part.prefix) for name in x.names)}
    rules.added = [x.name for x in weights if x not in inside or id(x.tensor) in adapters]
    unsaved = [x for x in unsaved if x in inside]
    # transformers computes these anew, even if a checkpoint has them.
    rules.ignored += match_exactly(unsaved)
    # Such as a table of sines, which is a parameter that `save_pretrained` drops.
    dropped = set(model._keys_to_ignore_on_save or ())
    rules.optional |= {x.name: "" for x in weights if dropped.intersection(x.names)}

    for weight in unsaved:
        if weight.tensor.nbytes > _MAX_DEFAULT_BYTES:
            continue
        name = weight.name.removeprefix(part.prefix)
        value = initialize_buffer(model, name) if weight.tensor.is_meta else weight.tensor
        if value is not None:
            dense = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
            dense.copy_(value.detach().flatten())
            rules.optional[weight.name] = dense.view(torch.uint8).numpy().tobytes().hex()


def match_exactly(weights: Iterable[Weight]) -> list[str]:
    """Patterns for `CheckpointRules.ignored`."""
    return [f"^({'|'.join(map(re.escape, weight.names))})$" for weight in weights]


def initialize_buffer(model: PreTrainedModel, name: str) -> Tensor | None:
    """What `from_pretrained` makes of a buffer on the meta device. None if it leaves it unset."""
    *path, key = name.split(".")
    with suppress(Exception):
        modules = [model.get_submodule(".".join(path[:n])) for n in range(len(path) + 1)]
        owner = modules[-1]
        initializer: Any = [x for x in modules if isinstance(x, PreTrainedModel)][-1]
        if not all(x.is_meta for x in owner.parameters()):  # They would be initialized too.
            return None
        results = []
        for filler in (0, 1):
            twin = copy.copy(owner)
            twin._buffers = {
                key: x if x is None else torch.full_like(x, filler, device="cpu")
                for key, x in owner._buffers.items()
            }
            with torch.no_grad(), torch.device("cpu"):
                initializer._init_weights(twin)
            results.append(twin.get_buffer(key).to(owner.get_buffer(key).dtype))
        return results[0] if torch.equal(*results) else None
    return None
