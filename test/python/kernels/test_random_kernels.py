"""Random programs of primitives, which fuse in ways that nobody would write down.

Set SHARDC_RANDOM_PROGRAMS to try more of them.
"""

import functools
import math
import os
import random

import pytest
import sympy
import torch

from kernel_graph import Graph, check

N, M = sympy.symbols("n m")


class Generator:
    dtype = torch.float64
    max_elements = 4000

    def __init__(self, graph, seed):
        self.graph = graph
        self.random = random.Random(seed)
        self.sizes = [1, 2, 2, 3, 4, 6, 17, *self.random.choice([[], [N], [N, M, N + 1], [0, N]])]
        self.values = []
        graph.input([N, M])

    def list_steps(self):
        steps = [self.arithmetic, self.normalize, self.transpose, self.reshape] * 2
        steps += [self.broadcast, self.slice, self.concat, self.reduce, self.scan]
        steps += [self.gather, self.scatter, self.contract, self.contract]
        return steps

    def first_value(self):
        return self.graph.input([self.size() for _ in range(3)], self.dtype)

    def build(self):
        steps = self.list_steps()
        self.values.append(self.first_value())
        for _ in range(self.random.randint(3, 16)):
            x = self.random.choice(self.values[-2:] * 4 + self.values)
            value = (self.random.choice(steps) if x.shape else self.broadcast)(x)
            largest = math.prod(size.subs({N: 5, M: 5}) for size in value.shape)
            if largest <= self.max_elements and len(value.shape) <= 5:
                self.values.append(value)
        return [self.values[-1], *self.random.choices(self.values, k=self.random.randint(0, 3))]

    def size(self):
        return self.random.choice(self.sizes)

    def dim(self, x):
        return self.random.randrange(len(x.shape))

    def dims(self, x):
        return sorted({self.dim(x), self.dim(x)})

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def shaped(self, shape):
        """An earlier value if one fits, or a view of a new input."""
        shape = [sympy.expand(size) for size in shape]
        fitting = [x for x in self.values if x.shape == shape]
        if fitting and self.random.random() < 0.7:
            return self.random.choice(fitting)
        dims = [dim for dim in range(len(shape)) if self.random.random() < 0.8]
        order = self.shuffled(dims)
        x = self.graph.input([shape[dim] for dim in order], self.dtype)
        x = self.graph.transpose(x, [order.index(dim) for dim in dims])
        return self.graph.broadcast(x, dims, shape)

    def arithmetic(self, x):
        op = self.random.choice(
            [
                ("arith.addf", torch.add),
                ("arith.subf", torch.sub),
                ("arith.minimumf", torch.minimum),
            ]
        )
        result = self.graph.map(*op, x, self.shaped(x.shape))
        # Rounding changes no whole number, but is too costly to be computed twice.
        if self.random.random() < 0.4:
            result = self.graph.map("math.floor", torch.floor, result)
        return result

    def normalize(self, x):
        kept = list(range(self.dim(x)))
        rows = self.graph.reduce("max", x, list(range(len(kept), len(x.shape))))
        return self.graph.map("arith.subf", torch.sub, x, self.graph.broadcast(rows, kept, x.shape))

    def transpose(self, x):
        return self.graph.transpose(x, self.shuffled(range(len(x.shape))))

    def reshape(self, x):
        factors = []
        for size in x.shape:
            half = sympy.Poly(size / 2, N, M)
            factors += [2, size / 2] if all(c.is_integer for c in half.coeffs()) else [size]
        shape = [1]
        for factor in self.shuffled(factors) if self.random.random() < 0.3 else factors:
            if self.random.random() < 0.5:
                shape.append(1)
            shape[-1] *= factor
        return self.graph.reshape(x, shape)

    def broadcast(self, x):
        new = self.random.randint(0, len(x.shape))
        dims = [dim for dim in range(len(x.shape) + 1) if dim != new]
        return self.graph.broadcast(x, dims, [*x.shape[:new], self.size(), *x.shape[new:]])

    def slice(self, x):
        dim = self.dim(x)
        fixed = int(x.shape[dim].subs({N: 0, M: 0}))
        if not x.shape[dim].is_number or fixed == 0:
            dropped = self.random.randint(0, fixed)
            return self.graph.slice(x, dim, self.random.randint(0, dropped), x.shape[dim] - dropped)
        start, step = self.random.randrange(fixed), self.random.choice([1, 1, 2, 3])
        size = self.random.randint(1, len(range(start, fixed, step)))
        return self.graph.slice(x, dim, start, size, step)

    def concat(self, x):
        dim = self.dim(x)
        sizes = self.random.choices([x.shape[dim], self.size()], k=self.random.randint(1, 2))
        others = [self.shaped([*x.shape[:dim], size, *x.shape[dim + 1 :]]) for size in sizes]
        return self.graph.concat(self.shuffled([x, *others]), dim)

    def reduce(self, x):
        return self.graph.reduce("sum", x, self.dims(x))

    def scan(self, x):
        return self.graph.scan(self.random.choice(["sum", "max"]), x, self.dim(x))

    def gather(self, x):
        return self.graph.gather(x, self.dim(x), self.graph.input([self.size()], torch.int64, -1))

    def scatter(self, x):
        dim = self.dim(x)
        size = self.random.choice([x.shape[dim], self.size()])
        updates = self.shaped([*x.shape[:dim], size, *x.shape[dim + 1 :]])
        indices = self.graph.input([size], torch.int64, -1)
        return self.graph.scatter(x, dim, indices, updates, self.random.choice([None, "sum"]))

    def contract(self, x):
        lhs = "abcde"[: len(x.shape)]
        sizes = dict(zip(lhs, x.shape, strict=True)) | {"y": self.size(), "z": self.size()}
        contracted = {lhs[dim] for dim in self.dims(x)[: self.random.randint(1, 2)]}
        new = list("yz"[: self.random.randint(0, 2)])
        shared = [letter for letter in lhs if letter in contracted or self.random.random() < 0.3]
        rhs = "".join(self.shuffled(shared + new))
        result = [letter for letter in lhs if letter not in contracted] + new
        result = "".join(self.shuffled(result) if self.random.random() < 0.5 else result)
        other = self.shaped([sizes[letter] for letter in rhs])
        return self.graph.contract(f"{lhs},{rhs}->{result}", x, other)


class WideGenerator(Generator):
    """Sizes that fill a GPU's warps, tiles and 16-byte accesses, or just fail to."""

    dtype = torch.float32
    max_elements = 100_000

    def __init__(self, graph, seed):
        super().__init__(graph, seed)
        symbolic = self.random.choice([[], [4 * N], [N, 8 * M + 33]])
        self.sizes = [1, 2, 3, 4, 8, 12, 33, 40, 64, 70, *symbolic]

    def list_steps(self):
        # Products would soon outgrow the whole numbers of an f32.
        return [step for step in super().list_steps() if step != self.contract]


COUNT = int(os.environ.get("SHARDC_RANDOM_PROGRAMS", "60"))


def check_program(generator, seed, folder):
    sizes = [{N: 3, M: 5}, {N: 4, M: 1}, {N: 0, M: 2}]
    small = functools.partial(Graph, max_symbol=5)
    check(lambda graph: generator(graph, seed).build(), folder, sizes, make_graph=small)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program(seed, tmp_path):
    check_program(Generator, seed, tmp_path)


@pytest.mark.targets("cuda")
@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_random_wide_program(seed, tmp_path):
    check_program(WideGenerator, seed, tmp_path)
