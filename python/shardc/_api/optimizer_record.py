"""What a checkpoint records of the user's optimizer, beside the state on the ranks."""

import contextlib
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shardc._core import tagged_json
from shardc._core.errors import Error
from shardc._torch.autograd.optimizers import OptimizerReader
from shardc._torch.plans.weights import find_weights

# The last four choose among PyTorch's implementations, and do not bear on a trainer.
_UNSAVED = {"params", "param_names", "foreach", "fused", "capturable", "differentiable"}


def record_optimizer(
    model: nn.Module, optimizer: Optimizer, reader: OptimizerReader
) -> dict[str, Any]:
    reader.read_numbers()  # It refuses an optimizer that no longer fits the program.
    trained = reader.find_trained(find_weights(model))
    groups = []
    for group, rule in zip(optimizer.param_groups, reader.describe_groups(), strict=True):
        options = {}
        for key in (key for key in group if key not in _UNSAVED):
            with contextlib.suppress(Error):  # A group may hold any object of the user's.
                options[key] = tagged_json.encode(group[key], key)
        groups.append({"rule": sorted(key for key in rule if rule[key]), "options": options})
    names = {weight.name: index for weight, index in trained.items()}
    return {"kind": reader.kind, "trained": names, "groups": groups}


def check_optimizer(saved: dict[str, Any], own: dict[str, Any]) -> None:
    """The messages follow "the checkpoint is refused"."""
    if saved["kind"] != own["kind"]:
        raise Error(f"it has the state of {saved['kind']}, but the optimizer is {own['kind']}")
    theirs, ours = saved["trained"], own["trained"]
    for name in theirs | ours:
        if name not in theirs or name not in ours:
            then, now = ("trained", "is not") if name in theirs else ("not trained", "is")
            raise Error(f"'{name}' was {then} when it was saved, and now {now}")
    if len(saved["groups"]) != len(own["groups"]):
        raise Error(
            f"it has {len(saved['groups'])} parameter group(s), "
            f"but the optimizer has {len(own['groups'])}"
        )
    for name, index in theirs.items():
        if ours[name] != index:
            raise Error(f"it has '{name}' in group {index}, and the optimizer in {ours[name]}")
    for index, (old, new) in enumerate(zip(saved["groups"], own["groups"], strict=True)):
        for option in sorted({*old["rule"]} ^ {*new["rule"]}):
            then, now = ("with", "without") if option in old["rule"] else ("without", "with")
            raise Error(f"group {index} was trained {then} {option}, and is now {now} it")


def read_options(saved: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {key: tagged_json.decode(value) for key, value in group["options"].items()}
        for group in saved["groups"]
    ]


def restore_options(optimizer: Optimizer, options: list[dict[str, Any]]) -> None:
    for group, values in zip(optimizer.param_groups, options, strict=False):
        for key, value in values.items():
            is_tensor = torch.is_tensor(value) and torch.is_tensor(group.get(key))
            group[key] = value.to(group[key].device) if is_tensor else value
