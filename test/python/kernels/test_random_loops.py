"""Random programs with loops, under random placements, against the unrolled result and gradient.

Set SHARDC_RANDOM_PROGRAMS to try more of them.
"""

import math
import os
import random

import pytest
import sympy
import torch
from test_random_kernels import M, N
from test_random_partitions import MESHES, ShardedGenerator, ShardedGraph, draw_tight_limit

from kernel_graph import Value, check, format_size


class LoopGraph(ShardedGraph):
    """Builds a body once for each trip, to compute its values, and keeps the text of one."""

    def __init__(self, sizes, mesh):
        super().__init__(sizes, mesh)
        self.next_argument = 0

    def given(self, tensor, shape=None):
        """Later trips get the arguments that the first one added."""
        if self.next_argument == len(self.arguments):
            super().given(tensor, shape)
        self.next_argument += 1
        return self.arguments[self.next_argument - 1]

    def loop(self, trips, initial, body):
        """`body(counter, carried)` gives the new carried values, values to sum, and to stack."""
        header, first_argument = len(self.lines), self.next_argument
        (count,) = self.evaluate([trips])
        current, all_sums, all_rows = [x.expected for x in initial], [], []
        for trip in range(max(count, 1)):
            self.lines[header:], self.next_argument = [""], first_argument
            counter = Value(f"%i{header}", [], torch.tensor(trip))
            carried = [
                Value(f"%c{header}_{i}", x.shape, now)
                for i, (x, now) in enumerate(zip(initial, current, strict=True))
            ]
            yielded, terms, rows = body(counter, carried)
            if trip < count:
                current = [x.expected for x in yielded]
                all_sums.append([x.expected for x in terms])
                all_rows.append([x.expected for x in rows])

        def zeros(shape):
            return torch.zeros(self.evaluate(shape), dtype=torch.float64)

        for i, x in enumerate(terms):
            carried.append(Value(f"%sum{header}_{i}", x.shape, zeros(x.shape)))
            yielded.append(self.map("arith.addf", torch.add, carried[-1], x))
            current.append(sum((each[i] for each in all_sums), zeros(x.shape)))
        for i, x in enumerate(rows):
            shape = [sympy.expand(trips), *x.shape]
            carried.append(stack := Value(f"%rows{header}_{i}", shape, zeros(shape)))
            text = (
                f'nn.scatter "{slice_subscripts(stack)}" {stack.name}[{counter.name}], {x.name}'
                f" : {{type}}[{counter.type}], {x.type}"
            )
            yielded.append(self.add(text, shape, stack.expected))
            current.append(torch.stack([each[i] for each in all_rows]) if count else zeros(shape))

        body_end = len(self.lines)
        initial = [*initial, *(self.fill(0.0, x) for x in carried[len(initial) :])]
        pairs = ", ".join(f"{x.name} = {y.name}" for x, y in zip(carried, initial, strict=True))
        types = ", ".join(x.type for x in carried)
        self.lines[header:] = [
            *self.lines[body_end:],
            f"%loop{header}:{len(carried)} = nn.for {counter.name} in <{format_size(trips)}>"
            f" iter_args({pairs}) -> ({types}) {{",
            *self.lines[header + 1 : body_end],
            f"nn.yield {', '.join(x.name for x in yielded)} : {types} }}",
        ]
        return [Value(f"%loop{header}#{i}", x.shape, current[i]) for i, x in enumerate(carried)]

    def read(self, stack, counter):
        is_empty = len(stack.expected) == 0
        return self.add(
            f'nn.gather "{slice_subscripts(stack)}" {stack.name}[{counter.name}]'
            f" : {stack.type}, {counter.type} -> {{type}}",
            stack.shape[1:],
            stack.expected.sum(0) if is_empty else stack.expected[counter.expected],
        )


def slice_subscripts(stack):
    letters = "abcdefgh"[: len(stack.shape) - 1]
    return f"?{letters},->{letters}"


class LoopGenerator(ShardedGenerator):
    depth = 0

    def list_steps(self):
        steps = super().list_steps()
        return steps + [self.loop] * (len(steps) // 4)

    def build(self):
        results = super().build()
        return [self.loop(results[0]) if results[0].shape else results[0], *results[1:]]

    def is_small(self, x):
        return len(x.shape) <= 4 and math.prod(n.subs({N: 5, M: 5}) for n in x.shape) <= 1000

    def loop(self, x):
        if self.depth == 2 or not self.is_small(x):
            return x
        trips = sympy.sympify(self.random.choice([0, 1, 2, 3, 3, 4, N, N + 1]))
        others = [y for y in self.values if y.shape and self.is_small(y)] or [x]
        initial = [x, *self.random.choices([x, *others], k=self.random.randint(0, 2))]
        state, known = self.random.getstate(), len(self.values)

        def body(counter, carried):
            self.random.setstate(state)
            self.values[known:] = carried
            yielded = [self.advance(y, trips, counter) for y in carried]
            if yielded[0].shape == yielded[-1].shape and self.random.random() < 0.3:
                yielded[0], yielded[-1] = yielded[-1], yielded[0]
            steps = [self.contract] * 10 + [self.reduce] * 5 + self.list_steps()
            outputs = [
                self.random.choice(steps)(
                    self.random.choice([y for y in self.values[known:] if y.shape])
                )
                for _ in range(self.random.randint(0, 3))
            ]
            outputs, terms = [y for y in outputs if self.is_small(y)], self.random.randint(0, 2)
            return yielded, outputs[:terms], outputs[terms:]

        self.depth += 1
        results = self.graph.loop(trips, initial, body)
        self.depth -= 1
        self.values[known:] = [y for y in results if len(y.shape) <= 5]
        return self.random.choice(self.values[known:])

    def advance(self, x, trips, counter):
        """The next value of a carried one."""

        def scanned(shape):
            return self.graph.read(self.graph.input([trips, *shape], self.dtype), counter)

        def add_input(x):
            return self.graph.map("arith.addf", torch.add, x, scanned(x.shape))

        def mix(x):
            letters, dim = "abcde"[: len(x.shape)], self.dim(x)
            weight = self.random.choice([scanned, self.shaped])([x.shape[dim]] * 2)
            subscripts = f"{letters},{letters[dim]}z->{letters.replace(letters[dim], 'z')}"
            return self.graph.map(
                "math.tanh", torch.tanh, self.graph.contract(subscripts, x, weight)
            )

        def nest(x):
            y = self.loop(x)
            return y if y.shape == x.shape else x

        steps = [add_input, mix, mix, nest, self.arithmetic, self.constrain]
        steps += [self.softmax, self.layer_norm, self.scatter]
        for _ in range(self.random.randint(0, 3)):
            x = self.random.choice(steps)(x)
            self.values.append(x)
        return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDC_RANDOM_PROGRAMS", "40"))))
def test_random_program(seed, tmp_path):
    choose = random.Random(seed).choice
    mesh = choose(MESHES)
    flags = choose([[], [], ["--latency=0", "--bandwidth=x=0.1"]])

    def check_with(*more):
        check(
            lambda graph: LoopGenerator(graph, seed).build_sharded(),
            tmp_path,
            [{N: 3, M: 5}, {N: 0, M: 1}],
            flags=[*flags, *more],
            make_graph=lambda sizes: LoopGraph(sizes, mesh),
            rtol=1e-8,
            atol=1e-8,
        )

    if seed % 3 != 0:
        return check_with()
    return check_with(f"--memory-limit={draw_tight_limit(check_with, choose)}")
