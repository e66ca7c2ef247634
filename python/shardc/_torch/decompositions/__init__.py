"""Ops written in terms of other ATen ops, where PyTorch has no decomposition that serves."""

import warnings
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from shardc._torch import compat
from shardc._torch.compat import aten
from shardc._torch.decompositions import (  # noqa: F401
    distributions,
    elementwise,
    grid_sampling,
    layers,
    margin_losses,
    order_statistics,
    rearrangements,
    special_functions,
)
from shardc._torch.decompositions.registry import DECOMPOSITIONS, EARLY_DECOMPOSITIONS
from shardc._torch.own_ops import GROUPED_MM

# Other libraries' stand-ins for ATen ops, which exist only once those are imported.
_ADOPTED_OPS = {("transformers", "grouped_mm_fallback"): GROUPED_MM}


def decompose(program: ExportedProgram, kept_ops: Container[Any]) -> ExportedProgram:
    """Makes the graph functional, and leaves only `kept_ops` and those without a decomposition."""
    for module in program.graph_module.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        if early := [x for x in module.graph.nodes if x.target in EARLY_DECOMPOSITIONS]:
            for node in early:
                node.target = EARLY_DECOMPOSITIONS[node.target]
            module.recompile()
    with warnings.catch_warnings():
        # torch 2.11 warns of its own use of a deprecated class.
        warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)`", FutureWarning)
        decomposed: ExportedProgram = program.run_decompositions(_decomposition_table(kept_ops))
    return decomposed


def _decomposition_table(kept_ops: Container[Any]) -> dict[Any, Callable[..., Any]]:
    """Ours come first, then the ops to keep, and then PyTorch's."""
    table = torch.export.default_decompositions().materialize()
    # This decomposition returns the weights in the place of their log-sum-exp.
    table.pop(aten._scaled_dot_product_flash_attention_for_cpu.default, None)
    table |= {op: rule for op, rule in compat.REGISTERED_DECOMPOSITIONS.items() if is_custom(op)}
    for (library, name), rule in _ADOPTED_OPS.items():
        if (packet := getattr(getattr(torch.ops, library), name, None)) is not None:
            table[packet.default] = rule
    return {op: rule for op, rule in table.items() if op not in kept_ops} | DECOMPOSITIONS


def is_custom(op: object) -> bool:
    return isinstance(op, compat.OpOverload) and op.namespace not in ("aten", "prims")


def is_gradient_of_adopted_op(function: type) -> bool:
    """Whether an `autograd.Function` is a custom op's, whose decomposition has its gradient."""
    return any(compat.is_gradient_of_custom_op(function, *op) for op in _ADOPTED_OPS)
