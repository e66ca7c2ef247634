"""Prints ops.md, from the ops' definitions, their verifiers and rules, and the importer."""

import re
import subprocess
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shardc._core.toolchain import find_built
from shardc._torch.convert.ops import CONVERTERS
from shardc._torch.decompositions.registry import DECOMPOSITIONS, EARLY_DECOMPOSITIONS

ROOT = Path(__file__).parents[1]
INTEGERS = ["i1", "i8", "i16", "i32", "i64"]
FLOATS = ["f16", "bf16", "f32", "f64"]
COMBINERS = ["sum", "avg", "max", "min", "prod"]
COSTS = {
    "reduced": "a partial result",
    "summarized": "summaries",
    "windowed": "halos",
    "whole": "a reshard",
}
UPSTREAM_SUMMARIES = {
    "arith.mulf": "Stands for every elementwise op of `arith` and `math`",
    "arith.addf": "Stands for sums, differences, negation, and scaling by a constant",
}

INTRODUCTION = """\
# Ops

<!-- Generated: .venv/bin/python docs/generate_ops.py > docs/ops.md -->

Every op takes every placement. What differs is the cost.

## What splitting costs

Each row is one use of an op, with a letter for each dimension of its operands and results. `b*c`
is a dimension of two factors. Splitting a letter is free unless the row names one of these:

| Cost | Means |
|---|---|
| a partial result | One all-reduce or reduce-scatter, put off while the users keep it partial. |
| summaries | One collective of a few numbers a row. |
| halos | One exchange of what a rank reads beyond its part, or none if no rank does. |
| a reshard | The split moves to another dimension, or the tensor is gathered. |

Along a dimension that an input's axis splits, `nn.slice` and `nn.concat` cost halos instead of a
reshard, and a slice of one index costs a partial result.

The last column says which partial values pass through the op with no communication.
[Partitioning](partitioning.md#rules) explains the rules, and `shard-opt --nn-describe-rules` shows
those of your own module.

| Op | Does | Dtypes | Dimensions | Costs | Keeps partial |
|---|---|---|---|---|---|"""

PYTORCH_INTRODUCTION = """
## From PyTorch

These ATen ops have a converter, in the named file of `python/shardc/_torch/convert/ops`. PyTorch's
decompositions reduce [many more](python.md#ops) to them. Pooling, interpolation, pad,
flip and roll become `nn.window`.

| File | ATen ops |
|---|---|"""

DECOMPOSITIONS_INTRODUCTION = """
These are written in terms of other ATen ops, in `python/shardc/_torch/decompositions`:
"""


def read_summaries() -> dict[str, str]:
    """Markers have no tensors, and so no rule."""
    definition = re.compile(
        r'^def NN_\w+Op\s*: (?!NN_MarkerOp)\w+<"(\w+)".*?let summary = "(.*?)"', re.M | re.S
    )
    files = (ROOT / "include/shardc/Dialect/NN/IR").glob("*.td")
    found = (match for file in files for match in definition.findall(file.read_text()))
    return {f"nn.{name}": summary for name, summary in found} | UPSTREAM_SUMMARIES


def describe(functions: list[str]) -> dict[str, tuple[str, str]]:
    """The op and the rule in each function that verifies, by the function's name."""
    printed = subprocess.run(
        [find_built("bin/shard-opt"), "--split-input-file", "--nn-describe-rules"],
        input="\n// -----\n".join(functions),
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    found = re.findall(r'@(\w+)\(.*\n.*? = ([\w.]+).*rule = "(.*?)"', printed)
    return {name: (op, rule) for name, op, rule in found}


def format_dtypes(dtypes: list[str]) -> str:
    groups = {"all": INTEGERS + FLOATS, "floats": FLOATS}
    return next((name for name, group in groups.items() if dtypes == group), ", ".join(dtypes))


def format_rule(rule: str) -> list[str]:
    dimensions = re.match(r"\((.*?)\) -> \((.*?)\)", rule)
    assert dimensions
    kinds = re.findall(rf"({'|'.join(COSTS)})\((.*?)\)", rule)
    passed = list(dict.fromkeys(re.findall(r"passes (\w+)", rule)))
    return [
        f"`{f'{dimensions[1]} -> {dimensions[2]}'.strip()}`",
        "; ".join(f"`{letters}`: {COSTS[kind]}" for kind, letters in kinds),
        "all" if passed == COMBINERS else ", ".join(passed),
    ]


def list_rules() -> Iterator[str]:
    examples = (ROOT / "test/Dialect/NN/describe-rules.mlir").read_text()
    functions = re.findall(r"^func\.func.*?^}", examples, re.M | re.S)
    rules, summaries = describe(functions), read_summaries()
    if missing := summaries.keys() - {op for op, _ in rules.values()}:
        raise SystemExit(f"describe-rules.mlir has no function for {', '.join(sorted(missing))}")

    by_dtype = {
        dtype: describe([function.replace("f32", dtype) for function in functions])
        for dtype in INTEGERS + FLOATS
    }
    for function, (name, (op, rule)) in zip(functions, rules.items(), strict=True):
        dtypes = [dtype for dtype, accepted in by_dtype.items() if name in accepted]
        title = f"`{op}`" if op.endswith(f".{name}") or op in UPSTREAM_SUMMARIES else None
        cells = [
            title or f"`{op}`, {name.partition('_')[0]}",
            summaries[op],
            format_dtypes(dtypes) if "f32" in function else "i64",
            *format_rule(rule),
        ]
        yield f"| {' | '.join(cells)} |"


def list_converters() -> Iterator[str]:
    by_file = defaultdict(set)
    for op, converter in CONVERTERS.items():
        by_file[converter._function.__module__.rpartition(".")[2]].add(op.overloadpacket.__name__)
    for file, names in sorted(by_file.items()):
        yield f"| `{file}.py` | {', '.join(f'`{name}`' for name in sorted(names))} |"


def list_decompositions() -> str:
    names = sorted({op.overloadpacket.__name__ for op in DECOMPOSITIONS | EARLY_DECOMPOSITIONS})
    return textwrap.fill(", ".join(f"`{name}`" for name in names), width=100)


if __name__ == "__main__":
    print(INTRODUCTION, *list_rules(), PYTORCH_INTRODUCTION, *list_converters(), sep="\n")
    print(DECOMPOSITIONS_INTRODUCTION, list_decompositions(), sep="\n")
