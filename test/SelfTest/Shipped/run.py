#!/usr/bin/env python3
"""Checks shardc's runtime on this machine's GPUs. It needs nothing but Python, and no network."""

import argparse
import collections
import fnmatch
import functools
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import tensors
from machine import ROOT, Failure, Machine, Skip

# Those that test/Runtime/CMakeLists.txt runs on GPUs too, but for one that only loads programs.
RUNTIME_TESTS_FOR_GPUS = (
    "Checkpoints.*:Collective.*:Instance*:LibraryCall.*:MatmulTest*:Trace.*:Weights.*"
    "-*OnTheCpu:LibraryCall.IsCheckedAtLoad"
)

# What a step prints when it has passed, if anything.
Step = Callable[[Machine], "str | None"]


def summarize_tests(output: str) -> str:
    passed, skipped = (
        int(found[1]) if (found := re.search(rf"\[ +{word} +\] (\d+) tests?\b", output)) else 0
        for word in ("PASSED", "SKIPPED")
    )
    if not passed:
        raise Skip("no test suits this machine")
    return f"{passed} tests passed, {skipped} skipped"


def run_tests(binary: Path, machine: Machine) -> str:
    if binary.name != "RuntimeTests":
        return summarize_tests(machine.run([binary]))
    command = [binary, f"--gtest_filter={RUNTIME_TESTS_FOR_GPUS}"]
    return summarize_tests(machine.run(command, settings={"SHARDC_TEST_TARGET": "cuda"}))


def run_transport_job(ranks: int, machine: Machine) -> str:
    command = [ROOT / "tests/TransportTests"]
    outputs = machine.run_job([command] * ranks, {"SHARDC_TEST_JOB": "nccl"})
    return summarize_tests(outputs[0])


def run_program(folder: Path, as_processes: bool, machine: Machine) -> None:
    about = json.loads((folder / "about.json").read_text())
    if not as_processes and about["ranks"] > machine.gpu_count:
        raise Skip("too few GPUs for one process")
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [
            Path(scratch, str(rank)) for rank in range(about["ranks"] if as_processes else 1)
        ]
        command = [ROOT / "bin/shard-run", folder / "program.shard"]
        command += ["--inputs", folder / "inputs.safetensors"]
        command += ["--transport=nccl"] if as_processes else []
        commands = [[*command, "--outputs", path] for path in outputs]
        status = 1 if about["error"] else 0
        if as_processes:
            texts = machine.run_job(commands, {}, status)
        else:
            texts = [machine.run(commands[0], status)]

        if about["error"]:
            if not all(about["error"] in text for text in texts):
                raise Failure(f"expected an error about '{about['error']}', and got: {texts}")
            return
        if len({path.read_bytes() for path in outputs}) > 1:
            raise Failure("the ranks' outputs differ")
        tensors.compare(tensors.load(outputs[0]), tensors.load(folder / "expected.safetensors"))


def run_script(name: str, argument: Path, machine: Machine) -> str:
    """In a process of its own, so that a GPU's fault ends only this step."""
    output = machine.run([sys.executable, ROOT / name, argument, machine.torch_device])
    if skipped := re.search(r"^skipped: (.*)", output, re.MULTILINE):
        raise Skip(skipped[1])
    return output.strip()


def list_steps(is_sanitized: bool) -> Iterator[tuple[str, Step]]:
    for binary in sorted(ROOT.glob("tests/*")):
        yield f"tests/{binary.name}", functools.partial(run_tests, binary)
    for ranks in (2, 3, 4):
        yield f"tests/{ranks}-processes", functools.partial(run_transport_job, ranks)

    for folder in sorted(ROOT.glob("programs/*")):
        name = f"programs/{folder.name}"
        yield name, functools.partial(run_program, folder, False)
        if json.loads((folder / "about.json").read_text())["ranks"] > 1:
            yield f"{name}-processes", functools.partial(run_program, folder, True)

    for folder in sorted(ROOT.glob("programs/mlp-*")):
        yield f"python/{folder.name}", functools.partial(run_script, "cuda_tensors.py", folder)
    for folder in sorted(ROOT.glob("generators/*")):
        yield f"generators/{folder.name}", functools.partial(run_script, "generator.py", folder)
    for folder in sorted(ROOT.glob("benchmarks/*/*")) if not is_sanitized else ():
        name = str(folder.relative_to(ROOT))
        yield name, functools.partial(run_script, "benchmark.py", folder)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    patterns = {"nargs": "+", "metavar": "PATTERN"}
    parser.add_argument(
        "--only", default=["*"], help="run these steps, as in 'tests/*'", **patterns
    )
    parser.add_argument("--skip", default=[], help="leave these steps out", **patterns)
    parser.add_argument("--list", action="store_true", help="name the steps, and run nothing")
    parser.add_argument(
        "--sanitizer",
        choices=["memcheck", "racecheck", "initcheck", "synccheck"],
        help="run under this tool of compute-sanitizer, without the benchmarks",
    )
    parser.add_argument(
        "--torch-device",
        choices=["cuda", "cpu", "none"],
        default="cuda",
        help="where PyTorch computes, if it is there",
    )
    parser.add_argument(
        "--jobs", type=int, default=1, help="steps to run at once; a benchmark always runs alone"
    )
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each step")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def take_step(name: str, step: Step, machine: Machine) -> tuple[str, str]:
    """Returns the outcome and the report."""
    start = time.monotonic()
    try:
        outcome, remark = "passed", step(machine)
    except Skip as reason:
        outcome, remark = "skipped", str(reason)
    except Failure as reason:
        outcome, remark = "FAILED", str(reason)
    lines = [f"{outcome:8}{name} ({time.monotonic() - start:.1f} s)"]
    lines += [f"          {line}" for line in (remark or "").splitlines()]
    return outcome, "\n".join(lines)


def take_steps(steps: dict[str, Step], machine: Machine, jobs: int) -> Iterator[tuple[str, str]]:
    alone = [name for name in steps if jobs == 1 or name.startswith("benchmarks/")]
    pool = ThreadPoolExecutor(jobs)
    try:
        together = (name for name in steps if name not in alone)
        for taken in as_completed(pool.submit(take_step, n, steps[n], machine) for n in together):
            yield taken.result()
    finally:
        pool.shutdown(cancel_futures=True)
    for name in alone:
        yield take_step(name, steps[name], machine)


def main() -> int:
    options = parse_options()

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    steps = {
        name: step
        for name, step in list_steps(is_sanitized=options.sanitizer is not None)
        if matches(name, options.only) and not matches(name, options.skip)
    }
    if not steps:
        raise Failure("no step matches; see --list")
    if options.list:
        print(*steps, sep="\n")
        return 0

    machine = Machine(options.sanitizer, options.torch_device, options.timeout)
    print(machine.describe(), flush=True)
    totals = collections.Counter()
    for outcome, report in take_steps(steps, machine, options.jobs):
        totals[outcome] += 1
        print(report, flush=True)
    print(f"{totals['passed']} passed, {totals['skipped']} skipped, {totals['FAILED']} failed")
    return 0 if totals["passed"] and not totals["FAILED"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as error:
        sys.exit(f"run.py: {error}")
