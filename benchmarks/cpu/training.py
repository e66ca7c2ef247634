"""A whole training step of transformers' Llama: forward, backward, clipping and AdamW."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import shardc
from cpu.turns import CORES, Trial
from cpu.with_torch import set_up_process
from shardc import Mesh, Shard

BATCH, LENGTH, MAX_NORM = 4, 128, 1.0
CONFIG = LlamaConfig(
    vocab_size=16_000,
    hidden_size=512,
    intermediate_size=1408,
    num_hidden_layers=8,
    num_attention_heads=8,
    num_key_value_heads=4,
    tie_word_embeddings=True,
)

PLANS: dict[str, dict[str, Any]] = {
    "tensor parallel": {
        "param_placements": {
            "*.embed_tokens.weight": Shard(0),
            "*.[qkv]_proj.weight": Shard(0),
            "*.o_proj.weight": Shard(1),
            "*.gate_proj.weight": Shard(0),
            "*.up_proj.weight": Shard(0),
            "*.down_proj.weight": Shard(1),
        }
    },
    "fully sharded": {"in_placements": [Shard(0)], "param_placements": {"*": Shard(0)}},
}


class _Loss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.llama = LlamaForCausalLM(CONFIG)

    def forward(self, tokens: Tensor) -> Any:
        return self.llama(tokens, labels=tokens, use_cache=False).loss


def _draw_tokens() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(CONFIG.vocab_size, (BATCH, LENGTH), generator=generator)


def _make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0.1, fused=True)


def _make_trial(step: Callable[[], Any], read: Callable[[Any], list[float]]) -> Trial:
    """Contenders must agree on the second step's loss and norm, which show the first's update."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return Trial(step, lambda _: torch.tensor(read(step())))


def with_shardc(plan: str) -> Trial:
    """The model is on the meta device, so that the ranks hold the only copy of the weights."""
    with torch.device("meta"):
        model = _Loss()
    tokens = _draw_tokens()
    trainer = shardc.compile_training(
        model,
        (tokens,),
        Mesh(x=CORES),
        optimizer=_make_optimizer(model),
        max_grad_norm=MAX_NORM,
        threads=1,
        **PLANS[plan],
    )
    source = _Loss()
    trainer.program.update_weights(dict([*source.named_parameters(), *source.named_buffers()]))
    del source
    return _make_trial(
        lambda: trainer.step(tokens), lambda loss: [float(loss), float(trainer.grad_norm)]
    )


def _make_step(model: nn.Module, tokens: Tensor) -> Callable[[], tuple[Tensor, Any]]:
    optimizer = _make_optimizer(model)

    def step() -> tuple[Tensor, Any]:
        loss = model(tokens)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach(), norm

    return step


def with_one_process(is_compiled: bool) -> Trial:
    set_up_process("eager")
    model = _Loss()
    if is_compiled:
        model.compile(fullgraph=True, dynamic=False)
    return _make_trial(_make_step(model, _draw_tokens()), lambda x: list(map(float, x)))


def with_fsdp2() -> Trial:
    """As in torchtitan, each layer is compiled. Weights stay gathered for the backward pass."""
    mesh, model = set_up_process("DTensor"), _Loss()
    for layer in model.llama.model.layers:
        layer.compile(dynamic=False)
        fully_shard(layer, mesh=mesh, reshard_after_forward=False)
    fully_shard(model, mesh=mesh, reshard_after_forward=False)

    def read(result: tuple[Tensor, Any]) -> list[float]:
        loss, norm = result
        dist.all_reduce(loss)
        return [float(loss) / CORES, float(norm.full_tensor())]

    return _make_trial(_make_step(model, _draw_tokens().chunk(CORES)[dist.get_rank()]), read)
