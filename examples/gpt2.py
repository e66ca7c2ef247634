"""Runs pretrained GPT-2, unedited, with its weights split over several ranks."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardc
from shardc import Mesh, Shard

MODEL = "openai-community/gpt2"

# The compiler works out the rest: where to cut the fused QKV, the biases, and the collectives.
PLAN = {
    "*.wte.weight": Shard(0),
    "*.c_attn.weight": Shard(1),
    "*.c_fc.weight": Shard(1),
    "*.c_proj.weight": Shard(0),
}

# As a share of the largest logit. Summing in another order stays well below it.
TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--prompt", default="The Eiffel Tower is in the city of")
    options = parser.parse_args()
    mesh = Mesh(tp=options.ranks)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval().requires_grad_(False)
    tokens = torch.tensor([tokenizer.encode(options.prompt)])
    if not 0 < tokens.numel() <= model.config.n_positions:
        parser.error(f"the prompt must have 1 to {model.config.n_positions} tokens")

    program = shardc.compile(
        model, (tokens,), mesh, kwargs={"use_cache": False}, param_placements=PLAN
    )
    logits, expected = program(tokens).logits, model(tokens).logits

    print(f"{len(program.collectives)} collectives on {mesh}:")
    for collective, count in Counter(program.collectives).items():
        size, place = collective.input_bytes, Path(collective.location).name
        print(f"{count:4} x {collective.kind} of {size} bytes at {place}")
        print(f"       {collective.reason}")
    share = program.parameter_bytes / sum(parameter.nbytes for parameter in model.parameters())
    error, largest = (logits - expected).abs().max(), expected.abs().max()
    print(f"Weights on the busiest rank: {program.parameter_bytes / 2**20:.0f} MiB ({share:.0%})")
    print(f"Largest error against PyTorch: {error:.1e}, in logits up to {largest:.0f}")
    print(f"Prediction: {options.prompt}[{tokenizer.decode(int(logits[0, -1].argmax()))}]")
    if not error <= TOLERANCE * largest:
        sys.exit("error: the logits differ from PyTorch's")


if __name__ == "__main__":
    try:
        main()
    except shardc.Error as error:
        sys.exit(f"error: {error}")
