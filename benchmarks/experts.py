"""Times a Qwen3-MoE layer of 64 experts beside one of 2, and beside transformers, on two cores."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import shardc

CORES, CHOSEN, MANY = 2, 2, 64
# Its third, batched_mm, would copy a token's experts for each token: 48 GiB at the default sizes.
IMPLEMENTATIONS = ("eager", "grouped_mm")


def build_layer(experts: int, options: argparse.Namespace) -> torch.nn.Module:
    config = Qwen3MoeConfig(
        hidden_size=options.hidden,
        moe_intermediate_size=options.inner,
        num_experts=experts,
        num_experts_per_tok=CHOSEN,
    )
    config._experts_implementation = "eager"
    layer = Qwen3MoeSparseMoeBlock(config).requires_grad_(False)
    for parameter in layer.parameters():
        parameter.uniform_(-0.05, 0.05)
    return layer


def run_transformers(layer: Any, implementation: str, x: torch.Tensor) -> Any:
    layer.experts.config._experts_implementation = implementation
    return layer(x)


def time_in_turns(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)  # Until the threads of the one before have stopped spinning.
            began = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(turns) for name, turns in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--inner", type=int, default=512, help="the width of an expert")
    parser.add_argument("--rounds", type=int, default=9, help="the turns that each one takes")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(CORES)
    x = torch.randn(1, options.tokens, options.hidden)
    few, many = build_layer(CHOSEN, options), build_layer(MANY, options)

    split: dict[str, Any]
    one_rank: dict[str, Any] = {"mesh": shardc.Mesh(x=1), "threads": CORES}
    split = {"mesh": shardc.Mesh(x=CORES), "param_placements": {"experts.*": shardc.Shard(0)}}
    ours = f"shardc, {MANY} experts"
    contenders = {
        ours: shardc.compile(many, (x,), **one_rank),
        f"{ours} on {CORES} ranks": shardc.compile(many, (x,), threads=1, **split),
    }
    peers = {
        f"transformers, {name}": functools.partial(run_transformers, many, name)
        for name in IMPLEMENTATIONS
    }
    expected = many(x)
    for name, contender in (contenders | peers).items():
        # A near tie in the router may send a token elsewhere.
        differs = (contender(x) - expected).abs().amax(-1) > 1e-3 * expected.abs().max()
        if differs.float().mean() > 1e-3:
            sys.exit(f"error: {name} computes a different result")
    small = f"shardc, {CHOSEN} experts"
    contenders[small] = shardc.compile(few, (x,), **one_rank)
    contenders[small](x)

    calls = {name: functools.partial(f, x) for name, f in (contenders | peers).items()}
    seconds = time_in_turns(calls, options.rounds)
    for name, value in seconds.items():
        print(f"{name:<32} {value * 1e3:8.1f} ms")
    best = min(peers, key=seconds.__getitem__)
    print(f"{MANY} experts take {seconds[ours] / seconds[small]:.2f} times the time of {CHOSEN}")
    print(f"{seconds[best] / seconds[ours]:.2f} times as fast as {best}")


if __name__ == "__main__":
    main()
