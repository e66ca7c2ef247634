"""The converters, in a module for each family of ops. Importing a module registers them."""

from shardc._torch.convert.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    channel_norms,
    clamps,
    convolution,
    creation,
    custom_gradients,
    division,
    experts,
    factorizations,
    indexing,
    logic,
    losses,
    matmul,
    normalization,
    pooling,
    reductions,
    sampling,
    scan,
    shifts,
    slices,
    sorting,
    statistics,
    upsampling,
    views,
)
from shardc._torch.convert.registry import CONVERTERS

__all__ = ["CONVERTERS"]
