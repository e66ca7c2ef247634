"""PyTorch's `scan`, against a Python loop over the same body."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

import shardc
from comparison import Model, assert_same, assert_traffic_is_as_listed, randn
from shardc import Mesh, Replicate, Shard


def python_scan(body, carry, xs, reverse=False):
    """What `scan` means. Run eagerly, that takes seconds, since it goes through Dynamo."""
    trips, ys = range(len(pytree.tree_leaves(xs)[0])), {}
    for i in reversed(trips) if reverse else trips:
        carry, ys[i] = body(carry, pytree.tree_map(lambda x, i=i: x[i], xs))
    stacks = pytree.tree_map(lambda *y: torch.stack(y), *(ys[i] for i in trips))
    return carry, stacks


def check(function, args, mesh, grad=None, **options):
    """`function(scan, *args)` returns a loss first, to be differentiated by every float."""
    if grad is None:
        grad = [i for i, x in enumerate(args) if x.is_floating_point()]
    examples = [torch.zeros_like(x) for x in args]
    program = shardc.compile(lambda *xs: function(scan, *xs), examples, mesh, grad=grad, **options)
    leaves = [x.clone().requires_grad_(i in grad) for i, x in enumerate(args)]
    expected = function(python_scan, *leaves)
    gradients = torch.autograd.grad(expected[0], [leaves[i] for i in grad], materialize_grads=True)
    assert_same(program(*args), (expected, dict(zip(grad, gradients, strict=True))))
    return program


def rnn(scan, h, xs, w, **options):
    def step(h, x):
        h = torch.tanh(h @ w + x)
        return h, h * 2

    h, ys = scan(step, h, xs, **options)
    return h.sum() + ys.square().sum(), h, ys


def f64(*shape):
    return randn(*shape, dtype=torch.float64)


RNN_ARGS = f64(5, 6), f64(7, 5, 6), f64(6, 6) / 2


def test_scan_means_what_it_does_in_pytorch():
    program = shardc.compile(lambda *xs: rnn(scan, *xs, reverse=True), RNN_ARGS, Mesh(x=2))
    assert_same(program(*RNN_ARGS), rnn(scan, *RNN_ARGS, reverse=True))


@pytest.mark.targets("cpu", "cuda")
@pytest.mark.parametrize(
    "placements",
    [
        pytest.param([Shard(0), Shard(1), Replicate()], id="batch"),
        pytest.param([Replicate(), Shard(0), Shard(1)], id="time_and_columns"),
    ],
)
def test_results_and_gradients(placements):
    check(rnn, RNN_ARGS, Mesh(x=3), in_placements=placements)


def test_data_parallel_gradients_are_reduced_once():
    program = check(
        rnn, RNN_ARGS, Mesh(x=2), grad=[2], in_placements=[Shard(0), Shard(1), Replicate()]
    )
    assert [x.kind for x in program.collectives] == ["all_reduce"]


def test_nested_scans_of_structures():
    def function(scan, xs, w):
        def inner(state, x):
            a = torch.sin(state["a"] * x + state["b"])
            return {"a": a, "b": state["a"] @ w}, (a.sum(), x > 0)

        def outer(state, row):
            return scan(inner, state, row, reverse=True)

        state, (sums, signs) = scan(outer, {"a": xs[0, 0], "b": torch.zeros_like(xs[0, 0])}, xs)
        return (sums.cumsum(1) ** 2).sum() + state["b"].sum(), signs

    check(function, [f64(3, 4, 6), f64(6, 6)], Mesh(x=2), in_placements=[Shard(2), Shard(0)])


def test_gradient_stops_in_a_body():
    def function(scan, xs):
        def step(h, x):
            with torch.no_grad():
                scale = x.exp()
            return torch.tanh(h.detach() * x + h * scale + x), []

        # The carry has no gradient until the second trip.
        return (scan(step, torch.ones_like(xs[0]), xs)[0].sum(),)

    check(function, [f64(4, 6)], Mesh(x=2), in_placements=[Shard(1)])


class Stack(nn.Module):
    """Layers of attention and an MLP, with their weights stacked."""

    def __init__(self, layers, scan=scan):
        super().__init__()
        self.scan = scan
        shapes = {"qkv": (48, 16), "out": (16, 16), "up": (32, 16), "down": (16, 32)}
        for name, shape in shapes.items():
            setattr(self, name, nn.Parameter(torch.randn(layers, *shape) / 8))

    def forward(self, x):
        def layer(x, weights):
            qkv, out, up, down = weights
            parts = nn.functional.linear(nn.functional.layer_norm(x, [16]), qkv).chunk(3, -1)
            heads = (part.unflatten(-1, (4, 4)).transpose(1, 2) for part in parts)
            mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + nn.functional.linear(mixed.transpose(1, 2).flatten(2), out)
            return x + nn.functional.gelu(x @ up.T) @ down.T, []

        return self.scan(layer, x, (self.qkv, self.out, self.up, self.down))[0].square().mean()


TENSOR_PARALLEL = {"qkv": Shard(1), "out": Shard(2), "up": Shard(1), "down": Shard(2)}


@pytest.mark.targets("cpu", "cuda")
def test_stacked_layers_take_the_collectives_of_tensor_parallelism():
    model, x = Stack(3), randn(2, 5, 16)
    program = shardc.compile(
        model, (x,), Mesh(tp=2), param_placements=TENSOR_PARALLEL, grad=[0, *TENSOR_PARALLEL]
    )
    # Two in each layer, and two in its gradient.
    assert [x.kind for x in program.collectives] == ["all_reduce"] * 12
    assert_traffic_is_as_listed(program, lambda: program(x))

    model.scan, leaf = python_scan, x.clone().requires_grad_()
    expected = model(leaf)
    expected.backward()
    gradients = {0: leaf.grad} | {name: x.grad for name, x in model.named_parameters()}
    assert_same(program(x), (expected, gradients))


def test_a_constraint_in_a_body():
    def function(scan, x, ws):
        def layer(x, w):
            return torch.tanh(x @ shardc.constrain(w, Replicate())), []

        return (scan(layer, x, ws)[0].sum(),)

    args = f64(4, 6), f64(3, 6, 6)
    program = check(function, args, Mesh(dp=2), in_placements=[Shard(0), Shard(1)])
    kinds = [x.kind for x in program.collectives]
    assert (kinds.count("all_gather"), kinds.count("reduce_scatter")) == (6, 3)


def test_submodules_and_their_placements_in_a_body():
    def step(self, h, xs, scan=scan):
        return scan(lambda h, x: (self.down(torch.relu(self.up(h + x))), h.clone()), h, xs)

    model, args = (
        Model(step, up=nn.Linear(6, 8), down=nn.Linear(8, 6)),
        (randn(4, 6), randn(3, 4, 6)),
    )
    program = shardc.compile(
        model,
        args,
        Mesh(tp=2),
        param_placements={"up.*": Shard(0), "down.weight": Shard(1)},
        module_placements={"down:output": Replicate()},
    )
    assert [x.kind for x in program.collectives] == ["all_reduce"] * 3
    assert_same(program(*args), step(model, *args, scan=python_scan))


def test_a_dynamic_number_of_trips():
    def function(h, xs, w):
        return rnn(scan, h, xs, w)

    shapes = {"xs": {0: Dim("length", min=1, max=9)}}
    program = shardc.compile(function, RNN_ARGS, Mesh(x=2), dynamic_shapes=shapes, grad=[1])
    h, xs, w = RNN_ARGS
    for length in (1, 4):
        leaf = xs[:length].clone().requires_grad_()
        expected = rnn(python_scan, h, leaf, w)
        expected[0].backward()
        assert_same(program(h, xs[:length], w), (expected, {1: leaf.grad}))


def test_dropout_draws_anew_on_each_trip_and_the_same_for_its_gradient():
    def function(xs):
        _, ys = scan(lambda n, x: (n + 1, nn.functional.dropout(x)), torch.zeros(()), xs)
        return ys.sum(), ys

    ones, results = torch.ones(6, 64), []
    for mesh in (Mesh(x=1), Mesh(x=3)):
        program = shardc.compile(function, (ones,), mesh, in_placements=[Shard(1)], grad=[0])
        program.seed = 7
        (_, ys), gradients = program(ones)
        assert len(ys.unique(dim=0)) == 6
        assert 0.8 < ys.mean() < 1.2
        assert_same(gradients[0], ys)
        assert len(torch.cat([ys, program(ones)[0][1]]).unique(dim=0)) == 12
        results.append(ys)
    assert_same(*results)


def test_state_and_a_failed_index_in_a_body():
    def step(self, ids):
        total, _ = scan(lambda total, i: (total / 2 + self.table[i].sum(0), []), self.total, ids)
        self.total.copy_(total)
        return total

    model = Model(step, table=nn.Parameter(randn(5, 4)), total=nn.Buffer(torch.zeros(4)))
    ids = torch.tensor([[0, 1], [4, 2]])
    program = shardc.compile(model, (ids,), Mesh(x=2), param_placements={"table": Shard(0)})
    added = model.table[ids[0]].sum(0) / 2 + model.table[ids[1]].sum(0)
    assert_same(program(ids), added)
    with pytest.raises(shardc.Error, match=r"test_scan\.py"):
        program(torch.tensor([[0, 5], [4, 2]]))
    assert_same(program(ids), added / 4 + added)


def writes_outside(xs):
    count = torch.zeros(())
    return scan(lambda h, x: (h + x + count.add_(1), []), xs[0], xs)[0].sum()


def keeps_a_tensor(xs):
    kept = []
    scan(lambda h, x: (kept.append(h + x) or h + 1, []), xs[0], xs)
    return kept[0].sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (writes_outside, "cannot write to its arguments or to a tensor from outside"),
        (keeps_a_tensor, "keeps a tensor for later"),
        (lambda xs: scan(lambda h, x: (h.sum(), []), xs[0], xs)[0], "shapes and dtypes of init"),
        (
            lambda xs: while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (xs.detach(),))[0],
            "while_loop is not supported: a loop must have a known trip count",
        ),
    ],
    ids=["write", "leak", "shape", "while_loop"],
)
def test_refusals(function, message):
    with pytest.raises(shardc.Error) as refusal:
        shardc.compile(function, (torch.ones(2, 3),), Mesh(x=1), grad=[0])
    first_line = str(refusal.value).splitlines()[0]
    assert message in first_line
    assert "test_scan.py" in first_line
