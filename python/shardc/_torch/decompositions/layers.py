"""Layers and reductions that are a few ops each."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from shardc._core.errors import Unsupported
from shardc._torch.compat import aten
from shardc._torch.decompositions.registry import (
    bit_length,
    constant,
    decomposes,
    fail_if,
    positions,
    widened,
)

# ATen's numbers for the modes of `embedding_bag`.
_SUM, _MEAN, _MAX = range(3)


@decomposes(aten.addbmm.default)
def addbmm(bias: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    return bias.addmm(x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes(aten._trilinear.default)
def bilinear(
    x: Tensor,
    weight: Tensor,
    y: Tensor,
    *,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
) -> Tensor:
    if [expand1, expand2, expand3, sumdim] != [[1, 3], [0], [1, 2], [2, 3]]:
        raise Unsupported("it is not what `bilinear` makes")
    by_x = widened(x) @ widened(weight).transpose(0, 1).flatten(1)
    by_x = by_x.view(x.shape[0], weight.shape[0], weight.shape[2])
    return (by_x * widened(y)[:, None]).sum(-1).to(x.dtype)


@decomposes(aten._pdist_forward.default)
def pdist(x: Tensor, order: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return aten._cdist_forward.default(x, x, order, None)[first, second]  # type: ignore[no-any-return]


@decomposes(aten._safe_softmax.default)
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    x = x.to(dtype or x.dtype)
    is_masked = (x == -math.inf).all(dim, keepdim=True)
    return torch.where(
        is_masked, 0, aten._softmax.default(torch.where(is_masked, 0, x), dim, False)
    )


@decomposes(aten.logcumsumexp.default)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """By doubling, since no one offset keeps all the exponentials in range."""
    if x.ndim == 0:
        return x.clone()
    total, length = widened(x).transpose(dim, -1), x.shape[dim]
    for step in range(bit_length(length - 1)):
        earlier = F.pad(total, (2**step, 0), value=-math.inf).narrow(-1, 0, length)
        larger = constant(torch.maximum(total, earlier))
        offset, is_nothing = torch.where(larger.isinf(), 0, larger), larger == -math.inf
        both = torch.where(is_nothing, 1, (total - offset).exp() + (earlier - offset).exp())
        total = torch.where(is_nothing, larger, both.log() + offset)
    return total.transpose(dim, -1).to(x.dtype)


@decomposes(aten.embedding_renorm.default)
def embedding_renorm(table: Tensor, ids: Tensor, max_norm: float, order: float) -> Tensor:
    norms = torch.linalg.vector_norm(table, order, dim=1, keepdim=True)
    is_used = torch.zeros_like(norms, dtype=torch.bool).index_fill(0, ids.flatten().long(), True)
    return torch.where(is_used & (norms > max_norm), table * (max_norm / (norms + 1e-7)), table)


@decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    *,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Sequence[Tensor]:
    """Also returns each id's bag, each bag's size and, for a maximum, the ids that won."""
    ids, offsets, count = ids.long(), offsets.long(), offsets.shape[0] - include_last_offset
    starts = ids.new_zeros(ids.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
    is_wrong = (offsets[:1] != 0).any() | (offsets[1:] < offsets[:-1]).any()
    bags = fail_if(starts[:-1].cumsum(0) - 1, is_wrong, "the offsets do not ascend from 0")
    # What does not count goes into a spare bag at the end.
    bags = torch.where((ids == padding_idx) | (bags < 0), count, bags)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))[:count]
    rows = widened(table.index_select(0, ids))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]

    if mode == _MAX:
        winners = _first_largest(constant(rows), bags, count + 1)[:count]
        largest = F.pad(rows, (0, 0, 0, 1)).gather(0, winners)
        return largest.to(table.dtype), bags, sizes, F.pad(ids, (0, 1)).take(winners)
    totals = rows.new_zeros(count + 1, table.shape[1]).index_add(0, bags, rows)[:count]
    totals = totals / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals
    return totals.to(table.dtype), bags, sizes, sizes.clone()


def _first_largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, a row's index. An empty bag has the one after the last."""
    numbers, end = positions(rows, 0).expand(rows.shape), rows.shape[0]

    def first(is_candidate: Tensor) -> Tensor:
        none = numbers.new_full((count, rows.shape[1]), end)
        return none.index_reduce(0, bags, torch.where(is_candidate, numbers, end), "amin")

    # As in PyTorch, a NaN wins only by coming first.
    is_first = numbers == first(numbers >= 0).index_select(0, bags)
    rows = torch.where(rows.isnan(), torch.where(is_first, math.inf, -math.inf), rows)
    largest = rows.new_full((count, rows.shape[1]), -math.inf).index_reduce(0, bags, rows, "amax")
    return first(rows == largest.index_select(0, bags))
