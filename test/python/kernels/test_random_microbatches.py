"""Random programs in microbatches and chunks, against the whole result and gradient.

Set SHARDC_RANDOM_PROGRAMS to try more of them.
"""

import os
import random

import pytest
from test_random_kernels import M, N
from test_random_loops import LoopGenerator, LoopGraph
from test_random_partitions import MESHES, ShardedGenerator, ShardedGraph

from kernel_graph import check


def with_a_batch(generator):
    class Batched(generator):
        """Starts with a product, since only what follows from one is sliced."""

        def first_value(self):
            rows = self.random.choice([4, 5, 6, 9, 17, N, 2 * N, N + 1])
            x = self.graph.input([rows, self.size(), 2], self.dtype)
            weight = self.graph.input([2, self.random.choice([3, 6])], self.dtype)
            y = self.graph.contract("abk,kn->anb", x, weight)
            return self.loss(y) if self.random.random() < 0.3 else y

    return Batched


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDC_RANDOM_PROGRAMS", "24"))))
def test_random_program(seed, tmp_path):
    choose = random.Random(seed).choice
    mesh = choose(MESHES)
    generator, graph = choose([(ShardedGenerator, ShardedGraph)] * 2 + [(LoopGenerator, LoopGraph)])
    flags = [*choose([[], ["--memory-limit=1000000000"]]), f"--loss-chunk={choose([1, 2, 5])}"]

    def check_with(*more):
        check(
            lambda built: with_a_batch(generator)(built, seed).build_sharded(),
            tmp_path,
            [{N: 5, M: 3}, {N: 0, M: 1}, {N: 3, M: 2}],
            flags=[*flags, *more],
            make_graph=lambda sizes: graph(sizes, mesh),
            rtol=1e-8,
            atol=1e-8,
        )

    try:
        check_with(f"--microbatches={choose([2, 3, 4, 20])}")
    except RuntimeError as error:
        if "combines the rows of the whole batch" not in str(error):
            raise
        check_with()
