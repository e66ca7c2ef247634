"""From a PyTorch model and its optimizer to a trainer."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import torch

from shardc._api.compile import ModelOptions, compile_model
from shardc._api.device_mesh import MeshLike
from shardc._api.trainer import Trainer
from shardc._core.errors import Error, expect
from shardc._core.placement import PlacementLike
from shardc._torch.autograd.optimizers import OptimizerReader
from shardc._torch.autograd.training_request import Training
from shardc._torch.capture.export import TRACING_LOCK
from shardc._torch.capture.invocation import find_module
from shardc._torch.plans.weights import find_weights


def compile_training(
    model: Callable[..., Any],
    args: Sequence[Any],
    mesh: MeshLike,
    *,
    optimizer: torch.optim.Optimizer,
    max_grad_norm: float | None = None,
    compute_dtype: torch.dtype | None = None,
    optimizer_placements: Mapping[str, PlacementLike] | None = None,
    **options: Unpack[ModelOptions],
) -> Trainer:
    """Compiles forward pass, backward pass, clipping and update into one program.

    It trains its own copy of the optimizer's parameters that have `requires_grad`. Neither the
    model's tensors nor the optimizer's state change.

    Args:
        model: An `nn.Module` or one of its methods. Its first result is the loss.
        args: Example arguments.
        mesh: The ranks, as a `Mesh`, or in a job as a `DeviceMesh`.
        optimizer: A `torch.optim.AdamW`, `Adam` or `SGD`. The trainer starts from its state, and
            reads its `param_groups` for each step, so schedulers work as they are.
        max_grad_norm: The global norm that gradients are clipped to, as by `clip_grad_norm_`.
        compute_dtype: `torch.bfloat16`, to run the model with its parameters and its
            floating-point arguments cast to that. Weights, gradients and state stay in float32.
        optimizer_placements: Placements of the optimizer's state, by pattern on the names of the
            parameters. Along an axis with None, and by default, it lies as its parameter does.

    The other options are those of `shardc.compile`, except for `grad` and `grad_placements`.

    Raises:
        Error: If the model, the optimizer, an option or a placement cannot be compiled.
    """
    expect("optimizer_placements", optimizer_placements, Mapping | None, "a dict")
    _check_compute_dtype(compute_dtype)
    with TRACING_LOCK:
        reader = OptimizerReader(optimizer)
    limit = _read_limit(max_grad_norm)
    training = Training(reader, limit, compute_dtype, optimizer_placements or {})
    program = compile_model("compile_training", model, args, mesh, options, training=training)
    module = find_module(model)
    assert module is not None  # It has the trained parameters.
    with TRACING_LOCK:
        state = reader.read_state(find_weights(module), program._executable.state)
    program.update_weights(state)
    return Trainer(program, module, optimizer, reader)


def _check_compute_dtype(dtype: object) -> None:
    if dtype is torch.float16:
        raise Error(
            "compute_dtype cannot be torch.float16, in which gradients underflow without loss "
            "scaling: use torch.bfloat16"
        )
    if dtype not in (None, torch.bfloat16, torch.float32):
        raise Error(f"compute_dtype must be torch.bfloat16, torch.float32 or None, not {dtype!r}")


def _read_limit(limit: object) -> float | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not float(limit) > 0:
        raise Error(f"max_grad_norm must be a number above 0, or None for no limit, not {limit!r}")
    return None if math.isinf(limit) else float(limit)
