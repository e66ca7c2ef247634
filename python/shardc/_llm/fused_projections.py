"""Takes apart a projection that gives queries, keys and values in parts of unequal sizes.

No placement of its one weight gives each rank whole groups of heads. A weight for each part does.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel

from shardc._torch.checkpoints.rules import Assembly
from shardc._torch.plans.weights import Weight

_FUSED = "qkv_proj"
_PARTS = ("q_proj", "k_proj", "v_proj")


class _Parts:
    """Stands for the fused result, of which a model takes `result[..., start:stop]`."""

    def __init__(self, by_range: dict[range, Tensor]) -> None:
        self._by_range = by_range

    def __getitem__(self, index: tuple[object, slice]) -> Tensor:
        total = sum(map(len, self._by_range))
        return self._by_range[range(total)[index[-1]]]


class _SplitProjection(nn.Module):
    def __init__(self, weight: Tensor, sizes: Sequence[int]) -> None:
        super().__init__()
        self.fused_shape = list(weight.shape)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        self.rows = dict(zip(_PARTS, itertools.starmap(range, bounds), strict=True))
        for name, rows in self.rows.items():
            part = nn.Linear(weight.shape[1], len(rows), bias=False, device="meta")
            part.weight = nn.Parameter(weight.detach()[rows.start : rows.stop], requires_grad=False)
            self.add_module(name, part)

    def forward(self, x: Tensor) -> _Parts:
        return _Parts({rows: self.get_submodule(name)(x) for name, rows in self.rows.items()})


@contextmanager
def splitting_projections(model: PreTrainedModel) -> Iterator[None]:
    """The model may be the user's, so it is left as it was."""
    with ExitStack() as stack:
        attention: Any
        for attention in list(model.modules()):
            fused: Any = getattr(attention, _FUSED, None)
            # A hook or a subclass may need the whole result.
            if type(fused) is not nn.Linear or fused._forward_hooks or fused._forward_pre_hooks:
                continue
            keys = attention.num_key_value_heads * attention.head_dim
            queries = fused.out_features - 2 * keys
            if queries != keys and fused.bias is None:
                stack.callback(setattr, attention, _FUSED, fused)
                setattr(attention, _FUSED, _SplitProjection(fused.weight, [queries, keys, keys]))
        yield


def find_split_weights(model: nn.Module, weights: Sequence[Weight]) -> dict[str, Assembly]:
    """Says where a checkpoint has each part."""
    by_name = {name: weight for weight in weights for name in weight.names}
    assemblies = {}
    for path, module in model.named_modules():
        if not isinstance(module, _SplitProjection):
            continue
        for part, rows in module.rows.items():
            start = rows.start * module.fused_shape[1]
            for name in by_name[f"{path}.{part}.weight"].names:
                fused = name.removesuffix(f"{part}.weight") + "weight"
                assemblies[name] = Assembly([fused], module.fused_shape, start=start)
    return assemblies
