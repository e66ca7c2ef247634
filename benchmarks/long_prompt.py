"""Measures how long other clients wait for a token while a long prompt goes in.

The clients first decode by themselves, and the median time between their tokens is the usual step.
The table gives the waits during the prompt in such steps, and the prompt's time beside its time on
an idle model.
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable

import shardc
from shardc._llm.scheduler import Scheduler, Update


def time_tokens(
    scheduler: Scheduler, client: int, is_last: Callable[[Update], bool]
) -> list[float]:
    """Returns the seconds between the client's tokens, until the update that `is_last` picks."""
    times = [time.perf_counter()]
    while True:
        updates = scheduler.poll(60)
        if any(update.request == client for update in updates):
            times.append(time.perf_counter())
        if any(map(is_last, updates)):
            return [later - earlier for earlier, later in itertools.pairwise(times)]


def measure(
    scheduler: Scheduler, clients: int, draw: Callable[[int], list[int]], length: int
) -> str:
    requests = [scheduler.submit(draw(16), scheduler.room(16)) for _ in range(clients)]
    client, count = requests[-1], itertools.count(1)
    warm = time_tokens(scheduler, client, lambda x: x.request == client and next(count) == 25)
    usual = statistics.median(warm[5:])
    long = scheduler.submit(draw(length), 1)
    waits = time_tokens(scheduler, client, lambda x: x.request == long)
    for request in requests:
        scheduler.cancel(request)
    scheduler.poll()
    return (
        f"{clients:7} {usual * 1e3:10.1f} {statistics.median(waits) / usual:11.1f} "
        f"{max(waits) / usual:12.1f} {sum(waits):10.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", help="a .shard file of the model, to save compiling it")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 7])
    parser.add_argument("--length", type=int, default=2000)
    options = parser.parse_args()
    if options.program:
        model = shardc.load_language_model(options.program, options.model)
    else:
        mesh, rows = shardc.Mesh(tp=options.ranks), max(options.clients) + 1
        model = shardc.compile_language_model(
            options.model, mesh, max_batch=rows, max_length=options.length + 48
        )
    rng = random.Random(0)

    def draw(length: int) -> list[int]:
        return rng.choices(range(model.vocab_size), k=length)

    print("clients  usual, ms  median wait  longest wait  prompt, s")
    with model._serving() as scheduler:
        for clients in options.clients:
            print(measure(scheduler, clients, draw, options.length), flush=True)
        start = time.perf_counter()
        scheduler.submit(draw(options.length), 1)
        scheduler.poll(600)
        print(f"{0:7} {time.perf_counter() - start:46.1f}")


if __name__ == "__main__":
    main()
