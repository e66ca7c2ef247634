"""GPT-2's training step in mixed precision, with clipping and AdamW, and without dropout."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import shardc
from gpu.functions import Input, count_attention_flops
from gpu.workload import DTYPE, Optimizer, Results, Workload, draw_weight, give_weights

DEPTH, MAX_NORM = 64, 1.0


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Any:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (-1, DEPTH)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Loss(nn.Module):
    def __init__(self, layers: int, width: int, vocabulary: int, length: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = self.norm(self.layers(self.tokens(tokens) + self.positions.weight))
        logits = F.linear(x, self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def _make_adamw(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    """A step does all its work, but leaves the weights as they are, and its clipped gradients as
    the first moments. So every call of every contender must give the same results."""
    return torch.optim.AdamW(model.parameters(), 0.0, (0.0, 0.95), weight_decay=0.1, **options)


class TrainingStep(Workload):
    """Weights and state are in float32. PyTorch runs under autocast, with its fused AdamW."""

    def __init__(self, batch: int, length: int, layers: int, width: int, vocabulary: int) -> None:
        with torch.device("meta"):
            self._model = Loss(layers, width, vocabulary, length)
        self._input = Input([batch, length], bound=vocabulary)
        multiplied = layers * 12 * width**2 + vocabulary * width
        attention = layers * count_attention_flops(batch, width // DEPTH, length, DEPTH)
        self.flops = 3 * (2 * multiplied * batch * length + attention)
        # Each weight and its two moments are read and written.
        self.bytes = 6 * sum(x.nbytes for x in self._model.parameters())

    def compile(self) -> None:
        self._trainer = shardc.compile_training(
            self._model,
            [torch.empty(self._input.shape, dtype=torch.int64) for _ in range(2)],
            shardc.Mesh(x=1),
            optimizer=_make_adamw(self._model),
            max_grad_norm=MAX_NORM,
            compute_dtype=DTYPE,
            target="cuda",
        )

    def make_data(self, device: torch.device) -> None:
        self._device, self._args = device, [self._input.draw(device) for _ in range(2)]
        self._weights = {
            name: draw_weight(x.shape, device, is_bias=name.endswith("bias")).float()
            for name, x in self._model.named_parameters()
        }

    def compute_reference(self) -> Results:
        return self._make_step(lambda function: function, is_mixed=False)()

    def with_torch(self, optimize: Optimizer) -> Callable[[], Results]:
        return self._make_step(optimize, is_mixed=True)

    def with_shardc(self) -> tuple[Callable[[], object], Results]:
        trainer = self._trainer
        give_weights(trainer.program, self._weights)
        results = {"loss": trainer.step(*self._args), "norm": trainer.grad_norm}
        for name in self._weights:
            moment = trainer.program._instance.get_weight(f"optimizer.exp_avg.{name}")
            results[f"gradient {name}"] = moment
        return lambda: trainer.step(*self._args), results

    def _make_step(self, optimize: Optimizer, *, is_mixed: bool) -> Callable[[], Results]:
        model, kind = copy.deepcopy(self._model), self._device.type
        model.load_state_dict(self._weights, assign=True)
        function = optimize(model)
        adamw = _make_adamw(model, fused=True, capturable=kind == "cuda")

        def step() -> Results:
            with torch.autocast(kind, DTYPE, enabled=is_mixed, cache_enabled=False):
                loss = function(*self._args)
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
            adamw.step()
            adamw.zero_grad()
            named = model.named_parameters()
            moments = {f"gradient {name}": adamw.state[x]["exp_avg"] for name, x in named}
            return {"loss": loss.detach(), "norm": norm, **moments}

        return step
