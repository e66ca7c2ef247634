"""Eager PyTorch, torch.compile and DTensor.

Their GPT-2 is leaner than transformers': it has a fused GELU, a cache that is written in place, and
a fused QKV that splits by heads. DTensor's results stay split.
"""

import contextlib
import os
from typing import Any, Literal

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)

from cpu import data
from cpu.data import DEPTH, LENGTH, WIDTH
from cpu.turns import CORES, Trial

Mode = Literal["eager", "torch.compile", "DTensor"]


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(WIDTH, 3 * WIDTH), "c_proj": nn.Linear(WIDTH, WIDTH)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(WIDTH, 4 * WIDTH), "c_proj": nn.Linear(4 * WIDTH, WIDTH)}
        )

    def forward(self, x: Tensor, cache: list[Tensor] | None, start: int) -> Any:
        heads = self.attn["c_attn"](self.ln_1(x)).unflatten(-1, (-1, 3, DEPTH))
        query, key, value = heads.permute(3, 0, 2, 1, 4)
        if cache is not None:
            end = start + x.shape[1]
            cache[0][:, :, start:end], cache[1][:, :, start:end] = key, value
            key, value = cache[0][:, :, :end], cache[1][:, :, :end]
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=start == 0)
        x = x + self.attn["c_proj"](attended.transpose(1, 2).flatten(2))
        return x + self.mlp["c_proj"](F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte = nn.Embedding(data.VOCABULARY, WIDTH)
        self.wpe = nn.Embedding(data.POSITIONS, WIDTH)
        self.h = nn.ModuleList(Layer() for _ in range(data.LAYERS))
        self.ln_f, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, data.VOCABULARY, bias=False)

    def forward(self, tokens: Tensor, caches: Any = None, start: int = 0) -> Any:
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for index, layer in enumerate(self.h):
            x = layer(x, caches and caches[index], start)
        return self.head(self.ln_f(x))


def forward(mode: Mode) -> Trial:
    torch.set_grad_enabled(False)
    model, tokens = _speed_up(_load(mode), mode), data.tokens(1)
    return Trial(lambda: model(tokens), lambda logits: _whole(logits)[0, -1, :100])


def decode(mode: Mode, batch: int) -> Trial:
    torch.set_grad_enabled(False)
    model, tokens = _load(mode), data.tokens(batch)
    shape = batch, data.HEADS // (CORES if mode == "DTensor" else 1), LENGTH, DEPTH
    caches = [[torch.zeros(shape), torch.zeros(shape)] for _ in range(data.LAYERS)]
    model(tokens[:, :-1], caches)
    step = _speed_up(model, mode)
    return Trial(
        lambda: step(tokens[:, -1:], caches, LENGTH - 1), lambda logits: _whole(logits)[-1, 0, :100]
    )


def gradients(mode: Mode) -> Trial:
    model, tokens = _load(mode), data.tokens(data.GRADIENT_BATCH)
    labels = F.pad(tokens[:, 1:], (0, 1), value=-100).flatten()
    loss = _speed_up(lambda: F.cross_entropy(model(tokens).flatten(0, 1), labels), mode)

    def call() -> None:
        with loss_parallel() if mode == "DTensor" else contextlib.nullcontext():
            loss().backward()

    return Trial(call, lambda _: model.wpe.weight.grad[1], model.zero_grad)  # type: ignore[index]


def cross_entropy(mode: Mode) -> Trial:
    scores, labels, mesh = data.scores(), data.labels(), set_up_process(mode)
    scores = (distribute_tensor(scores, mesh, [Shard(1)]) if mesh else scores).requires_grad_()
    loss = _speed_up(F.cross_entropy, mode)

    def call() -> Tensor:
        with loss_parallel() if mesh else contextlib.nullcontext():
            return torch.autograd.grad(loss(scores, labels), scores)[0]

    return Trial(call, lambda gradient: _whole(gradient)[3, :100])


def row_op(mode: Mode, name: str) -> Trial:
    set_up_process(mode)
    x = data.scores()
    function = _speed_up(
        lambda x: x.softmax(1) if name == "softmax" else F.layer_norm(x, [data.CLASSES]), mode
    )
    return Trial(lambda: function(x), lambda result: result[-1, -100:])


def set_up_process(mode: Mode) -> DeviceMesh | None:
    torch.set_num_threads(1 if mode == "DTensor" else CORES)
    if mode != "DTensor":
        return None
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, rank = f"file://{os.environ['STORE']}", int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=CORES)
    return init_device_mesh("cpu", (CORES,))


def _load(mode: Mode) -> Gpt2:
    mesh = set_up_process(mode)
    with torch.device("meta"):
        model = Gpt2()
    weights = {
        name: (x.T if ".c_" in name and x.ndim == 2 else x).clone(
            memory_format=torch.contiguous_format
        )
        for name, x in data.weights().items()
    }
    model.load_state_dict(weights | {"head.weight": weights["wte.weight"]}, assign=True)
    if mesh:
        plan = {
            "wte": RowwiseParallel(input_layouts=Replicate()),
            "h.*.attn.c_attn": ColwiseParallel(),
            "h.*.mlp.c_fc": ColwiseParallel(),
            "h.*.attn.c_proj": RowwiseParallel(),
            "h.*.mlp.c_proj": RowwiseParallel(),
            "head": ColwiseParallel(use_local_output=False),
        }
        parallelize_module(model, mesh, plan)
    model.head.weight = model.wte.weight
    return model


def _speed_up(function: Any, mode: Mode) -> Any:
    """Without gradients, freezing lets Inductor pack the weights once."""
    if mode != "torch.compile":
        return function
    return torch.compile(function, dynamic=False, options={"freezing": not torch.is_grad_enabled()})


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x
