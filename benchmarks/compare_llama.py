"""Times SmolLM2 in shardc and in llama.cpp on the same two cores, in turns, and compares errors."""

import argparse
import os
import re
import statistics
import time
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import shardc
from llama.peer import Llama, build_llama
from shardc._torch.checkpoints.hub import find_checkpoint

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORES, PROMPT, GENERATED = 2, 512, 64
# The text on which errors are measured.
SEQUENCES, LENGTH = 8, 128
# For each format, llama.cpp's type and our options.
FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "f32": ("f32", {}),
    "f16": ("f16", {"dtype": torch.float16}),
    "int8": ("q8_0", {"quantize": "int8"}),
    "int4": ("q4_0", {"quantize": "int4"}),
}


def read_tokens() -> torch.Tensor:
    """The beginnings of the longest topics of Python's language reference."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    texts = sorted(dict.fromkeys(topics.values()), key=len)[-SEQUENCES:]
    return torch.tensor([tokenizer.encode(text[: 16 * LENGTH])[:LENGTH] for text in texts])


def measure_divergence(exact: torch.Tensor, logits: torch.Tensor) -> float:
    """The mean KL divergence for a token."""
    total = 0.0
    for want, got in zip(exact, logits, strict=True):
        want, got = want.double().log_softmax(1), got.double().log_softmax(1)
        total += (want.exp() * (want - got)).sum(1).mean().item()
    return total / len(exact)


def compute_logits(model: shardc.LanguageModel, tokens: torch.Tensor) -> torch.Tensor:
    steps = [model.prefill(tokens[:, :1])[1]]
    steps += [model.decode(tokens[:, at], [at] * len(tokens))[1] for at in range(1, LENGTH)]
    return torch.stack(steps, 1)


def time_ours(model: shardc.LanguageModel) -> list[float]:
    """As `Llama.time`. Each prompt is new, so none is found in the cache."""
    rates = []
    for length, count in ((PROMPT, 1), (1, GENERATED)):
        prompt = torch.randint(model.vocab_size, (length,)).tolist()
        start = time.perf_counter()
        model.generate([prompt], count, stop_tokens=())
        rates.append(max(length, count) / (time.perf_counter() - start))
    return rates


def compare_speed(ours: shardc.LanguageModel, llama: Llama, path: Path, rounds: int) -> list[str]:
    time_ours(ours)
    turns = defaultdict(list)
    for _ in range(rounds):
        for flash in (True, False):
            turns["ours"].append(time_ours(ours))
            turns[str(flash)].append(llama.time(path, PROMPT, GENERATED, flash))
    medians = {
        name: list(map(statistics.median, zip(*x, strict=True))) for name, x in turns.items()
    }
    cells = []
    for own, *theirs in zip(medians.pop("ours"), *medians.values(), strict=True):
        cells += [f"{own:.0f}", f"{max(theirs):.0f}", f"{own / max(theirs):.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all of: {', '.join(FORMATS)}")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that each one takes")
    parser.add_argument("--build", type=Path, help="a build folder of llama.cpp to use")
    default = Path(__file__).parents[1] / "build/llama"
    parser.add_argument("--folder", type=Path, default=default, help="for builds and GGUF files")
    options = parser.parse_args()
    if unknown := set(options.formats) - FORMATS.keys():
        parser.error(f"there is no format named {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be positive")

    options.folder.mkdir(parents=True, exist_ok=True)
    llama = Llama(options.build or build_llama(options.folder), options.folder.absolute(), CORES)
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(1)
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"Cores {cores} of {names[0] if names else os.uname().machine}")

    tokens, checkpoint = read_tokens(), find_checkpoint(MODEL)
    with torch.no_grad():
        reference = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        exact = reference(tokens).logits
    del reference

    print("| Format | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio | KL | llama.cpp |")
    for name in options.formats or FORMATS:
        kind, own = FORMATS[name]
        path = llama.convert(checkpoint, kind)
        ours = shardc.compile_language_model(
            MODEL,
            shardc.Mesh(tp=1),
            threads=CORES,
            max_batch=SEQUENCES,
            max_length=2 * PROMPT,
            logits=True,
            **own,
        )
        cells = compare_speed(ours, llama, path, options.rounds)
        theirs = (llama.compute_logits(path, tokens.numpy(), flash) for flash in (True, False))
        cells.append(f"{measure_divergence(exact, compute_logits(ours, tokens)):.2g}")
        cells.append(f"{min(measure_divergence(exact, torch.from_numpy(x)) for x in theirs):.2g}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
