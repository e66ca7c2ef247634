"""What is compared with what."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from cpu import data, limits, ours, training, with_torch
from cpu.turns import CORES, Contender, Measurement, Trial

PEERS = ("eager", "torch.compile", "DTensor", "FSDP2", "JAX", "JAX, one device")
OURS = "shardc"

Results = Mapping[str, Measurement]


@dataclass(frozen=True)
class Row:
    title: str
    contenders: list[Contender]
    # Gives the ratios other than that to the best peer.
    describe: Callable[[Results], Iterator[str]]


def _with_jax(name: str, *args: Any) -> Trial:
    """Only the process that runs JAX imports it."""
    return getattr(importlib.import_module("cpu.with_jax"), name)(*args)  # type: ignore[no-any-return]


def _with_flax(name: str, *args: Any) -> Trial:
    return getattr(importlib.import_module("cpu.with_flax"), name)(*args)  # type: ignore[no-any-return]


def _peers(name: str, *args: Any) -> list[Contender]:
    set_up = getattr(with_torch, name)
    return [
        Contender("eager", partial(set_up, "eager", *args)),
        Contender("torch.compile", partial(set_up, "torch.compile", *args)),
        Contender("DTensor", partial(set_up, "DTensor", *args), CORES),
        Contender("JAX", partial(_with_jax, name, *args)),
    ]


def _ratio(results: Results, slower: str, faster: str) -> float:
    return results[slower].seconds / results[faster].seconds


def _forward() -> Row:
    flops = 2 * data.LENGTH * data.MATMUL_WEIGHTS

    def describe(results: Results) -> Iterator[str]:
        peak = flops / results["FMA peak"].seconds / 1e9
        yield f"{_ratio(results, 'FMA peak', OURS):.0%} of the FMA peak of {peak:.0f} GFLOP/s"

    limit = Contender("FMA peak", partial(limits.arithmetic, flops), CORES)
    contenders = [Contender(OURS, ours.forward), *_peers("forward"), limit]
    return Row(f"GPT-2 forward, {data.LENGTH} tokens", contenders, describe)


def _decode(batch: int) -> Row:
    size = 4 * (data.MATMUL_WEIGHTS + 2 * data.LAYERS * batch * data.LENGTH * data.WIDTH)

    def describe(results: Results) -> Iterator[str]:
        bandwidth = size / results["reading"].seconds / 1e9
        yield f"{_ratio(results, 'reading', OURS):.0%} of the bandwidth of {bandwidth:.1f} GB/s"
        yield f"bf16 is {_ratio(results, OURS, 'shardc, bf16'):.2f} times as fast as f32"

    contenders = [
        Contender(OURS, partial(ours.decode, batch)),
        Contender("shardc, bf16", partial(ours.decode, batch, torch.bfloat16)),
        *_peers("decode", batch),
        Contender("reading", partial(limits.reading, size), CORES),
    ]
    return Row(f"GPT-2 decode, batch {batch}", contenders, describe)


def _describe_memory(results: Results) -> Iterator[str]:
    peaks = (f"{name} {x.peak_bytes / 2**20:.0f}" for name, x in results.items())
    yield f"peak resident memory in MiB: {'; '.join(peaks)}"


def _gradients() -> Row:
    title = f"GPT-2 loss and gradients, {data.GRADIENT_BATCH} x {data.LENGTH} tokens"
    return Row(title, [Contender(OURS, ours.gradients), *_peers("gradients")], _describe_memory)


def _training() -> Row:
    contenders = [
        Contender(OURS, partial(training.with_shardc, "tensor parallel")),
        Contender("shardc, fully sharded", partial(training.with_shardc, "fully sharded")),
        Contender("eager", partial(training.with_one_process, is_compiled=False)),
        Contender("torch.compile", partial(training.with_one_process, is_compiled=True)),
        Contender("FSDP2", training.with_fsdp2, CORES),
    ]
    title = f"Llama training step, {training.BATCH} x {training.LENGTH} tokens"
    return Row(title, contenders, _describe_memory)


def _on_scores(title: str, set_up: Callable[[int], Trial], peers: list[Contender]) -> Row:
    splits = {OURS: 1, "shardc, by rows": 0}

    def describe(results: Results) -> Iterator[str]:
        for name, dim in splits.items():
            yield f"split on dimension {dim}: {_ratio(results, 'memcpy', name):.0%} of memcpy"

    contenders = [
        *(Contender(name, partial(set_up, dim)) for name, dim in splits.items()),
        *peers,
        Contender("memcpy", partial(limits.copying, 4 * data.ROWS * data.CLASSES), CORES),
    ]
    return Row(f"{title}, {data.ROWS} x {data.CLASSES}", contenders, describe)


def _row_op(name: str) -> Row:
    eager = Contender("eager", partial(with_torch.row_op, "eager", name))
    return _on_scores(name, partial(ours.row_op, name), [eager])


def _scaling() -> Row:
    def describe(results: Results) -> Iterator[str]:
        possible = CORES * _ratio(results, "one matmul loop", "two matmul loops")
        yield f"two independent loops get {possible:.2f} times as much done as one"
        for name in ("two ranks", "one rank, two threads"):
            gain = _ratio(results, "one rank, one thread", name)
            yield f"{name}: {gain:.2f} times one thread, or {gain / possible:.0%} of that"

    contenders = [
        Contender("two ranks", ours.forward),
        Contender("one rank, two threads", partial(ours.forward, 1, CORES)),
        Contender("one rank, one thread", partial(ours.forward, 1, 1)),
        Contender("one matmul loop", partial(limits.matmuls, 24)),
        Contender("two matmul loops", partial(limits.matmuls, 24), CORES),
    ]
    return Row("Scaling of the forward pass", contenders, describe)


def _compiling() -> Row:
    contenders = [
        Contender(OURS, ours.compiling),
        Contender("JAX", partial(_with_jax, "compiling")),
    ]
    return Row("Compiling the forward pass from IR", contenders, lambda _: iter(()))


def _flax(title: str, takes_gradients: bool) -> Row:
    """XLA is given the same shardings, and also both cores as one device."""
    contenders = [
        Contender(OURS, partial(_with_flax, "with_shardc", "shardc" if takes_gradients else None)),
        Contender("JAX", partial(_with_flax, "with_xla", takes_gradients, CORES)),
        Contender("JAX, one device", partial(_with_flax, "with_xla", takes_gradients, 1)),
    ]
    if takes_gradients:
        contenders.insert(
            1, Contender("shardc, jax.grad", partial(_with_flax, "with_shardc", "jax"))
        )
    return Row(f"Flax transformer, {title}", contenders, lambda _: iter(()))


ROWS = {
    "forward": _forward(),
    "decode": _decode(1),
    "decode8": _decode(8),
    "gradients": _gradients(),
    "training": _training(),
    "cross_entropy": _on_scores(
        "Cross-entropy and its gradient", ours.cross_entropy, _peers("cross_entropy")
    ),
    "softmax": _row_op("softmax"),
    "layer_norm": _row_op("layer_norm"),
    "flax": _flax(f"forward, {data.LENGTH} tokens", takes_gradients=False),
    "flax_gradients": _flax(
        f"loss and gradients, {data.GRADIENT_BATCH} x {data.LENGTH} tokens", takes_gradients=True
    ),
    "scaling": _scaling(),
    "compile": _compiling(),
}
