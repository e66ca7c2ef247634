"""What `save_pretrained` writes: the settings, and the name in the folder of each weight."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from shardc._core.errors import Error
from shardc._torch.checkpoints.parts import (
    PretrainedPart,
    find_adapter_owner,
    find_pretrained_parts,
    is_peft_model,
)
from shardc._torch.plans.weights import Weight, find_weights


@dataclass(frozen=True)
class FolderContents:
    # Small files, by name.
    settings: Mapping[str, bytes]
    weights: Mapping[str, Weight]
    is_adapter: bool = False
    subfolder: str = ""


def list_contents(module: nn.Module, trained: Collection[int]) -> list[FolderContents]:
    """One for a model, or one for each adapter. `trained` has the ids of parameters."""
    weights = {id(weight.tensor): weight for weight in find_weights(module)}
    if found := find_adapter_owner(module):
        return _list_adapters(*found, weights, trained)

    parts = find_pretrained_parts(module)
    # A frozen model beside the trained one, such as a teacher, has its own folder already.
    chosen = [x for x in parts if any(id(p) in trained for p in x.model.parameters())] or parts
    if len(chosen) != 1:
        return [FolderContents({}, _name_weights(module, weights))]
    [part] = chosen
    named = _name_weights(part.model, weights)
    prefixes = tuple(x.prefix for x in parts)
    for name, weight in _name_weights(module, weights).items():
        if not any(x.startswith(prefixes) for x in weight.names):
            _add_weight(named, name, weight)
    return [FolderContents(_capture_files(lambda path: _save_settings(part, path)), named)]


def _name_weights(module: nn.Module, weights: Mapping[int, Weight]) -> dict[str, Weight]:
    """As in the state dict, without what transformers ties or computes when it loads."""
    state = module.state_dict(keep_vars=True)
    named = {name: weights[id(x)] for name, x in state.items() if id(x) in weights}
    for name in getattr(module, "_keys_to_ignore_on_save", None) or ():
        named.pop(name, None)
    for name, source in (getattr(module, "all_tied_weights_keys", None) or {}).items():
        if name != source and name in named and named[name] is named.get(source):
            del named[name]
    return named


def _add_weight(named: dict[str, Weight], name: str, weight: Weight) -> None:
    if named.setdefault(name, weight) is not weight:
        raise Error(
            f"{weight} and {named[name]} would both be saved as '{name}'; rename the first one"
        )


def _save_settings(part: PretrainedPart, folder: str) -> None:
    config = copy.deepcopy(part.model.config)
    config.dtype, config.architectures = part.model.dtype, [type(part.model).__name__]
    # It would name a file of the folder that the model came from.
    vars(config).pop("transformers_weights", None)
    config.save_pretrained(folder)
    if part.model.can_generate():
        _find_generation_config(part.model).save_pretrained(folder)


def _find_generation_config(model: Any) -> Any:
    """A model that was built on the meta device has not read the one of its checkpoint."""
    own, kind = model.generation_config, type(model.generation_config)
    is_default = own == kind.from_model_config(model.config)
    if is_default and model.device.type == "meta" and model.name_or_path:
        with contextlib.suppress(OSError, ValueError):
            return kind.from_pretrained(model.name_or_path, local_files_only=True)
    return own


def _list_adapters(
    prefix: str, owner: Any, weights: Mapping[int, Weight], trained: Collection[int]
) -> list[FolderContents]:
    from peft import get_peft_model_state_dict

    # peft's files have the names of a PeftModel, even for an adapter that transformers has added.
    in_file = "" if is_peft_model(owner) else "base_model.model."
    adapters: dict[str, dict[str, Weight]] = {}
    for adapter in owner.peft_config:
        state = get_peft_model_state_dict(owner, owner.state_dict(keep_vars=True), adapter)
        if computed := [name for name, tensor in state.items() if id(tensor) not in weights]:
            raise Error(
                f"peft computes '{computed[0]}' when it saves this kind of adapter; call the "
                "model's own save_pretrained after model.load_state_dict(trainer.state_dict())"
            )
        adapters[adapter] = {in_file + name: weights[id(x)] for name, x in state.items()}

    # peft would leave out what is trained beside the adapter, but loads it from the same file.
    saved = {weight for named in adapters.values() for weight in named.values()}
    for weight in weights.values():
        if id(weight.tensor) in trained and weight not in saved:
            name = weight.name
            name = in_file + name.removeprefix(prefix) if name.startswith(prefix) else name
            for named in adapters.values():
                _add_weight(named, name, weight)
    return [
        FolderContents(
            _describe_adapter(owner, adapter),
            named,
            is_adapter=True,
            subfolder="" if adapter == "default" else adapter,
        )
        for adapter, named in adapters.items()
    ]


def _describe_adapter(owner: Any, adapter: str) -> dict[str, bytes]:
    config = copy.deepcopy(owner.peft_config[adapter])
    config.inference_mode = True
    base = type(owner.get_base_model() if is_peft_model(owner) else owner)
    # Without a task, this tells AutoPeftModel which model to load.
    mapping = {"base_model_class": base.__name__, "parent_library": base.__module__}
    return _capture_files(
        lambda path: config.save_pretrained(
            path, auto_mapping_dict=None if config.task_type else mapping
        )
    )


def _capture_files(save: Callable[[str], None]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="shardc-") as folder:
        try:
            save(folder)
        except ValueError as error:
            raise Error(f"the model's configuration cannot be saved: {error}") from error
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
