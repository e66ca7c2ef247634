"""Calls a language model's `step` entry point, as a scheduler would."""

import json

import torch

NEUTRAL = {
    "prompt_lengths": 1,
    "seeds": 0,
    "temperatures": 0.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalties": 1.0,
    "presence_penalties": 0.0,
    "frequency_penalties": 0.0,
}
SWITCHES = ("with_penalties", "with_filters", "with_temperature", "with_logprobs", "top_logprobs")


def metadata_of(compiled):
    return json.loads(compiled.program._executable.metadata)


def step_inputs(*replicas, outputs=None, padding=0, **changes):
    """Each replica has a list of (new tokens, length with them, pages). A setting is for all."""
    count = max(map(len, replicas))
    replicas = [[*x, *[([], 0, [])] * (count - len(x))] for x in replicas]
    flat = [[token for new, _, _ in x for token in new] for x in replicas]
    width, blocks = max(map(len, flat)) + padding, max(len(y[2]) for x in replicas for y in x)
    inputs = {
        "tokens": [x + [10**6] * (width - len(x)) for x in flat],
        "counts": [[len(y[0]) for y in x] for x in replicas],
        "lengths": [[y[1] for y in x] for x in replicas],
        "block_table": [[y[2] + [-5] * (blocks - len(y[2])) for y in x] for x in replicas],
        **NEUTRAL,
        **dict.fromkeys(SWITCHES, 0),
    }
    inputs = {name: torch.as_tensor(x) for name, x in (inputs | changes).items()}
    shape = len(replicas), count if outputs is None else outputs
    return inputs | {name: inputs[name].expand(shape).contiguous() for name in NEUTRAL}


def step(compiled, *replicas, **options):
    """Returns next, logprobs, top_tokens and top_logprobs."""
    return compiled.program.entry("step")(**step_inputs(*replicas, **options))
