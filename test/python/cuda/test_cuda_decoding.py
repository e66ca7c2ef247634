"""What decoding asks of the driver and of NCCL, counted on their stand-ins."""

import collections
import ctypes
import functools

import pytest
import torch
import transformers

import shardc
from shardc import Mesh
from shardc._core.toolchain import find_built

# They name their targets themselves.
pytestmark = pytest.mark.cpu_only

FUNCTIONS = (
    *("cuGraphLaunch", "cuLaunchKernel", "cuStreamBeginCapture", "cuCtxPushCurrent"),
    *("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync"),
    *("cuEventQuery", "cuStreamQuery"),
)


@pytest.fixture
def count_calls(stand_in_driver):
    """Gives a function that counts the calls which `action` makes."""
    driver, nccl = stand_in_driver, ctypes.CDLL(str(find_built("test/stand-ins/libnccl.so.2")))
    driver.standInCountCalls.restype = nccl.standInCountNcclCalls.restype = ctypes.c_int64

    def read():
        counts = {name: driver.standInCountCalls(name.encode()) for name in FUNCTIONS}
        totals = {"all": driver.standInCountCalls(None), "nccl": nccl.standInCountNcclCalls(None)}
        return collections.Counter(counts | totals)

    def count(action):
        before = read()
        action()
        return read() - before

    return count


@pytest.fixture(scope="module")
def start_llama(tmp_path_factory):
    """Gives a function that starts ranks which have no graphs yet, and PyTorch's model."""
    folder, model = tmp_path_factory.mktemp("llama"), build_llama()
    model.save_pretrained(folder)

    @functools.cache
    def compile_for(ranks):
        path, options = folder / f"{ranks}.shard", {"max_batch": 2, "max_length": 300}
        shardc.compile_language_model(model, Mesh(tp=ranks), target="cuda", **options).save(path)
        return path

    return lambda ranks: (shardc.load_language_model(compile_for(ranks), folder), model)


def build_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_step_is_one_graph_launch_on_each_rank(start_llama, count_calls, ranks):
    compiled, model = start_llama(ranks)
    tokens = compiled.prefill([[3, 1, 4]]).tolist()

    def step():
        tokens.extend(compiled.decode(tokens[-1:], [len(tokens) + 2]).tolist())

    eager, _, replay = (count_calls(step) for _ in range(3))
    assert tokens == greedy(model, [3, 1, 4], 4)
    assert eager["cuLaunchKernel"] > 10 * ranks
    assert (eager["nccl"] > 0) == (ranks > 1)

    # The polls of the wait and of NCCL's watchdog depend on timing, as do the watchdog's pushes.
    polls, pushes, total = (replay.pop(x) for x in ("cuEventQuery", "cuCtxPushCurrent", "all"))
    assert replay == dict.fromkeys(
        ("cuGraphLaunch", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"), ranks
    )
    assert total - polls - 2 * pushes <= 7 + 7 * ranks
    assert ranks > 1 or pushes == 1


@pytest.mark.parametrize("ranks", [1, 2])
def test_generate_passes_tokens_on_within_the_gpus(start_llama, count_calls, ranks):
    compiled, model = start_llama(ranks)
    prompts, outputs = [[3, 1, 4], [2, 7]], []
    counts = count_calls(lambda: outputs.extend(compiled.generate(prompts, 6, stop_tokens=())))
    assert outputs == [greedy(model, prompt, 6) for prompt in prompts]
    assert counts["cuGraphLaunch"] == 4 * ranks

    # By the third time, the step with the prompts replays too.
    compiled.generate(prompts, 6, stop_tokens=())
    counts = count_calls(lambda: compiled.generate(prompts, 6, stop_tokens=()))
    assert counts["cuGraphLaunch"] == 6 * ranks
    assert counts["cuLaunchKernel"] == counts["cuStreamBeginCapture"] == 0

    # The step that takes a stop token is enqueued before the host has read that token.
    end = next(i for i in range(1, 5) if outputs[0][i] not in outputs[0][:i])
    before = compiled.computed_tokens
    assert compiled.generate(prompts[:1], 6, stop_tokens=[outputs[0][end]]) == [
        outputs[0][: end + 1]
    ]
    assert compiled.computed_tokens - before == 3 + end + 1


def test_a_row_that_stops_takes_the_next_prompt(start_llama, stand_in_driver):
    compiled, model = start_llama(1)
    prompts = [[5], [2, 7], [9, 8, 1], [4]]
    whole = [greedy(model, prompt, 6) for prompt in prompts]
    stops = {whole[0][2], whole[2][1]}
    ends = [next((i + 1 for i, x in enumerate(row) if x in stops), 6) for row in whole]
    assert min(ends) < max(ends)
    expected = [row[:end] for row, end in zip(whole, ends, strict=True)]
    assert compiled.generate(prompts, 6, stop_tokens=stops) == expected


def test_generate_crosses_from_one_bucket_to_the_next(start_llama, stand_in_driver):
    compiled, model = start_llama(1)
    prompt = torch.randint(50, (253,), generator=torch.Generator().manual_seed(0)).tolist()
    assert compiled.generate([prompt], 7, stop_tokens=()) == [greedy(model, prompt, 7)]
