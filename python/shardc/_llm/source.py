"""From what the user names to a model that can be traced."""

import copy
import os
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from shardc._core.errors import Error
from shardc._llm.checkpoints import (
    find_settings_folder,
    read_generation_config,
    read_json,
    stores_apart,
)
from shardc._llm.gguf import GgufModel, is_gguf
from shardc._torch.checkpoints.pretrained import add_checkpoint_names
from shardc._torch.plans.weights import find_weights

# In these, tokens meet only in causal attention, and that goes through `AttentionInterface` with
# all that defines it. A trace does not show whether this holds, so the tests run each of them.
MODEL_TYPES = (
    "cohere",
    "gemma",
    "gemma2",
    "gemma3_text",
    "glm4",
    "gpt2",
    "gpt_neox",
    "gpt_oss",
    "granite",
    "llama",
    "mistral",
    "mixtral",
    "olmo",
    "olmo2",
    "opt",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    "stablelm",
    "starcoder2",
)

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class Source:
    """A name on the Hub, a folder or a GGUF file, a configuration, or a model."""

    def __init__(self, given: object) -> None:
        self.checkpoint = given if isinstance(given, str | os.PathLike) else None
        self._gguf = GgufModel(self.checkpoint) if self.checkpoint and is_gguf(given) else None
        self._given, self.config = given, _read_config(self._gguf.config if self._gguf else given)
        # Those of the checkpoint's quantized tensors.
        self.formats = self._gguf.formats if self._gguf else {}

    @cached_property
    def _folder(self) -> Path | None:
        if self.checkpoint is None or self._gguf:
            return None
        return find_settings_folder(self.checkpoint)

    def read_config_file(self) -> dict[str, Any] | None:
        return None if self._folder is None else read_json(self._folder / "config.json")

    def read_generation_config(self) -> dict[str, Any]:
        if self._folder is not None:
            return read_generation_config(self._folder) or {}
        own = getattr(self._given, "generation_config", None)
        return vars(own or GenerationConfig.from_model_config(self.config))

    def find_model(self, dtype: torch.dtype | None, target: str) -> PreTrainedModel:
        """The user's model, or else one whose parameters take no memory."""
        given, config = self._given, self.config
        if isinstance(given, PreTrainedModel):
            expected: object = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
            if type(given) is not expected:
                raise Error(f"a {type(given).__name__} is not what AutoModelForCausalLM gives")
            if dtype not in (None, given.dtype):
                raise Error(f"the model is {given.dtype}, so dtype cannot be {dtype}")
            dtype = given.dtype
        elif dtype is None:  # A CPU computes in float32 anyway, so halves are the user's to choose.
            stored: Any = config.dtype
            dtype = (target == "cuda" and stored) or torch.float32
        if dtype not in _DTYPES:
            raise Error(f"dtype must be one of {', '.join(map(str, _DTYPES))}, not {dtype!r}")
        if isinstance(given, PreTrainedModel) and given.device.type != "meta":
            return given

        model = _build_without_weights(config, dtype)
        model.tie_weights()
        if self._gguf:
            self._gguf.scale_frequencies(model)
        else:
            self._untie_if_stored_apart(model)
        return model  # type: ignore[no-any-return]

    def _untie_if_stored_apart(self, model: Any) -> None:
        """transformers trusts a checkpoint's two tensors over its configuration."""
        head, table = model.get_output_embeddings(), model.get_input_embeddings().weight
        if self.checkpoint is None or head.weight is not table:
            return
        weights = find_weights(model)
        add_checkpoint_names(model, weights)
        [names] = (weight.names for weight in weights if weight.tensor is table)
        if stores_apart(self.checkpoint, names):
            head.weight = nn.Parameter(table.new_zeros(()).expand(table.shape), requires_grad=False)


def _read_config(source: object) -> PreTrainedConfig:
    """Refuses what is not supported."""
    if isinstance(source, str | os.PathLike):
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        except Exception as error:
            raise Error(f"cannot read the configuration of '{source}': {error}") from error
    else:
        config = source.config if isinstance(source, PreTrainedModel) else source
    if not isinstance(config, PreTrainedConfig):
        raise Error(
            "model must be a name, a folder, or a configuration or a model of transformers, "
            f"not a {type(source).__name__}"
        )
    if config.model_type not in MODEL_TYPES:
        raise Error(
            f"models of type '{config.model_type}' are not supported; these are: "
            + ", ".join(MODEL_TYPES)
        )
    for feature, is_used in (
        ("quantized weights", getattr(config, "quantization_config", None)),
        ("attention that is not causal", _looks_ahead(config)),
    ):
        if is_used:
            raise Error(f"the model has {feature}, which is not supported")
    return config


def _looks_ahead(config: PreTrainedConfig) -> bool:
    is_bidirectional = getattr(config, "use_bidirectional_attention", False)
    return bool(is_bidirectional) or getattr(config, "is_causal", True) is False


def _build_without_weights(config: PreTrainedConfig, dtype: torch.dtype | None) -> Any:
    """Each parameter repeats one element. On the meta device, buffers would lose their values."""
    thread = threading.get_ident()

    # Initializing these costs nothing. transformers' own switch for that affects every thread.
    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if threading.get_ident() != thread or parameter.is_meta:
            return None
        return nn.Parameter(parameter.to("meta"), requires_grad=False)

    with (
        nn.modules.module.register_module_parameter_registration_hook(to_meta),
        torch.device("cpu"),
    ):
        model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
    for module in model.modules():
        for name, x in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            hollow = torch.zeros((), dtype=x.dtype, device="cpu").expand(x.shape)
            setattr(module, name, nn.Parameter(hollow, requires_grad=False))
    return model
