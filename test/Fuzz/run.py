"""Runs each fuzzer on seeds that it makes from the tests. `./dev fuzz` builds them first."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save

from shardc._core.toolchain import find_built

ROOT = Path(__file__).parents[2]
# What each gets through in some tens of seconds.
SHORT_RUNS = {"gguf": 50_000, "module": 10_000, "program": 20_000, "safetensors": 100_000}

# LLVM's allocators are half in its headers and half in a library that was built without ASan.
ASAN_OPTIONS = "allow_user_poisoning=0:detect_container_overflow=0:detect_odr_violation=0"
# LLVM then aborts on an allocation that cannot be met, as it does without ASan.
ASAN_OPTIONS += ":allocator_may_return_null=1"


def module_seeds():
    patterns = ("test/Dialect/**/*.mlir", "test/Conversion/**/*.mlir", "examples/mlir/*.mlir")
    for path in sorted(path for pattern in patterns for path in ROOT.glob(pattern)):
        for part in path.read_text().split("// -----"):
            text = re.sub(r"^\s*//.*\n", "", part, flags=re.MULTILINE).strip()
            yield from (x.encode() for x in split_functions(text))


def module_dictionary():
    """The seeds' op and attribute names, keywords and element types, in libFuzzer's syntax."""
    token = rb"#?\b[a-z_]+\.[a-z_]\w+|(?<![@%])\b[a-z_]{3,}(?= ?[=(\[<])|x(?:[su]?i|b?f)\d+>"
    tokens = {word for seed in module_seeds() for word in re.findall(token, seed)}
    tokens |= {b"?x", b"0x", b"-1", b"2147483648", b"9223372036854775807", b"-9223372036854775808"}
    return b"".join(b'"%s"\n' % word for word in sorted(tokens) if len(word) <= 64)


def split_functions(text):
    """Short seeds are mutated to more effect, so each function gets the module to itself."""
    functions = list(
        re.finditer(r'^( *)"?func\.func\b.*?^\1\}[^\n]*', text, re.DOTALL | re.MULTILINE)
    )
    if not functions:
        return [text]
    head, tail = text[: functions[0].start()], text[functions[-1].end() :]
    return [head + function[0] + tail for function in functions]


def program_seeds():
    yield from (path.read_bytes() for path in sorted(ROOT.glob("test/Format/*.shard")))
    for path in sorted(ROOT.glob("examples/mlir/*.mlir")):
        for flags in ([], ["--wire-format=e4m3"]):
            command = [find_built("bin/shard-compile"), "-", "--cpu=x86-64", *flags]
            yield subprocess.check_output(command, input=path.read_bytes())


def gguf_seeds():
    for name in ("F16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"):
        kind = gguf.GGMLQuantizationType[name]
        with tempfile.TemporaryDirectory() as folder:
            writer = gguf.GGUFWriter(path := Path(folder, "seed"), "llama")
            writer.add_head_count(1)
            writer.add_token_list(["a", "b"])
            blocks = np.ones((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
            writer.add_tensor("blk.0.attn_q.weight", blocks, raw_dtype=kind)
            writer.add_tensor("rope_freqs.weight", np.ones(2, np.float32))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            yield path.read_bytes()


def safetensors_seeds():
    yield save({})
    yield save({"x": np.arange(6, dtype=np.float32).reshape(2, 3)}, {"format": "pt"})
    yield save({"a": np.ones(3, bool), "b": np.zeros((0, 2), np.int64), "c": np.ones((), "f2")})


SEEDS = {
    "gguf": gguf_seeds,
    "module": module_seeds,
    "program": program_seeds,
    "safetensors": safetensors_seeds,
}


def fuzz(name, build, limits):
    corpus = build / "corpus" / name
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = ["-timeout=30", "-rss_limit_mb=4096", "-detect_leaks=0", f"-artifact_prefix={build}/"]
    if name == "module":
        (build / "module.dict").write_bytes(module_dictionary())
        flags += ["-only_ascii=1", "-max_len=4096", f"-dict={build}/module.dict"]
    done = subprocess.run(
        [build / f"bin/fuzz-{name}", corpus, *flags, *limits],
        env=os.environ | {"ASAN_OPTIONS": ASAN_OPTIONS},
        stderr=subprocess.PIPE,
    )
    lines = done.stderr.decode(errors="replace").splitlines()
    lines = [line for line in lines if not re.match(r"#\d|\tNEW_FUNC", line)]
    print(f"fuzz-{name}:", "\n".join(lines[-100:] if done.returncode else lines[-1:]), flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SEEDS)
    parser.add_argument("--seconds", type=int, help="for each, from a new random seed")
    options = parser.parse_args()
    passed = [
        fuzz(
            name,
            ROOT / "build/fuzz",
            [f"-max_total_time={options.seconds}"]
            if options.seconds
            else ["-seed=1", f"-runs={SHORT_RUNS[name]}"],
        )
        for name in SEEDS
        if options.only in (None, name)
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
