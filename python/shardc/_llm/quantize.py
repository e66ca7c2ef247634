"""Which weights are stored in a few bits, and in which format."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shardc._core.errors import Error
from shardc._mlir.module import Function, Port
from shardc._torch.plans.weights import Weight

_FORMATS = {"int8": "q8_0", "int4": "q4_0"}
# With their scales.
_BITS = {"q4_0": 4.5, "q5_0": 5.5, "q8_0": 8.5}
# The mean bits up to which "int4" widens the weights that lose the most.
_MAX_MEAN_BITS = 5.8
# A router is small, and its errors change which experts run.
_ROUTERS = ("gate", "router")


@dataclasses.dataclass(frozen=True)
class Quantization:
    format: str
    # Whether the summed dimension is the second last.
    groups_columns: bool = False


def check_quantize(quantize: object) -> None:
    if quantize is not None and not (isinstance(quantize, str) and quantize in _FORMATS):
        raise Error(f"quantize must be 'int8', 'int4' or None, not {quantize!r}")


def choose_quantizations(
    model: PreTrainedModel,
    weights: Sequence[Weight],
    quantize: str | None,
    stored: Mapping[str, str],
) -> dict[str, Quantization]:
    """By weight. `stored` has the formats of a checkpoint's quantized tensors, which they keep."""
    chosen = {}
    if quantize is not None:
        matrices = dict(_find_matrices(model))
        chosen = {id(x): Quantization(_FORMATS[quantize], way) for x, way in matrices.items()}
    if quantize == "int4":
        spare = (_MAX_MEAN_BITS - _BITS["q4_0"]) * sum(x.numel() for x in matrices)
        # A fused projection has such a part on some meshes only, and all must give one result.
        is_fused = any("qkv_proj" in path for path, _ in model.named_modules())
        values = [x.tensor for x in weights if x.name.endswith(".v_proj.weight") and not is_fused]
        for tensors in ([model.get_output_embeddings().weight], values):
            count = sum(x.numel() for x in tensors)
            extra = {name: (bits - _BITS["q4_0"]) * count for name, bits in _BITS.items()}
            widest = [name for name, bits in extra.items() if bits <= spare][-1]
            chosen |= {id(x): Quantization(widest) for x in tensors}
            spare -= extra[widest]
    for weight in weights:
        if weight.name in stored and weight.tensor.ndim > 1:
            chosen[id(weight.tensor)] = Quantization(stored[weight.name])
    return {x.name: chosen[id(x.tensor)] for x in weights if id(x.tensor) in chosen}


def quantize_parameters(function: Function, chosen: Mapping[str, Quantization]) -> Function:
    def annotate(port: Port) -> Port:
        if (quantization := chosen.get(port.names.get("nn.parameter", ""))) is None:
            return port
        names = {**port.names, "nn.quantized": quantization.format}
        return dataclasses.replace(port, names=names, groups_columns=quantization.groups_columns)

    arguments = [(annotate(port), location) for port, location in function.arguments]
    return dataclasses.replace(function, arguments=arguments)


def _find_matrices(model: PreTrainedModel) -> Iterator[tuple[Tensor, bool]]:
    """The embedding and what matmuls read, each with whether they sum over its columns."""
    embedding: Any = model.get_input_embeddings()
    yield embedding.weight, False
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        if isinstance(module, nn.Linear | Conv1D) and name not in _ROUTERS:
            yield module.weight, isinstance(module, Conv1D)
        elif name == "experts":
            is_transposed = bool(getattr(module, "is_transposed", False))
            yield from ((x, is_transposed) for x in module.parameters(recurse=False) if x.ndim == 3)
