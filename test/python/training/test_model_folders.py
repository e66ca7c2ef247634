"""From a Hugging Face folder to a trainer on the meta device, and back to a folder."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import runpy
import sys
import weakref
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from torch import nn

import shardc
from shardc import Mesh, Shard
from shardc._torch.checkpoints import folder_writer

pytestmark = pytest.mark.cpu_only

EXAMPLE = Path(__file__).parents[3] / "examples/finetune.py"
IDS = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.temperature = nn.Parameter(torch.tensor(2.0, device="cpu"))

    def forward(self, ids):
        logits = self.model(ids, use_cache=False).logits / self.temperature
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    words = ["?", *sorted(set(EXAMPLE.with_suffix(".txt").read_text().split()))[-47:]]
    vocabulary = tokenizers.models.WordLevel({x: i for i, x in enumerate(words)}, unk_token="?")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=48,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).bfloat16()
    model.generation_config.eos_token_id = [2, 7]
    model.save_pretrained(folder)
    return folder


def read(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model


def start(base, adapt=lambda model: model):
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(base)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    module = Wrapper(adapt(model))
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-2)
    trainer = shardc.compile_training(
        module, (IDS,), Mesh(dp=2), optimizer=optimizer, param_placements={"*.weight": Shard(0)}
    )
    trainer.load_weights(base)
    torch.testing.assert_close(trainer.step(IDS), Wrapper(read(base))(IDS))
    trainer.step(IDS)
    return trainer


@pytest.fixture(scope="module")
def trainer(base):
    return start(base)


def holds_weights_of(folder, state):
    saved = read(folder).state_dict()
    return all(torch.equal(x, state[f"model.{name}"]) for name, x in saved.items())


def test_transformers_reads_what_is_saved(trainer, tmp_path, monkeypatch):
    instance, gathered = trainer.program._instance, []

    def get_weight(name, get=instance.get_weight):
        assert not any(tensor() is not None for tensor in gathered), "two weights are held at once"
        gathered.append(weakref.ref(tensor := get(name)))
        return tensor

    (tmp_path / "README.md").write_text("mine")
    for size, count in [(4000, 5), (4000, 5), (10**9, 1), (4000, 5)]:
        trainer.step(IDS)
        with monkeypatch.context() as patch:
            patch.setattr(instance, "get_weight", get_weight)
            trainer.save_pretrained(tmp_path, max_shard_bytes=size)
        assert holds_weights_of(tmp_path, trainer.state_dict())
        assert len(list(tmp_path.glob("*.safetensors"))) == count
        others = {x.name for x in tmp_path.iterdir() if not x.name.startswith("model")}
        assert others == {"README.md", "config.json", "generation_config.json"}
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert ("lm_head.weight" in index, "temperature" in index) == (False, True)
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "float32"
    assert read(tmp_path).generation_config.eos_token_id == [2, 7]

    state = trainer.state_dict()
    trainer.step(IDS)
    trainer.load_weights(tmp_path)
    torch.testing.assert_close(trainer.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [(4000, 4000), (10**9, 4000), (4000, 10**9)], ids=str)
def test_a_save_that_stops_at_any_moment_leaves_one_model(sizes, trainer, tmp_path, monkeypatch):
    """From the moment on, nothing reaches the folder, as if the process had been killed."""
    old = trainer.state_dict()
    trainer.step(IDS)
    new, outcomes = trainer.state_dict(), []
    for moment in itertools.count():
        trainer.program.update_weights(old)
        trainer.save_pretrained(tmp_path, max_shard_bytes=sizes[0])
        trainer.program.update_weights(new)
        calls = itertools.count()

        def until_moment(function, calls=calls, moment=moment):
            def call(*args, **kwargs):
                is_in_folder = str(args[0]).startswith(str(tmp_path))
                if is_in_folder and next(calls) >= moment:
                    raise KeyboardInterrupt
                return function(*args, **kwargs)

            return call

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for name in ("replace", "unlink"):
                patch.setattr(os, name, until_moment(getattr(os, name)))
            trainer.save_pretrained(tmp_path, max_shard_bytes=sizes[1])
            break
        outcomes.append(holds_weights_of(tmp_path, new))
        assert outcomes[-1] or holds_weights_of(tmp_path, old)
    assert outcomes == sorted(outcomes)
    assert (outcomes[0], outcomes[-1]) == (False, True)


def test_peft_reads_the_adapter(base, trainer, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], modules_to_save=["norm"])
    tuned = start(base, lambda model: peft.get_peft_model(model, config))
    tuned.save_pretrained(tmp_path)
    assert {x.name for x in tmp_path.iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
    }
    module = Wrapper(peft.PeftModel.from_pretrained(read(base), tmp_path))
    module.temperature.data = tuned.state_dict()["temperature"]
    torch.testing.assert_close(module.state_dict(), tuned.state_dict(), rtol=0, atol=0)
    assert all(x.any() for name, x in module.named_parameters() if "lora_" in name)
    torch.testing.assert_close(tuned.step(IDS), module(IDS))
    with pytest.raises(shardc.Error, match="would apply the adapter there"):
        trainer.save_pretrained(tmp_path)


def test_a_save_does_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_writer, "_LOCK_SECONDS", 0)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    with pytest.raises(shardc.Error, match="another save or load"), folder_writer._locked(tmp_path):
        pass
    os.close(descriptor)


@pytest.mark.filterwarnings("error::shardc.GatherWarning")
def test_the_example_trains_and_resumes_on_another_mesh(base, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        line = ["--model", base, "--output", tmp_path / "out", "--length", 8, "--lr", 1e-2]
        monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, [*line, *arguments])])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return re.findall(r"\| (\d+)/\d+", capsys.readouterr().err)

    assert (
        run("--mesh", "dp=2", "--steps", 3, "--microbatches", 2, "--memory-limit", 1e6)[-1] == "3"
    )
    assert run("--mesh", "tp=2", "--steps", 6)[0] == "3"

    example, reference = runpy.run_path(str(EXAMPLE)), read(base)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    rows = example["read_rows"](EXAMPLE.with_suffix(".txt"), tokenizer, 8)
    optimizer = torch.optim.AdamW(reference.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=4)
    for step in range(6):
        optimizer.zero_grad()
        example["Loss"](reference)(example["draw_batch"](rows, 4 * step, 4)).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
    tuned = read(tmp_path / "out").state_dict()
    torch.testing.assert_close(tuned, reference.state_dict(), rtol=0, atol=2e-4)

    (data := tmp_path / "data.jsonl").write_text(
        '{"text": "the"}\r\n\r\n{"txt": 1}\r\n', "utf-8-sig"
    )
    with pytest.raises(SystemExit, match=r'data.jsonl:3: it has neither "text" nor "messages"'):
        run("--data", data)
