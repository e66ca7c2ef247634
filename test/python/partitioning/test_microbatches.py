"""Microbatches and chunked losses, against eager PyTorch on the whole batch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim

import shardc
from comparison import Model, assert_same, assert_traffic_is_as_listed, randint, randn
from shardc import Mesh, Replicate, Shard

VOCABULARY, WIDTH, LENGTH = 23, 8, 5


def language_model(loss=None, tied=False, dtype=torch.float64):
    """`loss(logits, labels)` is by default the mean cross-entropy."""

    def step(self, ids, labels):
        x = self.embedding(ids)
        x = x + self.down(torch.tanh(self.up(self.norm(x))))
        return (loss or cross_entropy)(self.head(x), labels)

    model = Model(
        step,
        embedding=nn.Embedding(VOCABULARY, WIDTH),
        norm=nn.LayerNorm(WIDTH),
        up=nn.Linear(WIDTH, 12),
        down=nn.Linear(12, WIDTH),
        head=nn.Linear(WIDTH, VOCABULARY),
    )
    if tied:
        model.head.weight = model.embedding.weight
    return model.to(dtype)


def cross_entropy(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def tokens(rows, length=LENGTH):
    """Rows differ in how many labels count, and the first has none."""
    ids = randint(0, VOCABULARY, rows, length)
    counts = torch.arange(rows)[:, None] * 3 % (length + 1) + (rows == 1)
    return ids, ids.flip(1).where(torch.arange(length) < counts, -100)


def mlp(loss):
    layers = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 3)).double()
    return Model(lambda self, x, *more: loss(self.layers(x), *more), layers=layers)


def rows_of(count, *shape):
    return randn(count, *shape, dtype=torch.float64)


def assert_as_eager(program, model, args, **tolerances):
    results, grads = program(*args)
    model = copy.deepcopy(model)
    expected = model(*args)
    (expected if isinstance(expected, torch.Tensor) else expected[0]).backward()
    tolerances = tolerances or {"rtol": 1e-9, "atol": 1e-11}
    assert_same(results, expected, **tolerances)
    assert_same(grads, {name: p.grad for name, p in model.named_parameters()}, **tolerances)


def check_step(model, args, mesh=None, **options):
    program = shardc.compile(model, args, mesh or Mesh(dp=1), grad=["*"], **options)
    assert_as_eager(program, model, args)
    return program


def by_rows(count=2):
    return [Shard(0)] * count


def total_bytes(program, kind=None):
    return sum(each.input_bytes for each in program.collectives if kind in (None, each.kind))


@pytest.fixture
def chunks_of(monkeypatch):
    """Makes losses run in chunks of that many tokens, however small they are."""
    from shardc._core import toolchain

    run = toolchain.compile_module

    def use(count):
        monkeypatch.setattr(
            "shardc._api.compile.compile_module",
            lambda text, flags: run(text, [*flags, f"--loss-chunk={count}"]),
        )

    return use


# Microbatches


@pytest.mark.parametrize(
    ("rows", "ranks", "count"), [(6, 1, 4), (7, 1, 3), (3, 1, 8), (10, 2, 2), (5, 4, 2), (7, 2, 9)]
)
def test_uneven_batches_cost_no_work_and_no_traffic(rows, ranks, count):
    model, args, mesh = language_model(tied=True), tokens(rows), Mesh(dp=ranks)
    whole = shardc.compile(model, args, mesh, grad=["*"], in_placements=by_rows())
    program = check_step(model, args, mesh, in_placements=by_rows(), microbatches=count)
    assert program.flops == whole.flops
    assert total_bytes(program) == total_bytes(program, "all_reduce") == total_bytes(whole)


@pytest.mark.targets("cpu", "cuda")
def test_dynamic_batch():
    model, batch = language_model(), Dim("batch", min=1, max=16)
    program = check_step(
        model,
        tokens(6),
        Mesh(x=2, y=2),
        in_placements=[[Shard(0), Shard(0)]] * 2,
        dynamic_shapes=(({0: batch}, {0: batch}),),
        microbatches=3,
    )
    assert {each.kind for each in program.collectives} == {"all_reduce"}
    for rows in (1, 5, 13, 16):
        assert_as_eager(program, model, tokens(rows))


def test_padding_reaches_no_sum_and_no_check():
    """A row of zeros would give NaN, an index of -1, and the largest of the scores."""

    def step(self, x, ids):
        y = self.table(ids - 1) * self.linear(x / x.norm(dim=1, keepdim=True))
        return y.mean(), (-y.abs() / x.square().sum(1, keepdim=True).exp()).amax(0), y

    model = Model(step, table=nn.Embedding(4, 3), linear=nn.Linear(4, 3)).double()
    args = rows_of(7, 4), randint(1, 5, 7)
    program = check_step(model, args, Mesh(dp=3), in_placements=by_rows(), microbatches=2)
    with pytest.raises(shardc.Error, match="outside"):
        program(args[0], torch.tensor([1, 1, 1, 1, 1, 1, 0]))


def test_memory_shrinks_and_the_file_does_not_grow(tmp_path):
    model, args = language_model(), tokens(32, 64)
    programs = {
        count: shardc.compile(model, args, Mesh(dp=1), grad=["*"], microbatches=count)
        for count in (1, 2, 16)
    }
    assert programs[16].peak_bytes < programs[1].peak_bytes / 8
    for count in (2, 16):
        programs[count].save(tmp_path / f"{count}.shard")
    assert (tmp_path / "16.shard").stat().st_size < 1.1 * (tmp_path / "2.shard").stat().st_size


def test_arguments_without_a_batch():
    """The shared mask has as many rows as the batch, by chance."""

    def step(self, positions, x, scale, mask):
        x = self.linear(x + positions[..., None])
        y = F.scaled_dot_product_attention(x, x, x, attn_mask=mask)
        return (
            y * torch.arange(6)[:, None, None] + torch.arange(6)[:, None]
        ).square().mean() * scale

    model = Model(step, linear=nn.Linear(4, 4).double())
    scale = torch.tensor(0.5, dtype=torch.float64)
    args = rows_of(1, 6), rows_of(6, 6, 4), scale, torch.ones(6, 6).tril().bool()
    whole = shardc.compile(model, args, Mesh(dp=1), grad=["*"])
    program = check_step(model, args, microbatches=6)
    assert program.flops == whole.flops
    assert program.peak_bytes < whole.peak_bytes


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, mask, labels: (y.square().sum(1) * mask).sum() / mask.sum(),
        lambda y, mask, labels: (y.abs().mean() + 3 * F.cross_entropy(y, labels), y, y.argmax(1)),
        lambda y, mask, labels: F.nll_loss(y, labels, weight=torch.tensor([1.0, 2, 5]).double()),
        lambda y, mask, labels: torch.cat([y, 2 * y]).tanh().chunk(2)[1].sum(),
    ],
    ids=["masked_mean", "several_results", "nll_loss", "concat"],
)
def test_losses_in_one_pass(loss):
    model, args = mlp(loss), (rows_of(6, 4), rows_of(6).abs(), randint(0, 3, 6))
    whole = shardc.compile(model, args, Mesh(dp=1), grad=["*"])
    program = check_step(model, args, microbatches=4)
    assert program.flops == whole.flops


@pytest.mark.filterwarnings("ignore::shardc.GatherWarning")
@pytest.mark.parametrize(
    "loss",
    [
        lambda y: y.square().mean().sqrt(),
        lambda y: y.square().mean() + (y.softmax(1).mean(0) ** 2).sum(),
        lambda y: F.cross_entropy(y @ y.T, torch.arange(6)),
    ],
    ids=["root_mean", "balance", "contrastive"],
)
def test_losses_that_need_the_whole_batch_take_two_passes(loss, capsys):
    program = check_step(
        mlp(loss), (rows_of(6, 4),), Mesh(dp=2), in_placements=by_rows(1), microbatches=3
    )
    program.explain()
    assert "runs twice" in capsys.readouterr().out


def test_batch_statistics_are_refused():
    def step(self, x):
        return self.last(self.norm(self.first(x))).square().mean()

    model = Model(step, first=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), last=nn.Linear(4, 4))
    with pytest.raises(shardc.Error, match=r"test_microbatches.py:\d+(.|\n)*batch statistics"):
        shardc.compile(model, (randn(6, 4),), Mesh(dp=1), grad=["*"], microbatches=2)
    check_step(model.double().eval(), (rows_of(6, 4),), microbatches=2)


def test_dropout_draws_the_same():
    model, x = mlp(lambda y: F.dropout(y, 0.5).square().mean()), rows_of(7, 4)
    results = []
    for count in (1, 3):
        torch.manual_seed(1)
        options = {"in_placements": by_rows(1), "grad": ["*"], "microbatches": count}
        results.append(shardc.compile(model, (x,), Mesh(dp=2), **options)(x))
    assert_same(*results)


def test_inference():
    model, x = mlp(lambda y: y.softmax(1)), rows_of(7, 4)
    program = shardc.compile(model, (x,), Mesh(dp=2), in_placements=by_rows(1), microbatches=3)
    assert_same(program(x), model(x))
    assert not program.collectives


def test_scan_inside_a_microbatch():
    def step(self, x):
        return scan(lambda h, w: (h + torch.tanh(h @ w), []), x, self.stack)[0].square().mean()

    model, x = Model(step, stack=nn.Parameter(rows_of(5, 4, 4))), rows_of(63, 4)
    options = {"grad": ["*"], "in_placements": by_rows(1)}
    whole, program = (
        shardc.compile(model, (x,), Mesh(dp=2), microbatches=count, **options) for count in (1, 8)
    )
    assert_same(program(x), whole(x))
    assert program.peak_bytes < whole.peak_bytes / 2
    assert total_bytes(program) == total_bytes(whole)


@pytest.mark.parametrize("ranks", [1, 2])
def test_halves_add_up_in_f32(ranks):
    """In bf16, 256 + 1 is 256."""
    model = Model(lambda self, x: self.linear(x).sum(), linear=nn.Linear(2, 2).bfloat16())
    x = torch.ones(1024, 2, dtype=torch.bfloat16)
    options = {"grad": ["*"], "in_placements": by_rows(1), "microbatches": 1024}
    program = shardc.compile(model, (x,), Mesh(dp=ranks), **options)
    for gradient in program(x)[1].values():
        assert_same(gradient, torch.full_like(gradient, 1024))
    assert len(program.collectives) <= 2 * (ranks - 1)


def test_a_memory_limit_keeps_weights_and_gradients_split():
    layers = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8))).double()
    model = Model(lambda self, x: self.layers(x).square().mean(), layers=layers)
    args, mesh = (rows_of(16, 64),), Mesh(dp=4)
    options = {"in_placements": by_rows(1), "param_placements": {"*": Shard(0)}, "microbatches": 2}
    free = check_step(model, args, mesh, **options)
    limit = free.peak_bytes // 2
    tight = check_step(model, args, mesh, memory_limit=limit, **options)
    assert tight.peak_bytes <= limit
    assert total_bytes(tight, "reduce_scatter") == 2 * total_bytes(free, "reduce_scatter")


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2"])
def test_bad_counts(count):
    with pytest.raises(shardc.Error, match="microbatches"):
        shardc.compile(torch.neg, (randn(2),), Mesh(dp=1), microbatches=count)


# Chunked losses

PLANS = {
    "vocabulary": (Mesh(tp=3), Replicate(), {"head.*": Shard(0)}),
    "fully_sharded": (Mesh(dp=2), Shard(0), {"*": Shard(0)}),
    "rows_and_sequence": (Mesh(dp=2, sp=2), [Shard(0), Shard(1)], {}),
}


@pytest.mark.parametrize("plan", PLANS)
def test_chunks_keep_the_work_and_the_traffic(plan, chunks_of):
    mesh, inputs, weights = PLANS[plan]
    model, args = language_model(tied=plan != "vocabulary"), tokens(3, 149)
    options = {"in_placements": [inputs] * 2, "param_placements": weights}
    whole = shardc.compile(model, args, mesh, grad=["*"], **options)
    chunks_of(12)
    program = check_step(model, args, mesh, **options)
    assert program.flops == whole.flops
    assert total_bytes(program) == total_bytes(whole)
    assert program.peak_bytes < whole.peak_bytes
    assert_traffic_is_as_listed(program, lambda: program(*args))


@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, labels: cross_entropy(3 * torch.tanh(logits / 3)[:, :-1], labels[:, 1:]),
        lambda logits, labels: cross_entropy(
            logits, labels, label_smoothing=0.1, weight=torch.arange(VOCABULARY).double() + 1
        ),
        lambda logits, labels: (
            F.cross_entropy(logits.transpose(1, 2), labels) + logits.logsumexp(-1).square().mean()
        ),
    ],
    ids=["capped_and_shifted", "smoothed_and_weighted", "z_loss"],
)
def test_ops_around_the_logits(loss, chunks_of):
    model, args = language_model(loss), tokens(1, 200)
    whole = shardc.compile(model, args, Mesh(dp=1), grad=["*"])
    chunks_of(16)
    program = check_step(model, args)
    assert program.flops <= whole.flops
    assert program.peak_bytes < 0.9 * whole.peak_bytes


@pytest.mark.targets("cpu", "cuda")
def test_chunks_of_dynamic_sizes_in_microbatches(chunks_of):
    model, sizes = language_model(tied=True), {0: Dim("batch", max=6), 1: Dim("length", max=20)}
    chunks_of(8)
    program = check_step(
        model,
        tokens(4, 9),
        Mesh(dp=2, tp=2),
        in_placements=[[Shard(0), Replicate()]] * 2,
        param_placements={"embedding.weight": [Replicate(), Shard(0)]},
        dynamic_shapes=((sizes, sizes),),
        microbatches=2,
    )
    for shape in [(1, 2), (5, 19), (6, 20)]:
        assert_as_eager(program, model, tokens(*shape))


def test_large_logits_are_chunked_unless_they_are_a_result(capsys):
    def step(self, x, labels, returns_logits):
        logits = self.head(x)
        return (F.cross_entropy(logits, labels), logits)[: 1 + returns_logits]

    with torch.device("meta"):
        model = Model(step, head=nn.Linear(64, 50_000))
        args = torch.empty(8192, 64), torch.empty(8192, dtype=torch.long)
    chunked, returned = (
        shardc.compile(model, (*args, flag), Mesh(dp=1), grad=["*"]) for flag in (False, True)
    )
    assert chunked.peak_bytes < 8192 * 50_000 * 4 / 4
    for program in (chunked, returned):
        program.explain()
        assert ("stored whole" in capsys.readouterr().out) == (program is returned)


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="this PyTorch lacks it")
def test_linear_cross_entropy():
    def step(self, x, labels):
        options = nn.LinearCrossEntropyOptions()
        return F.linear_cross_entropy(x, self.weight, labels, options=options)

    model = Model(step, weight=nn.Parameter(rows_of(9, 4)))
    check_step(model, (rows_of(6, 4), randint(0, 9, 6)))
