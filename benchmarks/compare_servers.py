"""Has 16 clients of mixed lengths ask shard-serve and llama-server, in turns on two cores."""

import argparse
import contextlib
import json
import math
import os
import random
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare_llama import CORES, MODEL
from llama.peer import Llama, build_llama
from shardc._torch.checkpoints.hub import find_checkpoint

CLIENTS, LENGTH = 16, 512
# The least and the most tokens of a prompt and of an answer, and the tokens to draw from.
PROMPTS, ANSWERS, TOKENS = (8, 384), (8, 128), range(100, 40_000)
# For each format, llama.cpp's type and our flags.
FORMATS = {
    "f32": ("f32", []),
    "f16": ("f16", ["--dtype=float16"]),
    "int8": ("q8_0", ["--quantize=int8"]),
    "int4": ("q4_0", ["--quantize=int4"]),
}

Request = tuple[list[int], int]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def draw_requests(seed: int, count: int) -> list[Request]:
    """Lengths are uniform in their logarithm. No two prompts share a prefix."""
    generator = random.Random(seed)

    def draw_length(least: int, most: int) -> int:
        return round(least * math.pow(most / least, generator.random()))

    return [
        (generator.choices(TOKENS, k=draw_length(*PROMPTS)), draw_length(*ANSWERS))
        for _ in range(count)
    ]


def ask(url: str, request: Request) -> int:
    prompt, count = request
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
    headers = {"Content-Type": "application/json"}
    post = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    with _DIRECT.open(post) as answer:
        if json.load(answer)["usage"]["completion_tokens"] != count:
            sys.exit(f"error: the server at {url} gave another number of tokens")
    return count


def measure_rate(url: str, requests: Sequence[Request]) -> float:
    """Generated tokens a second. Each client takes the next request when it has its answer."""
    with ThreadPoolExecutor(CLIENTS) as clients:
        start = time.perf_counter()
        tokens = sum(clients.map(lambda request: ask(url, request), requests))
        return tokens / (time.perf_counter() - start)


@contextlib.contextmanager
def serving(*command: object) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    _DIRECT.open(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(0.2)
            else:
                sys.exit(f"error: {' '.join(words)} failed")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all of: {', '.join(FORMATS)}")
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each one takes")
    parser.add_argument("--requests", type=int, default=48, help="in a turn")
    parser.add_argument("--build", type=Path, help="a build folder of llama.cpp to use")
    default = Path(__file__).parents[1] / "build/llama"
    parser.add_argument("--folder", type=Path, default=default, help="for builds and GGUF files")
    options = parser.parse_args()
    if unknown := set(options.formats) - FORMATS.keys():
        parser.error(f"there is no format named {', '.join(sorted(unknown))}")

    options.folder.mkdir(parents=True, exist_ok=True)
    llama = Llama(options.build or build_llama(options.folder), options.folder.absolute(), CORES)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    print("| Format | shard-serve | llama-server, flash attention on | off | Ratio |")
    for name in options.formats or FORMATS:
        kind, flags = FORMATS[name]
        ours = [sys.executable, "-m", "shardc._server.tool", MODEL, *flags, "--threads", CORES]
        ours += ["--max-batch", CLIENTS, "--max-length", LENGTH]
        theirs = [llama.bin / "llama-server", "-m", llama.convert(find_checkpoint(MODEL), kind)]
        theirs += ["-t", CORES, "-np", CLIENTS, "-c", CLIENTS * LENGTH, "--log-disable"]
        with contextlib.ExitStack() as stack:
            commands = (ours, [*theirs, "-fa", "on"], [*theirs, "-fa", "off"])
            urls = [stack.enter_context(serving(*command)) for command in commands]
            for url in urls:
                ask(url, draw_requests(-1, 1)[0])
            turns = [
                [measure_rate(url, draw_requests(seed, options.requests)) for url in urls]
                for seed in range(2, 2 + options.rounds)
            ]
        rates = [statistics.median(column) for column in zip(*turns, strict=True)]
        cells = [*(f"{rate:.0f}" for rate in rates), f"{rates[0] / max(rates[1:]):.2f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
