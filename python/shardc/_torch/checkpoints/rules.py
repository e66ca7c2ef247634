"""The member "shardc.checkpoint" of a program's metadata, which the runtime reads."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from torch import nn

from shardc._torch.checkpoints.parts import find_pretrained_parts
from shardc._torch.plans.weights import Weight

_ID_PLACEHOLDER = "shardc-program-id"


@dataclass(frozen=True)
class Setting:
    """One of config.json or generation_config.json. The first path that the file has counts."""

    paths: list[str]
    # The compiled value, and then those that mean the same.
    values: list[object]
    may_be_absent: bool


@dataclass(frozen=True)
class Assembly:
    """A weight has the elements of these tensors, one after another, from `start` on."""

    # Repeated for each number below `count`, which takes the place of a "*".
    sources: list[str]
    # That of each source.
    shape: list[int]
    count: int = 1
    start: int = 0


@dataclass
class CheckpointRules:
    # The weights that a checkpoint may leave out, each with its first value in hex, or "".
    optional: dict[str, str] = field(default_factory=dict)
    # POSIX regular expressions for the tensors that the model is known not to use.
    ignored: list[str] = field(default_factory=list)
    # By the name of a weight, for a checkpoint that has no tensor of that name.
    assembled: dict[str, Assembly] = field(default_factory=dict)
    # The buffers that follow from the model's code, and that no call updates.
    constants: list[str] = field(default_factory=list)
    # The weights that a wrapper or an adapter adds to a model of transformers.
    added: list[str] = field(default_factory=list)
    config: list[Setting] = field(default_factory=list)
    generation_config: list[Setting] = field(default_factory=list)

    def add_to(self, metadata: str) -> str:
        """The module that has this metadata must then go through `with_program_id`."""
        rules = {"id": _ID_PLACEHOLDER, **dataclasses.asdict(self)}
        return json.dumps({"shardc.checkpoint": rules, **json.loads(metadata)})


def with_program_id(text: str) -> str:
    """Names a module by what it computes, on whichever source lines."""
    digest = hashlib.sha256(re.sub(r" loc\(.*", "", text).encode(errors="surrogatepass"))
    return text.replace(_ID_PLACEHOLDER, digest.hexdigest()[:32], 1)


def add_checkpoint_names(module: nn.Module | None, weights: Sequence[Weight]) -> None:
    """Appends to each weight's names those that transformers would load it from."""
    if len(parts := find_pretrained_parts(module)) == 1:
        from shardc._torch.checkpoints import pretrained

        pretrained.add_checkpoint_names(parts[0].model, weights, parts[0].prefix)


def find_rules(
    module: nn.Module | None, weights: Sequence[Weight], updated: Collection[str] = ()
) -> CheckpointRules:
    """`weights` are the program's, and `updated` names the buffers that a call writes to."""
    persistent = {
        id(buffer)
        for owner in (() if module is None else module.modules())
        for name, buffer in owner._buffers.items()
        if buffer is not None and name not in owner._non_persistent_buffers_set
    }
    buffers = [x for x in weights if x.role == "buffer"]
    unsaved = [x for x in buffers if persistent.isdisjoint(map(id, (x.tensor, x.complex_tensor)))]
    # If all were optional, any file would pass for a checkpoint.
    rules = CheckpointRules({x.name: "" for x in unsaved} if len(unsaved) < len(weights) else {})
    rules.constants = [x.name for x in unsaved if x.name not in updated]
    if len(parts := find_pretrained_parts(module)) == 1:
        from shardc._torch.checkpoints import pretrained

        pretrained.add_rules(rules, parts[0], weights, unsaved)
    return rules
