"""Random programs under random placements, against the unsharded result and gradient.

Set SHARDC_RANDOM_PROGRAMS to try more of them.
"""

import itertools
import math
import os
import random
import re

import pytest
import sympy
import torch
from test_random_kernels import Generator, M, N

from kernel_graph import Graph, Value, check, format_size, format_type

MESHES = [(2,), (3,), (4,), (6,), (2, 2), (2, 3), (4, 2), (1, 3), (2, 2, 2), (3, 1, 2)]


class ShardedGraph(Graph):
    """Has a mesh, attributes on its arguments and results, and gradients after the results."""

    def __init__(self, sizes, mesh):
        super().__init__(sizes, max_symbol=5)
        self.mesh = dict(zip("xyz", mesh, strict=False))
        self.argument_attributes, self.result_attributes = {}, {}

    def text(self, results):
        def port(value, attributes):
            return f"{value.type} {{{', '.join(attributes)}}}"

        returned = [x for x in results if x.name]
        arguments = [
            f"{x.name}: {port(x, self.argument_attributes.get(x.name, []))}" for x in self.arguments
        ]
        ports = [port(x, self.result_attributes.get(i, [])) for i, x in enumerate(returned)]
        _, _, *body = super().text(returned).split("\n")
        axes = ", ".join(f"{axis} = {size}" for axis, size in self.mesh.items())
        symbols = ", ".join(f"{symbol} = [0, {self.max_symbol}]" for symbol in self.sizes)
        module = f"module attributes {{spmd.mesh = #spmd.mesh<{axes}>, nn.symbols = {{{symbols}}}}}"
        function = f"func.func @main({', '.join(arguments)}) -> ({', '.join(ports)})"
        return "\n".join([f"{module} {{", f"{function} {{", *body])

    def input(self, shape, dtype=torch.float32, low=-3, high=4):
        if dtype != torch.float64:
            return super().input(shape, dtype, low, high)
        return self.given(torch.randn(self.evaluate(shape), dtype=dtype, requires_grad=True), shape)

    def mark_checkpoints(self, random):
        """Makes random runs of ops checkpointed regions, which nest with each other and loops."""
        lines, open_counts = [], [0]
        for line in self.lines:
            is_last = line.startswith("nn.yield")
            while open_counts[-1] and (is_last or random.random() < 0.2):
                lines.append("nn.checkpoint_end")
                open_counts[-1] -= 1
            if not is_last and random.random() < 0.2:
                lines.append("nn.checkpoint_begin")
                open_counts[-1] += 1
            lines.append(line)
            if is_last:
                open_counts.pop()
            elif line.endswith("{"):
                open_counts.append(0)
        self.lines = lines + ["nn.checkpoint_end"] * open_counts[0]

    def add_pair(self, text, shape, first, second):
        """Like `add`, for an op with two results of one shape."""
        value = self.add(text, shape, first)
        self.lines[-1] = self.lines[-1].replace(" =", ":2 =", 1)
        return [
            Value(f"{value.name}#{i}", value.shape, expected)
            for i, expected in enumerate([first, second])
        ]

    def constrain(self, x, target):
        return self.add(f"spmd.constrain {x.name} : {{type}} to {target}", x.shape, x.expected)


class ShardedGenerator(Generator):
    """Adds composites and layouts. It leaves out what is too discontinuous to compare."""

    def list_steps(self):
        composites = [self.softmax, self.layer_norm, self.loss, self.attention, self.extreme]
        composites += [self.statistic, self.order, self.window, self.unwindow, self.experts]
        return super().list_steps() + composites + [self.constrain] * 6

    def build_sharded(self):
        results = self.build()
        graph, with_gradients = self.graph, self.random.random() < 0.6
        if with_gradients:
            weighted = graph.map(
                "arith.mulf", torch.mul, results[0], graph.input(results[0].shape, torch.float64)
            )
            results.insert(0, graph.reduce("sum", weighted, list(range(len(weighted.shape)))))
        for index, result in enumerate(results):
            graph.result_attributes[index] = self.annotate(result, 0.4)
        for x in graph.arguments:
            graph.argument_attributes[x.name] = self.annotate(x, 0.7)
            wanted = self.random.random() < 0.7
            if with_gradients and wanted and x.expected.requires_grad:
                graph.argument_attributes[x.name].append("nn.requires_grad")
                results.append(Value("", x.shape, gradient(results[0].expected, x.expected)))
        if self.random.random() < 0.5:
            graph.mark_checkpoints(self.random)
        return results

    def annotate(self, x, probability):
        if self.random.random() > probability:
            return []
        return [f"spmd.layout = {self.layout(x)}"]

    def layout(self, x):
        """Puts each axis, or each part of one, on any factor of any dimension, or on none."""
        dims = [[(factor, []) for factor in self.factorize(size)] for size in x.shape]
        partial, unused = [], []
        places = [partial, unused] + [axes for dim in dims for _, axes in dim] * 2
        for axis in self.shuffled(self.axes()):
            self.random.choice(places).append(axis)

        def listed(axes):
            return f"<{', '.join(axes)}>" if axes else ""

        text = ", ".join(
            " x ".join(format_size(size) + listed(axes) for size, axes in dim) for dim in dims
        )
        combiners = ["sum", "sum", "max", "min", "prod"]
        combiner = self.random.choice(combiners + ["avg"] * x.expected.is_floating_point())
        return f"#spmd.layout<[{text}] {combiner * bool(partial)}{listed(partial)}>"

    def axes(self):
        axes = []
        for name, size in self.graph.mesh.items():
            if size in (4, 6) and self.random.random() < 0.3:
                minor = self.random.choice([2, size // 2])
                axes += [f"{name}:{minor}", f"{name}:{size // minor}/{minor}"]
            else:
                axes.append(f"{name}:{size}")
        return axes

    def factorize(self, size):
        outer = self.random.choice([1, 2, 3, N, size])
        inner = sympy.cancel(size / outer) if size != 0 else sympy.Rational(1, 2)
        is_exact = inner.is_polynomial() and all(
            c.is_integer for c in sympy.Poly(inner, N, M).coeffs()
        )
        return [outer, inner] if is_exact and self.random.random() < 0.4 else [size]

    def constrain(self, x):
        return self.graph.constrain(x, self.layout(x))

    def arithmetic(self, x):
        if self.random.random() < 0.2:
            return self.graph.map("math.tanh", torch.tanh, x)
        op = self.random.choice(
            [("arith.addf", torch.add), ("arith.subf", torch.sub), ("arith.mulf", torch.mul)]
        )
        other = self.graph.fill(-1.5, x) if self.random.random() < 0.3 else self.shaped(x.shape)
        return self.graph.map(*op, x, other)

    def distinct(self, x):
        """`x` plus noise, so that rounding decides no tie."""
        return self.graph.map("arith.addf", torch.add, x, self.graph.input(x.shape, torch.float64))

    def normalize(self, x):
        return super().normalize(self.distinct(x))

    def scan(self, x):
        dim, combiner = self.dim(x), self.random.choice(["sum", "sum", "prod", "max", "min"])
        x = self.suit(x, combiner)

        def run(tensor):
            result = getattr(torch, f"cum{combiner}")(tensor, dim)
            return result if combiner in ("sum", "prod") else result.values

        if self.random.random() < 0.5:
            flag, expected = "", run(x.expected)
        else:
            flag, expected = "reverse", run(x.expected.flip(dim)).flip(dim)
        text = f"nn.scan {combiner} {x.name} dim = {dim} {flag} : {{type}}"
        return self.graph.add(text, x.shape, expected)

    def suit(self, x, combiner):
        """Keeps products small, and extremes apart."""
        if combiner == "prod":
            return self.graph.map("math.tanh", torch.tanh, x)
        return x if combiner == "sum" else self.distinct(x)

    def reduce(self, x):
        dims, combiner = self.dims(x), self.random.choice(["sum", "sum", "prod", "max", "min"])
        if not self.is_never_empty(*x.shape) and combiner != "prod":
            combiner = "sum"
        return self.graph.reduce(combiner, self.suit(x, combiner), dims)

    def scatter(self, x):
        dim, size = self.dim(x), self.size()
        updates = self.shaped([*x.shape[:dim], size, *x.shape[dim + 1 :]])
        indices = self.graph.given(torch.randperm(*self.graph.evaluate([size])) - 1, [size])
        combiner = self.random.choice([None, None, "sum", "sum", "prod", "max"])
        if combiner == "max":
            updates = self.distinct(updates)
        return self.graph.scatter(x, dim, indices, updates, combiner)

    def softmax(self, x):
        dim, name = self.dim(x), self.random.choice(["softmax", "log_softmax"])
        expected = getattr(torch, name)(x.expected, dim)
        return self.graph.add(f"nn.{name} {x.name} dim = {dim} : {{type}}", x.shape, expected)

    def layer_norm(self, x):
        dim, name = self.dim(x), self.random.choice(["layer_norm", "rms_norm"])
        weight, dims = self.shaped(x.shape[dim:]), list(range(dim, len(x.shape)))
        centered = x.expected - x.expected.mean(dims, keepdim=True) * (name == "layer_norm")
        scale = (centered.square().mean(dims, keepdim=True) + 0.5).rsqrt()
        if not self.is_never_empty(*x.shape[dim:]):
            return x
        return self.graph.add(
            f"nn.{name} {x.name} weight({weight.name} : {weight.type}) dim = {dim} epsilon = 0.5"
            " : {type}",
            x.shape,
            centered * scale * weight.expected,
        )

    def loss(self, x):
        dim = min(1, len(x.shape) - 1)
        shape = x.shape[:dim] + x.shape[dim + 1 :]
        if not self.is_never_empty(*x.shape):
            return x
        labels = self.graph.input(shape, torch.int64, -1, *self.graph.evaluate([x.shape[dim]]))
        scores = x.expected.contiguous()  # PyTorch's gradient refuses some strides.
        options = {"reduction": "none", "ignore_index": -1}
        operands = f"{x.name}, {labels.name} ignore_index = -1"
        if self.random.random() < 0.5:
            text = f"nn.nll_loss none {operands}"
            expected = torch.nn.functional.nll_loss(scores, labels.expected, **options)
        else:
            options["label_smoothing"] = self.random.choice([0.0, 0.25])
            text = f"nn.cross_entropy {operands} smoothing = {options['label_smoothing']}"
            expected = torch.nn.functional.cross_entropy(scores, labels.expected, **options)
        return self.graph.add(f"{text} : {x.type}, {labels.type} -> {{type}}", shape, expected)

    def attention(self, x):
        keys, causal = self.size(), self.random.choice(["", "causal"])
        if len(x.shape) < 2:
            return x
        key, value = (self.shaped([*x.shape[:-2], keys, x.shape[-1]]) for _ in range(2))
        scores = x.expected @ key.expected.mT * 0.25
        if causal:
            scores = scores + torch.full(scores.shape[-2:], -math.inf).triu(1)
        return self.graph.add(
            f"nn.attention {causal} {x.name}, {key.name}, {value.name} scale = 0.25"
            f" : {x.type}, {key.type}, {value.type} -> {{type}}",
            x.shape,
            scores.softmax(-1) @ value.expected,
        )

    def experts(self, x):
        graph, choose = self.graph, self.random.choice
        *tokens, hidden = x.shape
        tokens, count, inner, out = math.prod(tokens), choose([1, 2, 5]), self.size(), self.size()
        choices, parts, interleaved = choose([1, 2]), choose([1, 2]), choose([False, True])
        x, routing = graph.reshape(x, [tokens, hidden]), self.shaped([tokens, choices])
        ids = graph.input([tokens, choices], torch.int64, 0, count + 1)
        operands, text = (
            [x, ids, routing],
            f"nn.experts {x.name}[{ids.name}] routing {routing.name}",
        )

        def project(keyword, rows, sides):
            """Adds the operands, and gives each expert's product."""
            nonlocal text
            transposed = choose([False, True])
            operands.append(weight := self.shaped([count, *sides[:: -1 if transposed else 1]]))
            text += f" {keyword} {'transposed ' * transposed}{weight.name}"
            rows = rows @ (weight.expected.mT if transposed else weight.expected)
            if choose([False, True]):
                operands.append(bias := self.shaped([count, sides[1]]))
                text += f" bias {bias.name}"
                rows = rows + bias.expected[:, None]
            return rows

        rows = project("up" + " interleaved" * interleaved, x.expected, [hidden, parts * inner])
        (width,) = graph.evaluate([inner])
        first, last = (
            rows[..., part::parts] if interleaved else rows.narrow(-1, part * width, width)
            for part in (0, parts - 1)
        )
        rows = project("down", first.tanh() * last, [inner, out])
        shares = (routing.expected * (ids.expected == torch.arange(count)[:, None, None])).sum(-1)
        arguments = ", ".join(f"%part{part}: tensor<f64>" for part in range(parts))
        return graph.add(
            f"{text} : ({', '.join(y.type for y in operands)}) -> {{type}} {{{{ ^bb0({arguments}):"
            " %gate = math.tanh %part0 : tensor<f64>"
            f" %both = arith.mulf %gate, %part{parts - 1} : tensor<f64>"
            " nn.yield %both : tensor<f64> }}",
            [tokens, out],
            (rows * shares[..., None]).sum(0),
        )

    def extreme(self, x):
        dim, name = self.dim(x), self.random.choice(["max", "min"])
        if not self.is_never_empty(x.shape[dim]):
            return x
        x, shape = self.distinct(x), x.shape[:dim] + x.shape[dim + 1 :]
        text = f"nn.arg_reduce {name} {x.name} dim = {dim} : {x.type}"
        values, indices = getattr(torch, name)(x.expected, dim)
        return self.with_indices(text, shape, values, indices)

    def order(self, x):
        dim, largest, x = self.dim(x), self.random.random() < 0.5, self.distinct(x)
        shape = list(x.shape)
        if self.random.random() < 0.4:
            text = f"nn.sort {x.name} dim = {dim} {'descending' * largest}"
        else:
            shape[dim] = self.random.randint(0, int(shape[dim].subs({N: 0, M: 0})))
            text = f"nn.top_k {x.name} dim = {dim} {'smallest' * (not largest)}"
        values, indices = x.expected.topk(self.graph.evaluate(shape)[dim], dim, largest)
        return self.with_indices(f"{text} : {x.type}", shape, values, indices)

    def with_indices(self, op, shape, values, indices):
        """The sum of an op's two results, so that both are compared."""
        index_type = format_type([sympy.sympify(size) for size in shape], torch.int64)
        first, second = self.graph.add_pair(
            f"{op} -> {{type}}, {index_type}", shape, values, indices
        )
        second = self.graph.cast("arith.sitofp", second, indices.double())
        return self.graph.map("arith.addf", torch.add, first, second)

    def statistic(self, x):
        dims = self.dims(x)
        if not self.is_never_empty(*x.shape):
            return x
        shape = [size for dim, size in enumerate(x.shape) if dim not in dims]
        operands = f"{x.name} dims = {dims} : {x.type} -> {{type}}"
        if self.random.random() < 0.5:
            return self.graph.add(f"nn.log_sum_exp {operands}", shape, x.expected.logsumexp(dims))
        squares = (x.expected - x.expected.mean(dims, keepdim=True)).square().sum(dims)
        pair = self.graph.add_pair(f"nn.moments {operands}", shape, x.expected.mean(dims), squares)
        return self.graph.map("arith.addf", torch.add, *pair)

    def place_windows(self, table_shape, length):
        """Random taps, the op's attributes, and where each tap is, or `length` if outside."""
        stride, offset = self.random.choice([1, 1, 2, 3, 0, -1, -2]), self.random.randint(-3, 5)
        divisor, span = self.random.choice([1, 1, 2, 3]), self.random.randint(1, 4)
        taps = self.graph.input(table_shape, torch.int64, 0, span)
        at = (stride * torch.arange(taps.expected.shape[1]) + offset) // divisor + taps.expected
        text = f"stride = <{stride}> offset = <{offset}> divisor = <{divisor}> span = <{span}>"
        return taps, text, torch.where((at >= 0) & (at < length), at, length).flatten()

    def window(self, x):
        dim, table = self.dim(x), [self.random.randint(1, 3), self.size()]
        taps, geometry, at = self.place_windows(table, x.expected.shape[dim])
        shape = [*x.shape[:dim], *table, *x.shape[dim + 1 :]]
        padded = torch.nn.functional.pad(x.expected.movedim(dim, -1), [0, 1]).movedim(-1, dim)
        return self.graph.add(
            f"nn.window {x.name}[{taps.name}] dim = {dim} {geometry}"
            f" : {x.type}, {taps.type} -> {{type}}",
            shape,
            padded.index_select(dim, at).reshape(self.graph.evaluate(shape)),
        )

    def unwindow(self, x):
        dim = self.dim(x)
        if dim + 1 == len(x.shape):
            return x
        shape = [*x.shape[:dim], self.size(), *x.shape[dim + 2 :]]
        padded = self.graph.evaluate(shape)
        length, padded[dim] = padded[dim], padded[dim] + 1
        taps, geometry, at = self.place_windows(x.shape[dim : dim + 2], length)
        sums = x.expected.new_zeros(padded).index_add(dim, at, x.expected.flatten(dim, dim + 1))
        return self.graph.add(
            f"nn.unwindow {x.name}[{taps.name}] dim = {dim} {geometry}"
            f" : {x.type}, {taps.type} -> {{type}}",
            shape,
            sums.narrow(dim, 0, length),
        )

    @staticmethod
    def is_never_empty(*sizes):
        return all(size.subs({N: 0, M: 0}) > 0 for size in sizes)


def gradient(loss, x):
    found = None
    if loss.requires_grad:
        (found,) = torch.autograd.grad(loss, x, retain_graph=True, allow_unused=True)
    return torch.zeros_like(x) if found is None else found


def draw_tight_limit(check_with, choose):
    """The least memory that the compiler can do with, or a few tensors more."""
    with pytest.raises(RuntimeError, match="a rank needs") as refusal:
        check_with("--memory-limit=1")
    return int(re.search(r"needs (\d+)", str(refusal.value))[1]) + choose([0, 0, 512, 2048])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDC_RANDOM_PROGRAMS", "150"))))
def test_random_program(seed, tmp_path):
    choose = random.Random(seed).choice
    mesh = choose(MESHES)
    flags = choose([[], ["--bucket-bytes=0"], ["--latency=0", "--bandwidth=x=0.1"]])

    def check_with(*more):
        check(
            lambda graph: ShardedGenerator(graph, seed).build_sharded(),
            tmp_path,
            [{N: 3, M: 5}, {N: 0, M: 1}],
            flags=[*flags, *more],
            make_graph=lambda sizes: ShardedGraph(sizes, mesh),
            rtol=1e-9,
            atol=1e-9,
        )

    if seed % 3 != 0:
        return check_with()
    return check_with(f"--memory-limit={draw_tight_limit(check_with, choose)}")


def every_layout():
    """Of a 5 x 6 tensor on a 2 x 3 mesh, with the 6 also seen as 2 x 3."""
    for x, y in itertools.product(range(6), repeat=2):
        for order in [("x:2", "y:3"), ("y:3", "x:2")][: 2 if x == y < 4 else 1]:
            where = {"x:2": x, "y:3": y}
            on = [", ".join(axis for axis in order if where[axis] == place) for place in range(5)]
            rows, columns, outer, inner, partial = (f"<{axes}>" if axes else "" for axes in on)
            if not (columns and (outer or inner)):
                factors = f"6{columns}" if columns else f"2{outer} x 3{inner}"
                yield f"[5{rows}, {factors}] {'sum' * bool(partial)}{partial}"


@pytest.mark.parametrize("source", list(every_layout()))
def test_every_pair_of_layouts(source, tmp_path):
    def build(graph):
        # Summing over a split dimension gives parts that differ and have both signs.
        axes, results = source.partition("sum")[2], []
        for index, target in enumerate(every_layout()):
            # Reshards of one value would be planned together, and not each from the source.
            x = graph.input([6, 5, 6])
            graph.argument_attributes[x.name] = [f"spmd.layout = #spmd.layout<[6{axes}, 5, 6]>"]
            x = graph.constrain(graph.reduce("sum", x, [0]), f"#spmd.layout<{source}>")
            text = f"spmd.reshard {x.name} <({source}) -> ({target})> : {{type}} -> {{type}}"
            results.append(graph.add(text, x.shape, x.expected))
            graph.result_attributes[index] = [f"spmd.layout = #spmd.layout<{target}>"]
        return results

    check(build, tmp_path, make_graph=lambda sizes: ShardedGraph(sizes, (2, 3)))
