"""JAX on two CPU devices, with shardc's plan. Its results stay split."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cpu import data
from cpu.data import DEPTH, HEADS, LENGTH, VOCABULARY
from cpu.turns import CORES, Trial

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", CORES)

Array = Any
Weights = dict[str, Array]


def forward() -> Trial:
    weights, tokens, run = _load(), _place(data.tokens(1)), jax.jit(_logits)
    return Trial(lambda: _wait(run(weights, tokens)), lambda logits: logits[0, -1, :100])


def compiling() -> Trial:
    weights, tokens = _load(), _place(data.tokens(1))
    lowered = []

    def lower() -> None:
        jax.clear_caches()
        lowered.append(jax.jit(_logits).lower(weights, tokens))

    return Trial(lambda: lowered.pop().compile(), reset=lower)


def decode(batch: int) -> Trial:
    def extend(weights: Weights, tokens: Array, caches: list[Array], start: int) -> Any:
        caches = list(caches)
        return _logits(weights, tokens, caches, start), caches

    weights, tokens = _load(), data.tokens(batch)
    run, last = jax.jit(extend, static_argnums=3, donate_argnums=2), _place(tokens[:, -1:])
    empty = np.zeros((batch, HEADS, LENGTH, DEPTH), np.float32)
    caches = [_place(empty, 1) for _ in range(2 * data.LAYERS)]
    _, caches = run(weights, _place(tokens[:, :-1]), caches, 0)

    def call() -> Array:
        logits, caches[:] = _wait(run(weights, last, caches, LENGTH - 1))
        return logits

    return Trial(call, lambda logits: logits[-1, 0, :100])


def gradients() -> Trial:
    def loss(weights: Weights, tokens: Array) -> Array:
        logits = jnp.where(
            jnp.arange(weights["wte.weight"].shape[0]) < VOCABULARY,
            _logits(weights, tokens)[:, :-1],
            -jnp.inf,
        )
        return _cross_entropy(logits, tokens[:, 1:])

    weights, tokens = _load(), _place(data.tokens(data.GRADIENT_BATCH))
    run = jax.jit(jax.value_and_grad(loss))
    return Trial(lambda: _wait(run(weights, tokens)), lambda result: result[1]["wpe.weight"][1])


def cross_entropy() -> Trial:
    scores, labels = _place(data.scores(), 1), _place(data.labels())
    run = jax.jit(jax.value_and_grad(_cross_entropy))
    return Trial(lambda: _wait(run(scores, labels)), lambda result: result[1][3, :100])


def _cross_entropy(scores: Array, labels: Array) -> Array:
    picked = jnp.take_along_axis(scores, labels[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(scores, -1) - picked).mean()


def _logits(weights: Weights, tokens: Array, caches: Any = None, start: int = 0) -> Array:
    def linear(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        return jax.nn.standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(tokens.shape[1])
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for index in range(data.LAYERS):
        layer = f"h.{index}"
        heads = linear(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x))
        query, *seen = heads.reshape(*tokens.shape, HEADS, 3, DEPTH).transpose(3, 0, 2, 1, 4)
        if caches is not None:
            own = slice(2 * index, 2 * index + 2)
            caches[own] = seen = [
                jax.lax.dynamic_update_slice_in_dim(cache, new, start, 2)
                for cache, new in zip(caches[own], seen, strict=True)
            ]
        scores = query @ seen[0].mT / DEPTH**0.5
        scores = jnp.where(positions[:, None] >= jnp.arange(scores.shape[-1]), scores, -jnp.inf)
        attended = (jax.nn.softmax(scores) @ seen[1]).transpose(0, 2, 1, 3).reshape(x.shape)
        x += linear(f"{layer}.attn.c_proj", attended)
        hidden = jax.nn.gelu(linear(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x)))
        x += linear(f"{layer}.mlp.c_proj", hidden)
    return norm("ln_f", x) @ weights["wte.weight"].T


def _load() -> Weights:
    weights = {name: x.numpy() for name, x in data.weights().items()}
    # JAX splits only what divides evenly.
    weights["wte.weight"] = np.pad(weights["wte.weight"], [(0, -VOCABULARY % CORES), (0, 0)])

    def choose_dim(name: str) -> int | None:
        if name.endswith(("wte.weight", "c_proj.weight")):
            return 0
        return -1 if "c_attn" in name or "c_fc" in name else None

    return {name: _place(x, choose_dim(name)) for name, x in weights.items()}


def _place(values: Any, dim: int | None = None) -> Array:
    array = np.array(np.asarray(values))
    axes: list[str | None] = [None] * array.ndim
    if dim is not None:
        axes[dim] = "x"
    return jax.device_put(array, NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec(*axes)))


_wait = jax.block_until_ready
