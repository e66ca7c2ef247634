"""The model that a GGUF file describes. The runtime reads the file itself."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig

from shardc._core.errors import Error
from shardc._runtime.gguf import describe_gguf

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_ROPE_FACTORS = "rope_freqs.weight"
_FIRST_LAYER = "model.layers.0."
# Settings that change what a model computes, each with the one value that is supported.
_FIXED = {"attention.causal": 1, "expert_count": 0, "rope.scaling.attn_factor": 1}


def is_gguf(source: object) -> bool:
    """Whether it names a file that begins as GGUF does, or that has its extension."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    with contextlib.suppress(OSError, ValueError):
        if path.is_dir():
            return False
        if path.is_file() and path.suffix != ".gguf":
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return path.suffix == ".gguf"


class GgufModel:
    """The configuration of a GGUF file's model, and its tensors by transformers' names."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        described = describe_gguf(Path(path))
        self._settings: dict[str, Any] = described["settings"]
        self._tensors: dict[str, dict[str, Any]] = described["tensors"]
        self._architecture: str = self._settings["general.architecture"]
        self.config = self._build_config()

    @property
    def formats(self) -> dict[str, str]:
        """Those of the quantized tensors."""
        return {name: x["quantization"] for name, x in self._tensors.items() if "quantization" in x}

    def choose_dtype(self) -> torch.dtype | None:
        """The 16-bit type that all its matrices have, if there is one."""
        dtypes = {x["dtype"] for x in self._tensors.values() if len(x["shape"]) > 1}
        return {("f16",): torch.float16, ("bf16",): torch.bfloat16}.get(tuple(dtypes))

    def scale_frequencies(self, model: Any) -> None:
        """Llama 3's rotary scaling is in the file as a divisor for each frequency."""
        if _ROPE_FACTORS not in self._tensors:
            return
        rotary, values = model.model.rotary_emb, self._tensors[_ROPE_FACTORS].get("values", [])
        if len(values) != len(rotary.inv_freq) or not all(map(_is_positive, values)):
            raise self._refuse(f"{_ROPE_FACTORS} is not a positive f32 for each frequency")
        rotary.inv_freq = rotary.inv_freq / torch.tensor(values)

    def _build_config(self) -> PreTrainedConfig:
        for key, supported in _FIXED.items():
            if (value := self._find(key, supported)) != supported:
                raise self._refuse(f"{self._architecture}.{key} is {value!r}")
        width, heads = self._size("embedding_length"), self._size("attention.head_count")
        depth = self._size("attention.key_length", width // heads)
        for key in ("attention.value_length", "rope.dimension_count"):
            if self._size(key, depth) != depth:
                raise self._refuse(f"{self._architecture}.{key} is not a head's size, {depth}")
        layers, inner = self._size("block_count"), self._size("feed_forward_length")
        key_heads = self._size("attention.head_count_kv", heads)
        vocabulary = self._tensors.get(_EMBEDDING, {"shape": [0]})["shape"][0]
        # So that a damaged size is refused before a model of that size is built.
        for name, shape in {
            _EMBEDDING: [vocabulary, width],
            f"{_FIRST_LAYER}self_attn.q_proj.weight": [heads * depth, width],
            f"{_FIRST_LAYER}self_attn.k_proj.weight": [key_heads * depth, width],
            f"model.layers.{layers - 1}.mlp.up_proj.weight": [inner, width],
        }.items():
            if self._tensors.get(name, {}).get("shape") != shape:
                raise self._refuse(f"its settings need a tensor '{name}' of shape {shape}")
        if layers > len(self._tensors) or heads % key_heads or depth % 2:
            raise self._refuse("its numbers of layers and heads do not fit its tensors")

        options: dict[str, Any] = {}
        if self._architecture != "qwen2":
            options["attention_bias"] = f"{_FIRST_LAYER}self_attn.q_proj.bias" in self._tensors
        if self._architecture == "llama":
            options["mlp_bias"] = f"{_FIRST_LAYER}mlp.up_proj.bias" in self._tensors
        length = self._size("context_length")
        try:
            config: PreTrainedConfig = transformers.AutoConfig.for_model(
                self._architecture,
                vocab_size=vocabulary,
                hidden_size=width,
                intermediate_size=inner,
                num_hidden_layers=layers,
                num_attention_heads=heads,
                num_key_value_heads=key_heads,
                head_dim=depth,
                max_position_embeddings=length,
                rms_norm_eps=self._number("attention.layer_norm_rms_epsilon"),
                rope_parameters=self._read_rope(length),
                tie_word_embeddings=_HEAD not in self._tensors,
                bos_token_id=next(iter(self._read_tokens(vocabulary, "bos")), None),
                eos_token_id=self._read_tokens(vocabulary, "eos", "eot", "eom") or None,
                pad_token_id=None,
                dtype=self.choose_dtype(),
                **options,
            )
        except Error:
            raise
        except Exception as error:
            raise self._refuse(f"transformers refuses its settings: {error}") from error
        return config

    def _read_rope(self, length: int) -> dict[str, Any]:
        rope = {"rope_type": "default", "rope_theta": self._number("rope.freq_base", 10000)}
        kind = self._find("rope.scaling.type", "linear")
        # Older files have the second key, and 0 for no scaling.
        key = "scaling.factor" if self._find("rope.scaling.factor") else "scale_linear"
        factor = self._number(f"rope.{key}") if self._find(f"rope.{key}") else 1.0
        if kind == "none" or (kind == "linear" and factor == 1):
            return rope
        if kind not in ("linear", "yarn"):
            raise self._refuse(f"its rotary scaling is {kind!r}")
        rope |= {"rope_type": kind, "factor": factor}
        if kind == "yarn":
            trained = self._size("rope.scaling.original_context_length", length)
            rope["original_max_position_embeddings"] = trained
            for ours, theirs in (
                ("beta_fast", "yarn_beta_fast"),
                ("beta_slow", "yarn_beta_slow"),
                ("attention_factor", "yarn_attn_factor"),
            ):
                if self._find(f"rope.scaling.{theirs}") is not None:
                    rope[ours] = self._number(f"rope.scaling.{theirs}")
        return rope

    def _read_tokens(self, vocabulary: int, *kinds: str) -> list[int]:
        ids = (self._settings.get(f"tokenizer.ggml.{kind}_token_id") for kind in kinds)
        return list(dict.fromkeys(x for x in ids if type(x) is int and 0 <= x < vocabulary))

    def _find(self, key: str, default: object = None) -> Any:
        return self._settings.get(f"{self._architecture}.{key}", default)

    def _number(self, key: str, default: float | None = None) -> float:
        if not _is_positive(value := self._find(key, default)):
            raise self._refuse(f"{self._architecture}.{key} is {value!r}, and no positive number")
        return float(value)

    def _size(self, key: str, default: int | None = None) -> int:
        value = self._find(key, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise self._refuse(f"{self._architecture}.{key} is {value!r}, and no size")
        return value

    def _refuse(self, reason: str) -> Error:
        return Error(f"cannot compile the model of '{self._path}': {reason}")


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
