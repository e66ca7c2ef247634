"""Traces all that a model does to each token by itself.

The tokens are one flat list, and the two places where they are not independent become ops of our
own. Each entry point converts those in its way, so one trace serves them all, at any size.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    PreTrainedConfig,
    PreTrainedModel,
)

from shardc._core.errors import Error
from shardc._llm.rope import within_first_window
from shardc._torch import compat
from shardc._torch.capture.export import TRACING_LOCK, Invocation, capture
from shardc._torch.capture.symbols import Symbols
from shardc._torch.convert.ops import CONVERTERS
from shardc._torch.own_ops import define

# Takes [1, heads, tokens, depth], and gives [1, tokens, heads, depth].
# A window or a soft cap of 0 is none.
ATTEND = define(
    "attend",
    "Tensor query, Tensor key, Tensor value, int layer, float scale, int window, float soft_cap, "
    "Tensor? sinks",
    lambda query, key, value, *_: query.new_empty(
        1, query.shape[2], query.shape[1], value.shape[3]
    ),
)
# Of [1, tokens, features], keeps the last token of each of `rows`.
KEEP_LAST = define(
    "keep_last", "Tensor x, Tensor rows", lambda x, rows: x.new_empty(1, rows.shape[0], x.shape[2])
)

_IMPLEMENTATION = "shardc"


# Options of an attention function that do not bear on its result.
_IGNORED_OPTIONS = {
    *("position_ids", "cache_position", "use_cache", "return_dict"),
    *("output_attentions", "output_hidden_states", "output_router_logits"),
    # Only FlashAttention reads it. The others follow the mask.
    "sliding_window",
}
# The annotation with the modules that a node was made in: the path and class name of each.
_MODULES_KEY = "shardc.modules"


@dataclass(frozen=True)
class _CausalMask:
    """Stands for the mask that a model hands to a layer. A window of 0 is none."""

    window: int


def _make_mask(*, local_size: int | None = None, use_vmap: bool = False, **_: object) -> object:
    if use_vmap:  # transformers sets this for a mask function that is not one of its own.
        raise Error("the model has an attention mask of its own, which is not supported")
    if local_size is not None and local_size < 1:
        return local_size  # Some configurations have a window of 0, and no layer that uses it.
    return _CausalMask(local_size or 0)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: object,
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: object,
) -> tuple[Tensor, None]:
    what = f"the attention of layer {module.layer_idx}"
    unknown = [
        name for name, x in options.items() if x is not None and name not in _IGNORED_OPTIONS
    ]
    if unknown or dropout:
        raise Error(f"{what} has the option '{[*unknown, 'dropout'][0]}', which is not supported")
    if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        raise Error(f"{what} is not causal, which is not supported")
    if not isinstance(mask, _CausalMask):
        raise Error(f"{what} has a mask that is neither causal nor a sliding window")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return ATTEND(query, key, value, 0, scale, mask.window, softcap or 0.0, s_aux), None


AttentionInterface.register(_IMPLEMENTATION, _attend)
AttentionMaskInterface.register(_IMPLEMENTATION, _make_mask)


class _Logits(nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, positions: Tensor, rows: Tensor) -> Any:
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, args: KEEP_LAST(args[0], rows)):
            output = self.model(
                input_ids=tokens[None],
                position_ids=positions[None],
                # Without one, transformers would look for packed sequences in the positions.
                attention_mask=torch.ones_like(tokens[None], dtype=torch.bool),
                use_cache=False,
                return_dict=True,
            )
        return output.logits.squeeze(0)


# What the graph has before the names of the model's weights: its own prefix, and `_Logits`'s.
WEIGHT_PREFIX = "model.model."


def trace(model: PreTrainedModel, max_tokens: int) -> tuple[ExportedProgram, Symbols]:
    """The graph takes tokens, positions and a vector of rows. Its symbols: `tokens` and `rows`."""
    tokens, rows = (Dim(name, min=2, max=max(max_tokens, 3)) for name in ("tokens", "rows"))
    shapes, dims = [[3], [3], [2]], [{0: tokens}, {0: tokens}, {0: rows}]
    examples = [torch.empty(shape, dtype=torch.int64, device=model.device) for shape in shapes]
    invocation = Invocation(_Logits(model), examples, {})
    with _prepared(model):
        program = capture(invocation, shapes, dims, CONVERTERS).program
    _check_attention_is_replaced(program.graph)
    # A layer that is a copy of another has its `layer_idx` too, but needs a cache of its own.
    for layer, node in enumerate(program.graph.find_nodes(op="call_function", target=ATTEND)):
        node.update_arg(3, layer)
    return program, Symbols(program, invocation.arguments.tensors, dims)


def _check_attention_is_replaced(graph: fx.Graph) -> None:
    """Attention that went its own way would see all prompts as one, and no cache."""
    replaced: dict[str, bool] = {}
    tokens = str(graph.find_nodes(op="placeholder")[-3].meta["val"].shape[0])
    for node in graph.nodes:
        modules = compat.annotation(node, _MODULES_KEY) or ()
        paths = [path for path, kind in modules if kind.endswith("Attention")]
        for path in paths:
            replaced[path] = replaced.get(path, False) or node.target is ATTEND
        shape = getattr(node.meta.get("val"), "shape", ())
        if "scaled_dot_product" in str(node.target) or list(map(str, shape)).count(tokens) > 1:
            replaced = {modules[-1][0] if modules else node.name: False}
            break
    for path, is_replaced in replaced.items():
        if not is_replaced:
            raise Error(
                f"'{path}' computes attention without transformers' "
                "AttentionInterface, which is not supported"
            )


@contextmanager
def _prepared(model: PreTrainedModel) -> Iterator[None]:
    """The model may be the user's, so it is left as it was."""
    with TRACING_LOCK, ExitStack() as stack:
        # A layer that was copied has a copy of the configuration.
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
            if isinstance(config := getattr(module, "config", None), PreTrainedConfig):
                stack.callback(setattr, config, "_attn_implementation", config._attn_implementation)
                config._attn_implementation = _IMPLEMENTATION
        model.eval()
        with within_first_window(model), _recording_modules(model):
            yield


@contextmanager
def _recording_modules(model: nn.Module) -> Iterator[None]:
    thread, entered = threading.get_ident(), []
    annotations: list[ExitStack] = []

    def enter(path: str, module: nn.Module, args: object) -> None:
        if threading.get_ident() == thread:
            entered.append((path, type(module).__name__))
            annotations.append(ExitStack())
            annotations[-1].enter_context(compat.annotating(_MODULES_KEY, tuple(entered)))

    def leave(*_: object) -> None:
        if threading.get_ident() == thread:
            entered.pop()
            annotations.pop().close()

    with ExitStack() as hooks:
        for path, module in model.named_modules():
            hook = functools.partial(enter, path)
            hooks.enter_context(module.register_forward_pre_hook(hook, prepend=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield
