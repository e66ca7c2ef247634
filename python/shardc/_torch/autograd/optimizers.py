"""Reads a PyTorch optimizer: its kind, its groups, their numbers and its state."""

import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.plans.weights import Weight

# AdamW is a subclass of Adam, and so comes first.
_KINDS: dict[type[Optimizer], str] = {AdamW: "adamw", Adam: "adam", SGD: "sgd"}
_SGD_NUMBERS = ("lr", "momentum", "dampening", "weight_decay")
_ADAM_NUMBERS = ("lr", "beta1", "beta2", "eps", "weight_decay")
_STATE_PREFIX = "optimizer."


@dataclass(frozen=True)
class _Group:
    """What a program is compiled for, of one of `param_groups`."""

    # The `id` of each parameter that requires a gradient.
    trained: list[int]
    flags: dict[str, bool]


class OptimizerReader:
    """The numbers that a scheduler may change are read for each step. All else is fixed."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.kind = _find_kind(optimizer)
        self._optimizer, self._state = optimizer, optimizer.state
        self._groups = self._read_groups()
        self.number_names = _SGD_NUMBERS if self.kind == "sgd" else _ADAM_NUMBERS
        self._has_momentum = [bool(x.get("momentum")) for x in optimizer.param_groups]
        self.read_numbers()

    def describe_groups(self) -> list[dict[str, bool | float]]:
        """Their options in `#nn.optimizer`, where any momentum but 0 asks for a buffer."""
        return [
            {**group.flags, **({"momentum": 1.0} if self.kind == "sgd" and has_momentum else {})}
            for group, has_momentum in zip(self._groups, self._has_momentum, strict=True)
        ]

    def find_trained(self, weights: Sequence[Weight]) -> dict[Weight, int]:
        """The group of each weight that is trained, in the order of `weights`."""
        parameters = {id(x.tensor): x for x in weights if x.role == "parameter"}
        groups: dict[Weight, int] = {}
        for index, group in enumerate(self._groups):
            for key in group.trained:
                if key not in parameters:
                    raise Error(
                        f"group {index} of the optimizer has a tensor that is not a parameter of "
                        "the model: make the optimizer from model.parameters(), after the model "
                        "has been moved or copied"
                    )
                if parameters[key] in groups:
                    raise Error(f"the optimizer has {parameters[key]} twice")
                groups[parameters[key]] = index
        if not groups:
            raise Error(
                "there is nothing to train: no parameter of the optimizer has requires_grad"
            )
        return {weight: groups[weight] for weight in weights if weight in groups}

    def read_numbers(self) -> dict[str, list[float]]:
        """Each number's value in each group, as they are now."""
        self._check_is_unchanged()
        numbers: dict[str, list[float]] = {name: [] for name in self.number_names}
        for index, group in enumerate(self._optimizer.param_groups):
            given = group | dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
            for name, values in numbers.items():
                values.append(_read_number(given.get(name), name, index))
            if self.kind == "sgd" and numbers["momentum"][-1] and not self._has_momentum[index]:
                raise Error(
                    f"group {index} of the optimizer had no momentum when it was compiled, and so "
                    "has no buffer for it: set the momentum, or make the scheduler, before that"
                )
        return numbers

    def read_state(self, weights: Sequence[Weight], names: Collection[str]) -> dict[str, Tensor]:
        """What the optimizer's own steps have left, of the state that `names` lists."""
        state: dict[str, Tensor] = {}
        # For each group, its count of steps and a parameter that has it.
        counts: dict[int, tuple[int, Weight]] = {}
        leading = "momentum_buffer" if self.kind == "sgd" else "exp_avg"
        for weight, group in self.find_trained(weights).items():
            if f"{_STATE_PREFIX}{leading}.{weight.name}" not in names:
                continue
            own = self._optimizer.state.get(weight.tensor, {})
            dtype = torch.promote_types(weight.tensor.dtype, torch.float32)
            for key, value in own.items():
                if (name := f"{_STATE_PREFIX}{key}.{weight.name}") in names and value is not None:
                    state[name] = value.to_dense().to(dtype)
            count = int(own.get("step", own.get(leading) is not None))
            if (first := counts.setdefault(group, (count, weight)))[0] != count:
                raise Error(
                    f"the optimizer has taken different numbers of steps for {first[1]} and "
                    f"{weight}, but a program counts by groups: put them in different groups"
                )
        steps = [counts[i][0] if i in counts else 0 for i in range(len(self._groups))]
        return state | {f"{_STATE_PREFIX}step": torch.tensor(steps, device="cpu")}

    def note_step(self) -> None:
        compat.note_optimizer_step(self._optimizer)

    def _read_groups(self) -> list[_Group]:
        defaults = {"nesterov": False} if self.kind == "sgd" else {"amsgrad": False}
        defaults["maximize"] = False
        if self.kind != "sgd":
            defaults["decoupled_weight_decay"] = self.kind == "adamw"
        return [
            _Group(
                [id(x) for x in group["params"] if x.requires_grad],
                {name: bool(group.get(name, default)) for name, default in defaults.items()},
            )
            for group in self._optimizer.param_groups
        ]

    def _check_is_unchanged(self) -> None:
        if compat.optimizer_has_step_hooks(self._optimizer):
            raise Error("the optimizer has a step hook, which a program cannot run")
        if self._optimizer.state is not self._state and self._optimizer.state:
            raise Error(
                "the optimizer's load_state_dict was called after compiling, which does not reach "
                "the state on the ranks: call it before, or use the trainer's load_checkpoint"
            )
        if (groups := self._read_groups()) != self._groups:
            raise Error(
                f"{_describe_change(self._groups, groups)} since the optimizer was compiled: "
                "call compile_training again"
            )


def _find_kind(optimizer: object) -> str:
    name = type(optimizer).__name__
    base = next((x for x in _KINDS if isinstance(optimizer, x)), None)
    if base is None:
        raise Error(f"the optimizer must be a torch.optim.AdamW, Adam or SGD, not {name}")
    # PyTorch wraps `step` for its profiler and its schedulers.
    step: Any = vars(optimizer).get("step", type(optimizer).step)  # type: ignore[attr-defined]
    if inspect.unwrap(step) is not inspect.unwrap(base.step):
        raise Error(
            f"the optimizer {name} overrides step, which a program cannot run: "
            f"use torch.optim.{base.__name__} itself"
        )
    return _KINDS[base]


def _read_number(given: Any, name: str, group: int) -> float:
    try:
        value = float(given.detach() if isinstance(given, Tensor) else given)
    except (TypeError, ValueError, RuntimeError):
        value = math.nan
    is_beta = name.startswith("beta")
    if not math.isfinite(value) or (is_beta and not 0 <= value < 1):
        wanted = "from 0 to below 1" if is_beta else "a finite number"
        raise Error(f"{name} must be {wanted}, but is {given!r} in group {group} of the optimizer")
    return value


def _describe_change(old: Sequence[_Group], new: Sequence[_Group]) -> str:
    if len(old) != len(new):
        return "a group was added, as by add_param_group, or removed"
    index = next(i for i, group in enumerate(old) if group != new[i])
    flags: Mapping[str, bool] = new[index].flags
    changed = [name for name, value in old[index].flags.items() if flags[name] != value]
    what = changed[0] if changed else "the set of parameters with requires_grad"
    return f"{what} has changed in group {index}"
