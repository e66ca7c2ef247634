"""The hand-written modules of the examples and the manual, through the tools."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from kernel_graph import compile_text, run_tool
from safetensors.torch import load_file, save_file

import shardc

ROOT = Path(__file__).parents[2]
MODULES = [
    block
    for block in re.findall(r"```mlir\n(.*?)```", (ROOT / "docs/mlir.md").read_text(), re.DOTALL)
    if "func.func" in block
]


def softmax():
    x = torch.randn(8, 50257) * 5
    return {"arg0": x}, {"result0": x.softmax(1)}


def layer_norm():
    x, weight, bias = torch.randn(5, 1000) + 3, torch.randn(1000), torch.randn(1000)
    expected = F.layer_norm(x, (1000,), weight, bias)
    return {"arg0": x, "arg1": weight, "arg2": bias}, {"result0": expected}


def nll_loss():
    scores, labels = torch.randn(7, 1001), torch.tensor([0, 1000, -100, 500, 501, -100, 7])
    return {"scores": scores, "labels": labels}, {"loss": F.nll_loss(scores, labels)}


@pytest.mark.parametrize("example", [softmax, layer_norm, nll_loss])
@pytest.mark.parametrize("partition_first", [False, True])
def test_example(example, partition_first, tmp_path):
    source, program = ROOT / f"examples/mlir/{example.__name__}.mlir", tmp_path / "m.shard"
    if partition_first:
        run_tool("shard-opt", source, "--spmd-partition", "-o", tmp_path / "local.mlir")
        source = tmp_path / "local.mlir"
    run_tool("shard-compile", source, "-o", program)
    inputs, expected = example()
    save_file(inputs, tmp_path / "in")
    run_tool("shard-run", program, "--inputs", tmp_path / "in", "--outputs", tmp_path / "out")

    torch.testing.assert_close(load_file(tmp_path / "out"), expected)
    (collective,) = shardc.load(program).collectives
    assert collective.input_bytes < 1024


@pytest.mark.parametrize("module", MODULES, ids=range(len(MODULES)))
def test_module_in_the_manual_compiles(module, tmp_path):
    assert compile_text(module, tmp_path).stat().st_size > 0
