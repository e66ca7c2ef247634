"""transformers' layers of experts, as routed matmuls.

Its own implementations sort all tokens by their experts, which would gather a split batch, or
have sizes that depend on the data. The compiler raises the pieces here to one `nn.experts`.
"""

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shardc._torch import compat
from shardc._torch.own_ops import ROUTED_LINEAR


def substituting_experts() -> contextlib.AbstractContextManager[object]:
    """Changes what this thread traces, and no model or configuration."""
    moe = sys.modules.get("transformers.integrations.moe")
    if moe is None:
        return contextlib.nullcontext()
    thread, registry = threading.get_ident(), moe.ALL_EXPERTS_FUNCTIONS
    find_original = registry.get_interface

    def find(name: str | None, eager: Callable[..., Tensor]) -> Callable[..., Tensor]:
        original: Callable[..., Tensor] = eager if name is None else find_original(name, eager)
        # An implementation that a user has registered may compute something else.
        is_known = original is eager or original.__module__.startswith("transformers.")
        return _run_experts if is_known and threading.get_ident() == thread else original

    return compat.replacing(registry, "get_interface", find)


def _run_experts(
    layer: Any,
    hidden_states: Tensor,
    top_k_index: Tensor | None = None,
    top_k_weights: Tensor | None = None,
    **renamed: Tensor,
) -> Tensor:
    ids = renamed["router_indices"] if top_k_index is None else top_k_index
    weights = renamed["routing_weights"] if top_k_weights is None else top_k_weights
    ids, device = ids.long(), hidden_states.device.type
    dtype = layer.down_proj.dtype
    if device != "meta" and torch.is_autocast_enabled(device) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)

    def project(rows: Tensor, name: str) -> Tensor:
        weight = getattr(layer, name).to(dtype)
        bias = getattr(layer, f"{name}_bias").to(dtype) if layer.has_bias else None
        return ROUTED_LINEAR(rows, weight, bias, ids, not layer.is_transposed)  # type: ignore[no-any-return]

    inputs = hidden_states.to(dtype)[:, None].expand(-1, ids.shape[1], -1)
    if layer.has_gate:
        inner = layer._apply_gate(project(inputs, "gate_up_proj"))
    else:
        inner = layer.act_fn(project(inputs, "up_proj"))
    outputs = project(inner.to(dtype), "down_proj")
    wide = torch.promote_types(dtype, torch.float32)
    return (outputs.to(wide) * weights.to(wide)[..., None]).sum(1).to(hidden_states.dtype)
