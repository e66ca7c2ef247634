"""Finds the models of transformers, and the adapters of peft, inside a user's module."""

import copy
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

# What peft puts into the name of a weight that it wraps, and of a copy of one that it trains.
_WRAPPED = re.compile(r"\.(base_layer|original_module)(?=\.)")
_COPIED = re.compile(r"\.modules_to_save\.[^.]+(?=\.)")
_LORA_TABLES = ("lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B")


@dataclass(frozen=True)
class PretrainedPart:
    model: Any
    # What the user's module puts before the names of its weights.
    prefix: str

    def find_own_name(self, name: str) -> str | None:
        """A weight's name without the wrappers. None if it lies outside the model."""
        if not name.startswith(self.prefix):
            return None
        name = name.removeprefix(self.prefix)
        has_peft = hasattr(self.model, "peft_config")
        return _COPIED.sub("", _WRAPPED.sub("", name)) if has_peft else name


def find_pretrained_parts(module: nn.Module | None, prefix: str = "") -> list[PretrainedPart]:
    """The outermost transformers models in `module`, which may be one itself."""
    # transformers is optional, and slow to import.
    modeling = sys.modules.get("transformers.modeling_utils")
    if module is None or modeling is None:
        return []
    if isinstance(module, modeling.PreTrainedModel):
        return [PretrainedPart(module, prefix)]
    return [
        part
        for name, child in module.named_children()
        for part in find_pretrained_parts(child, f"{prefix}{name}.")
    ]


def is_trained_copy(name: str) -> bool:
    """Whether peft has copied the weight, for `modules_to_save`."""
    return bool(_COPIED.search(name))


def find_adapter_owner(module: nn.Module) -> tuple[str, Any] | None:
    """The outermost module that has peft's configuration, with the prefix of its weights."""
    for name, owner in module.named_modules():
        if hasattr(owner, "peft_config") and (is_peft_model(owner) or any(_list_layers(owner))):
            return name and f"{name}.", owner
    return None


def is_peft_model(module: nn.Module) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and isinstance(module, peft.PeftModel)


def find_adapter_tensors(module: nn.Module) -> set[int]:
    """The ids of the tensors that adapters add."""
    return {
        key
        for _, layer in _list_layers(module)
        for key in _find_tensors(layer) - _find_tensors(layer.get_base_layer())
    }


def initialize_lora(module: nn.Module) -> dict[str, Tensor]:
    """First values, by peft's own code, for the LoRA weights that are on the meta device."""
    values: dict[str, Tensor] = {}
    if (found := find_adapter_owner(module)) is None:
        return values
    for path, layer in _list_layers(module):
        if not all(hasattr(layer, table) for table in _LORA_TABLES):
            continue
        twin = copy.copy(layer)
        twin._modules = {
            table: copy.deepcopy(getattr(layer, table)).to_empty(device="cpu")
            for table in _LORA_TABLES
        }
        for adapter, config in found[1].peft_config.items():
            # The other methods start from the values of the base weights.
            if getattr(config, "init_lora_weights", None) not in (True, "gaussian"):
                continue
            twin.reset_lora_parameters(adapter, config.init_lora_weights)
            for name, value in twin.named_parameters():
                if name.split(".")[1:2] == [adapter] and layer.get_parameter(name).is_meta:
                    values[f"{path}.{name}"] = value.detach()
    return values


def _list_layers(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """The layers that peft has put in the place of the model's."""
    tuners = sys.modules.get("peft.tuners.tuners_utils")
    for name, layer in module.named_modules() if tuners else ():
        if tuners and isinstance(layer, tuners.BaseTunerLayer):
            yield name, layer


def _find_tensors(module: nn.Module) -> set[int]:
    return {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
