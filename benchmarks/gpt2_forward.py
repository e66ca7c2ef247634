"""Times pretrained GPT-2 against eager PyTorch, and measures the peak memory of shard-run."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

import shardc
from shardc import Mesh, Shard
from shardc._toolchain import find_built

PLAN = {
    "*.wte.weight": Shard(0),
    "*.c_attn.weight": Shard(1),
    "*.c_fc.weight": Shard(1),
    "*.c_proj.weight": Shard(0),
}
WARM_UP_ROUNDS = 3

# A process starts with its parent's peak, so a small one has to be the parent.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def time_in_turns(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Taking turns exposes all calls to the same drift in the machine's speed."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, call in calls.items():
            time.sleep(0.05)  # The other's idle threads spin for a while before they sleep.
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: samples[WARM_UP_ROUNDS:] for name, samples in seconds.items()}


def peak_bytes_of_shard_run(program: shardc.Program, tokens: torch.Tensor) -> int:
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "gpt2.shard"))
        safetensors.torch.save_file({"arg0": tokens}, Path(folder, "in.safetensors"))
        files = ["gpt2.shard", "--inputs", "in.safetensors", "--outputs", "out.safetensors"]
        launcher = [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT]
        command = [*launcher, str(find_built("bin/shard-run")), *files]
        return int(subprocess.check_output(command, cwd=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="also PyTorch's number of threads")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    if min(options.ranks, options.tokens, options.rounds) < 1:
        parser.error("--ranks, --tokens and --rounds must be positive")

    torch.manual_seed(0)
    torch.set_num_threads(options.ranks)
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    for parameter in model.parameters():  # As mapped from the file, they are not even aligned.
        parameter.data = parameter.data.clone()
    tokens = torch.randint(model.config.vocab_size, (1, options.tokens))
    program = shardc.compile(
        model, (tokens,), Mesh(tp=options.ranks), kwargs={"use_cache": False}, param_placements=PLAN
    )

    ours, theirs = f"shardc, {options.ranks} ranks", f"PyTorch, {options.ranks} threads"
    calls = {ours: lambda: program(tokens), theirs: lambda: model(tokens, use_cache=False)}
    with torch.inference_mode():
        logits = calls[ours]().logits
        torch.testing.assert_close(logits, calls[theirs]().logits, rtol=1e-4, atol=1e-3)
        seconds = time_in_turns(calls, options.rounds)

    print(f"GPT-2 on {options.tokens} tokens, median of {options.rounds} calls:")
    medians = {name: statistics.median(samples) for name, samples in seconds.items()}
    for name, samples in seconds.items():
        spread = f"{min(samples) * 1e3:.1f} to {max(samples) * 1e3:.1f}"
        print(f"  {name:<20} {medians[name] * 1e3:7.1f} ms ({spread})")
    print(f"  shardc is {medians[theirs] / medians[ours]:.2f} times as fast")

    peak = peak_bytes_of_shard_run(program, tokens)
    needed = sum(parameter.nbytes for parameter in model.parameters()) + logits.nbytes
    print(
        f"Peak memory of shard-run: {peak / 2**20:.0f} MiB, "
        f"{peak / needed:.2f} times the weights and logits ({needed / 2**20:.0f} MiB)"
    )


if __name__ == "__main__":
    main()
