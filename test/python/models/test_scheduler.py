"""The request scheduler on real models. test/Generation has its policies, on a fake one."""

import functools
import lzma
import os
import platform
import random
import re
import subprocess
from pathlib import Path

import pytest
import torch

import shardc
from served_models import VOCABULARY, build, greedy, next_logits, prompts_of
from shardc import Mesh
from shardc._core.toolchain import find_built
from shardc._llm.scheduler import QueueFull, Scheduler

pytestmark = pytest.mark.cpu_only

SOAK_REQUESTS = int(os.environ.get("SHARDC_TEST_SOAK_REQUESTS", "300"))


@functools.cache
def start(replicas):
    """Each replica's cache holds one sequence of full length, and a little more."""
    model = build(heads=2, groups=2, layers=1)
    mesh = Mesh(tp=2) if replicas == 1 else Mesh(dp=replicas)
    options = {"max_batch": 4, "max_length": 128, "cache_tokens": 160 * replicas}
    return shardc.compile_language_model(model, mesh, **options), model


def count_computed(compiled, prompts, count, model):
    before = compiled.computed_tokens
    assert compiled.generate(prompts, count) == [greedy(model, x, count) for x in prompts]
    return compiled.computed_tokens - before


@pytest.mark.parametrize("replicas", [1, 2])
def test_prompts_share_a_cache_that_is_too_small(replicas):
    compiled, model = start(replicas)
    prompts = prompts_of(1, 30, 3, 2, 59)
    count_computed(compiled, prompts, 70, model)
    assert compiled._scheduler.statistics().preemptions > 0


def test_prefixes_are_computed_once():
    compiled, model = start(1)
    [first] = prompts_of(60)
    assert count_computed(compiled, [first], 8, model) == 60 + 7
    second = first + greedy(model, first, 8) + [7, 8]
    assert count_computed(compiled, [second], 1, model) == len(second) - 64
    assert count_computed(compiled, prompts_of(66) * 3, 1, model) == 66 + 2 + 2


def test_whatever_else_changes_the_instance_drops_the_prefixes():
    compiled, model = start(1)
    prompts, other = prompts_of(70), build(heads=2, groups=2, layers=1)
    other.model.layers[0].self_attn.v_proj.weight.neg_()
    assert greedy(other, prompts[0], 4) != greedy(model, prompts[0], 4)
    count_computed(compiled, prompts, 4, model)
    compiled.prefill(prompts_of(128))
    assert count_computed(compiled, prompts, 4, model) == 73
    for weights in (other, model):
        compiled.program.update_weights(weights.state_dict())
        assert count_computed(compiled, prompts, 4, weights) == 73


def test_prompt_i_draws_with_seed_plus_i():
    compiled, _ = start(1)
    draw = functools.partial(compiled.generate, max_new_tokens=9, temperature=3.0)
    together = draw([[1, 2]] * 6, seed=-2)
    assert together == [draw([[1, 2]], seed=seed)[0] for seed in range(-2, 4)]
    assert len(set(map(tuple, together))) == 6
    assert together[2][0] == compiled.prefill([[1, 2]], temperature=3.0, seed=0)


def test_each_setting_reaches_the_model():
    compiled, model = start(1)
    prompt = [3, 1, 4]
    expected = greedy(model, prompt, 12)
    for narrowest in ({"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}):
        assert compiled.generate([prompt], 12, temperature=9.0, **narrowest) == [expected]
    ids = torch.tensor([prompt])
    penalized = model.generate(ids, max_new_tokens=12, repetition_penalty=0.2)[0, 3:].tolist()
    assert compiled.generate([prompt], 12, repetition_penalty=0.2) == [penalized] != [expected]
    # A large reward repeats the first token for ever.
    for name in ("presence_penalty", "frequency_penalty"):
        assert compiled.generate([prompt], 12, **{name: -1e3}) == [expected[:1] * 12] != [expected]

    [tokens], [logprobs] = compiled.generate([prompt], 4, temperature=2.0, logprobs=True)
    wanted = next_logits(model, [prompt + tokens[:i] for i in range(4)]).log_softmax(1)
    assert logprobs == pytest.approx(wanted[range(4), tokens].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature must be finite and at least 0, not -1"),
        ({"temperature": "1"}, "temperature must be a number"),
        ({"top_k": 1.5}, "top_k must be an integer"),
        ({"top_p": float("nan")}, "top_p must be from 0 to 1"),
        ({"repetition_penalty": 0}, "repetition_penalty must be finite and above 0"),
        ({"seed": 2**63 - 1}, "prompt 1: seed must fit"),
        ({"stop_tokens": 3}, "stop_tokens must be a list"),
    ],
)
def test_a_bad_setting_leaves_no_request_behind(options, message):
    compiled, model = start(1)
    with pytest.raises(shardc.Error, match=message):
        compiled.generate([[1], [2]], 5, **options)
    assert count_computed(compiled, [[3]], 2, model) == 2


def test_ctrl_c_cancels_and_leaves_the_model_usable(monkeypatch):
    compiled, model = start(1)
    step = Scheduler.step

    def step_and_interrupt(scheduler):
        step(scheduler)
        raise KeyboardInterrupt

    monkeypatch.setattr(Scheduler, "step", step_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled.generate(prompts_of(5, 6, 7, 8, 9), 100)
    monkeypatch.undo()
    assert count_computed(compiled, [[3]], 2, model) == 2


def test_a_served_model_reports_alternatives_and_a_full_queue():
    compiled, model = start(1)
    with compiled._serving() as scheduler:
        with pytest.raises(shardc.Error, match="being served"):
            compiled.generate([[1]], 1)
        with pytest.raises(shardc.Error, match="has a scheduler already"):
            Scheduler(compiled.program._instance)
        scheduler.submit([3, 1, 4], 1, logprobs=3)
        [update] = scheduler.poll(60)
    values, tokens = next_logits(model, [[3, 1, 4]])[0].log_softmax(0).topk(3)
    assert (update.tokens, update.finish_reason) == (tokens[:1].tolist(), "length")
    assert dict(*update.top_logprobs) == pytest.approx(
        dict(zip(tokens.tolist(), values.tolist(), strict=True)), abs=1e-4
    )
    with pytest.raises(shardc.Error, match="has stopped"):
        scheduler.submit([1], 1)

    stepped = Scheduler(compiled.program._instance, max_waiting=1)
    for _ in range(4 + 1):
        stepped.submit([1], 1)
    with pytest.raises(QueueFull):
        stepped.submit([1], 1)
    stepped.stop()
    assert [update.finish_reason for update in stepped.poll()] == ["cancelled"] * 5


def read_resident_kib():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_many_requests_with_cancellations_lose_no_page():
    """SHARDC_TEST_SOAK_REQUESTS=10000 makes it a soak test."""
    compiled, _ = start(1)
    rng, stems = random.Random(0), prompts_of(100, 100, 100)
    kinds = []
    for seed in range(40):
        prompt = [*rng.choice(stems)[: rng.choice([1, 20, 28, 40, 60, 90])], seed]
        options = {"seed": seed, "temperature": seed % 2, "stop_tokens": range(0, VOCABULARY, 50)}
        count = rng.choice([1, 2, 5, 12, 38])
        # Alone, and with an empty cache.
        compiled._close_scheduler()
        kinds.append((prompt, count, options, compiled.generate([prompt], count, **options)[0]))

    def serve(scheduler, count):
        # What each open request has yet to get.
        owed = {}
        while count or owed:
            while count and len(owed) < 12:
                prompt, length, options, alone = rng.choice(kinds)
                owed[scheduler.submit(prompt, length, **options)], count = alone, count - 1
            for update in scheduler.poll(60) or pytest.fail("the scheduler is stuck"):
                rest = owed.pop(update.request)
                assert update.tokens == rest[: len(update.tokens)]
                if update.finish_reason is None:
                    owed[update.request] = rest[len(update.tokens) :]
                elif update.finish_reason != "cancelled":
                    assert update.tokens == rest
                if update.finish_reason and owed and rng.random() < 0.2:
                    scheduler.cancel(rng.choice(list(owed)))
        return read_resident_kib()

    with compiled._serving() as scheduler:
        warm, later = serve(scheduler, SOAK_REQUESTS // 5), serve(scheduler, SOAK_REQUESTS)
        statistics = scheduler.statistics()
    print(f"resident KiB: {warm}, and {later} after {SOAK_REQUESTS} more requests; {statistics}")
    assert statistics.free_pages == statistics.pages
    assert statistics.reused_tokens > 0
    assert statistics.preemptions > 0 or SOAK_REQUESTS < 5000
    assert later - warm < 1024


@pytest.mark.parametrize("migrates", [False, True], ids=["as_it_is", "migrated"])
def test_a_language_model_of_the_first_release_still_generates(tmp_path, migrates):
    """The file has only `prefill` and `decode`, a dense cache, and logits.

    The first release's Python package wrote its module, for this model's configuration with
    Mesh(tp=2), max_batch=3, max_length=24 and max_prompt=12. Its code is from a later
    `shard-compile --cpu=x86-64`, so it is format-1.shard that tests that release's own files.
    """
    path, stored = tmp_path / "old.shard", "Format/dense-cache-llama.shard.xz"
    path.write_bytes(lzma.decompress((Path(__file__).parents[2] / stored).read_bytes()))
    if migrates:
        subprocess.run([find_built("bin/shard-compile"), path], check=True)
    elif platform.machine() != "x86_64":
        pytest.skip("the file has code for x86-64")
    model = build(heads=2, groups=2, layers=1)
    model.save_pretrained(tmp_path / "checkpoint")
    compiled = shardc.load_language_model(path, tmp_path / "checkpoint")

    prompts, stops = prompts_of(12, 1, 5, 7, 2, 9, 3), range(0, VOCABULARY, 9)
    expected = [greedy(model, prompt, 13) for prompt in prompts]
    assert compiled.generate(prompts, 13) == expected
    for tokens in expected:
        del tokens[next((i + 1 for i, x in enumerate(tokens) if x in stops), 13) :]
    assert len(set(map(len, expected))) > 2
    assert compiled.generate(prompts, 13, stop_tokens=stops) == expected

    drawn, _ = compiled.prefill([[1, 2]] * 3, temperature=4.0, seed=[5, 6, 7])
    assert compiled.generate([[1, 2]] * 3, 1, temperature=4.0, seed=5) == drawn[:, None].tolist()
    for options in ({"top_k": 2, "temperature": 1}, {"repetition_penalty": 2}, {"logprobs": True}):
        with pytest.raises(shardc.Error, match=r"earlier release.*compile the model again"):
            compiled.generate([[1]], 1, **options)
