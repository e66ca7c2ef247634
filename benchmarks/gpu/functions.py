"""The rows in which shardc and PyTorch are given the same function."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import shardc
from gpu.workload import DTYPE, Optimizer, Results, Workload


class Input(NamedTuple):
    """Normal floats, or integers below `bound` if there is one."""

    shape: Sequence[int]
    bound: int | None = None

    def draw(self, device: torch.device) -> Tensor:
        if self.bound is None:
            return torch.randn(self.shape, dtype=DTYPE, device=device)
        return torch.randint(self.bound, self.shape, device=device)


class Function(Workload):
    def __init__(
        self,
        model: Callable[..., Tensor],
        inputs: Sequence[Input],
        *,
        elements: int,
        flops: int = 0,
        grad: Sequence[int] = (),
    ) -> None:
        self._model, self._inputs, self._grad = model, inputs, grad
        self.bytes, self.flops = elements * DTYPE.itemsize, flops
        if not flops:
            self.modes = ("default", "coordinate-descent")

    def compile(self) -> None:
        examples = [
            torch.empty(x.shape, dtype=DTYPE if x.bound is None else torch.int64)
            for x in self._inputs
        ]
        self._program = shardc.compile(
            self._model, examples, shardc.Mesh(x=1), grad=self._grad, target="cuda"
        )

    def make_data(self, device: torch.device) -> None:
        self._args = [x.draw(device) for x in self._inputs]

    def compute_reference(self) -> Results:
        args = [x.float() if x.is_floating_point() else x for x in self._args]
        return self._run(self._model, args)

    def with_torch(self, optimize: Optimizer) -> Callable[[], Results]:
        function = optimize(self._model)
        return lambda: self._run(function, self._args)

    def with_shardc(self) -> tuple[Callable[[], object], Results]:
        returned = self._program(*self._args)
        result, gradients = returned if isinstance(returned, tuple) else (returned, {})
        return lambda: self._program(*self._args), _name(result, gradients)

    def _run(self, function: Callable[..., Tensor], args: Sequence[Tensor]) -> Results:
        args = [x.detach().requires_grad_() if i in self._grad else x for i, x in enumerate(args)]
        result = function(*args)
        gradients = torch.autograd.grad(result, [args[i] for i in self._grad]) if self._grad else ()
        # An autograd graph that lived on would tie the next call to this one's stream.
        return _name(result.detach(), dict(zip(self._grad, gradients, strict=True)))


def _name(result: Tensor, gradients: dict[int, Tensor]) -> Results:
    return {"result": result, **{f"gradient {key}": x for key, x in gradients.items()}}


def softmax(rows: int, width: int) -> Workload:
    return Function(lambda x: x.softmax(-1), [Input([rows, width])], elements=2 * rows * width)


def layer_norm(rows: int, width: int) -> Workload:
    return Function(
        lambda x, weight, bias: F.layer_norm(x, [width], weight, bias),
        [Input([rows, width]), Input([width]), Input([width])],
        elements=2 * rows * width,
    )


def cross_entropy(rows: int, width: int) -> Workload:
    return Function(
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
        [Input([rows, width]), Input([rows], bound=width)],
        elements=rows * width,
    )


def count_attention_flops(batch: int, heads: int, length: int, depth: int) -> int:
    """Two products, over the causal half of the scores."""
    return 2 * batch * heads * length * (length + 1) * depth


def attention(
    batch: int, heads: int, kv_heads: int, length: int, depth: int, *, backward: bool = False
) -> Workload:
    def forward(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)

    def loss(query: Tensor, key: Tensor, value: Tensor, target: Tensor) -> Tensor:
        return (forward(query, key, value).float() - target).square().sum()

    query, key = Input([batch, heads, length, depth]), Input([batch, kv_heads, length, depth])
    elements = 2 * (math.prod(query.shape) + math.prod(key.shape))
    flops = count_attention_flops(batch, heads, length, depth)
    if not backward:
        return Function(forward, [query, key, key], elements=elements, flops=flops)
    inputs = [query, key, key, query]
    return Function(loss, inputs, elements=2 * elements, flops=3 * flops, grad=(0, 1, 2))
