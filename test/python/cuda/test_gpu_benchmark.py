"""Rehearses the GPU benchmark at its small sizes, on the stand-ins."""

import pytest
import torch

from gpu import llama
from gpu.bench import MODES, Bench
from gpu.measure import Figure, measure
from gpu.rows import list_rows
from gpu.table import format_table

pytestmark = pytest.mark.targets("cuda")


def rehearse(row, modes=(), **options):
    workload, figures = list_rows(is_small=True)[row](), []
    workload.compile()
    measure(workload, Bench("cpu", is_small=True), modes, figures.append, **options)
    return {figure.name: figure for figure in figures}


@pytest.mark.parametrize(
    "row",
    [
        "layer_norm-768",
        "cross_entropy-50257",
        "attention-backward-2048",
        "train-gpt2",
        "prefill-1b",
        "decode-8b-8",
    ],
)
def test_all_contenders_agree(row):
    figures = rehearse(row, ["default"])
    assert [x.problem for x in figures.values() if x.problem] == []
    assert [*figures] == ["limit", "eager", "shardc", "compile default", "compile default, graph"]


def test_a_wrong_result_gets_no_time(monkeypatch):
    """shardc is told of other rotary frequencies than PyTorch uses."""
    monkeypatch.setattr(llama, "ROPE_THETA", 100.0)
    figures = rehearse("decode-1b-1")
    assert figures["shardc"].problem.startswith("logits is off by")
    assert figures["shardc"].seconds is None


def test_a_contender_that_fails_leaves_the_others(monkeypatch):
    monkeypatch.setattr(Bench, "capture", lambda *_: 1 / 0)
    figures = rehearse("softmax-1024", ["max-autotune", "default"], profile=True)
    assert figures["compile default"].problem.startswith("ZeroDivisionError")
    assert figures["shardc"].seconds
    assert "in all" in figures["profile of shardc"].remark


def test_inductor_knows_the_options():
    for options in MODES.values():
        assert options.keys() <= {*torch._inductor.list_options()}


def test_the_limits_follow_from_the_published_sizes():
    rows = list_rows(is_small=False)
    # Llama 3.1 8B has 8,030,261,248 parameters. A token reads one row of the embedding.
    weights, cache = 2 * (8_030_261_248 - 128_256 * 4096), 1024 * 128 * 1024
    assert rows["decode-8b-8"]().bytes == pytest.approx(weights + 8 * cache, rel=1e-4)
    assert rows["decode-1b-1"]().bytes == pytest.approx(2 * 1_235_814_400 + cache / 4, rel=1e-4)
    assert rows["train-gpt2"]().bytes == 24 * 124_439_808


def test_the_table_compares_with_the_best_mode():
    times = {"limit": 5, "eager": 20, "shardc": 8, "compile a": 16, "compile a, graph": 10}
    figures = [Figure(name, time / 1e3) for name, time in times.items()]
    table = format_table({"row": [*figures, Figure("compile b", problem="no\nmemory")]})
    *_, line, _, problem = table.splitlines()
    assert line.replace(" ", "") == "|row|5.000|8.000|20.000|10.000|62%|1.25x|"
    assert problem == "FAILED row, compile b: no"
