"""The sizes, inputs and weights that all contenders share."""

import huggingface_hub
import safetensors.torch
import torch
from torch import Tensor

MODEL = "openai-community/gpt2"
LAYERS, HEADS, DEPTH, VOCABULARY, POSITIONS = 12, 12, 64, 50257, 1024
WIDTH = HEADS * DEPTH
MATMUL_WEIGHTS = (12 * LAYERS * WIDTH + VOCABULARY) * WIDTH

# Decoding adds the last of this many tokens.
LENGTH = 128
GRADIENT_BATCH = 4
# Of the scores, and of the input of softmax and layer_norm.
ROWS, CLASSES = 1024, 32000


def tokens(batch: int) -> Tensor:
    return torch.randint(VOCABULARY, (batch, LENGTH), generator=torch.Generator().manual_seed(0))


def scores() -> Tensor:
    return torch.randn(ROWS, CLASSES, generator=torch.Generator().manual_seed(0))


def labels() -> Tensor:
    return torch.arange(ROWS) * 31


def weights() -> dict[str, Tensor]:
    """The checkpoint, with each head's query, key and value side by side."""
    path = huggingface_hub.hf_hub_download(MODEL, "model.safetensors")
    named = safetensors.torch.load_file(path)
    for name, tensor in named.items():
        if "c_attn" in name:
            named[name] = tensor.unflatten(-1, (3, HEADS, DEPTH)).transpose(-3, -2).flatten(-3)
    return {name: x for name, x in named.items() if not name.endswith(".attn.bias")}
