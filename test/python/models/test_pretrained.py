"""Pretrained language models, straight from their checkpoints."""

import json
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardc
from launchers import SCRIPTS, mpirun, run
from shardc import Mesh
from shardc._torch.checkpoints.hub import find_checkpoint

TEXT = (
    "Long before the first bridge was built, the people of the valley crossed the river on a "
    "ferry, which an old man and his daughter rowed from dawn until dusk. One winter morning they"
)
NEW_TOKENS = 64


def greedy(model, prompts):
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    options = {"do_sample": False, "eos_token_id": [], "pad_token_id": 0}
    output = model.generate(ids, attention_mask=mask, max_new_tokens=NEW_TOKENS, **options)
    return output[:, width:].tolist()


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_greedy_tokens_are_those_of_transformers(name, tmp_path):
    tokens = AutoTokenizer.from_pretrained(name).encode(TEXT)
    prompts = [tokens[:length] for length in (1, 7, len(tokens))]
    expected = greedy(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), prompts)

    compiled = shardc.compile_language_model(name, Mesh(tp=2), max_batch=2, max_length=128)
    assert compiled.generate(prompts, NEW_TOKENS, stop_tokens=()) == expected

    compiled.save(tmp_path / "model.shard")
    arguments = [find_checkpoint(name), json.dumps(prompts), str(NEW_TOKENS)]
    command = [sys.executable, SCRIPTS / "generate.py", *arguments]
    status, output = run(tmp_path, mpirun([command] * 2))
    assert status == 0, output
    for rank in range(2):
        assert json.loads((tmp_path / f"tokens{rank}.json").read_text()) == expected


COMPILE_A_LARGE_MODEL = """
import pathlib, re, shardc, transformers
config = transformers.LlamaConfig(
    num_hidden_layers=2, hidden_size=8192, intermediate_size=28672, vocab_size=128256
)
model = shardc.compile_language_model(config, shardc.Mesh(tp=2), max_batch=1, max_length=64)
peak = re.search(r"VmHWM:\\s*(\\d+) kB", pathlib.Path("/proc/self/status").read_text())[1]
print(2 * model.program.parameter_bytes, int(peak) * 1024)
"""


@pytest.mark.cpu_only
def test_compiling_holds_no_weights():
    output = subprocess.check_output([sys.executable, "-c", COMPILE_A_LARGE_MODEL])
    weight_bytes, peak_bytes = map(int, output.split())
    assert peak_bytes < weight_bytes / 8
