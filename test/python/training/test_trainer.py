"""Whole training steps, against the same loop with PyTorch's optimizers."""

import copy
import math
import random
import warnings
from functools import partial

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler

import shardc
from comparison import Model
from shardc import Mesh, Replicate, Shard

COLUMNS = {"up.weight": Shard(0), "down.weight": Shard(1)}
PLANS = {
    "one": (Mesh(x=1), {}),
    "data": (Mesh(dp=2), {"in_placements": [Shard(0)] * 2}),
    "tensor": (Mesh(tp=3), {"param_placements": COLUMNS}),
    "zero": (
        Mesh(dp=3),
        {"in_placements": [Shard(0)] * 2, "optimizer_placements": {"*": Shard(0)}},
    ),
    "fsdp": (Mesh(dp=4), {"in_placements": [Shard(0)] * 2, "param_placements": {"*": Shard(0)}}),
    "zero_tensor": (
        Mesh(dp=2, tp=2),
        {
            "in_placements": [[Shard(0), Replicate()]] * 2,
            "param_placements": {name: [Replicate(), x] for name, x in COLUMNS.items()},
            "optimizer_placements": {"up.*": [Shard(-1), None]},
        },
    ),
}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 10), nn.Linear(10, 5)

    def forward(self, x, labels):
        return F.cross_entropy(self.down(self.up(x).tanh()).float(), labels)


def draw(step, rows=7):
    generator = torch.Generator().manual_seed(step)
    return torch.randn(rows, 6, generator=generator), torch.randint(5, (rows,), generator=generator)


def start(model, optimizer, plan="data", args=None, **options):
    mesh, placements = PLANS[plan]
    return shardc.compile_training(
        model, args or draw(0), mesh, optimizer=optimizer, **placements, **options
    )


def read(trainer, names=None):
    instance = trainer.program._instance
    return {x: instance.get_weight(x) for x in names or trainer.program._executable.weights}


def step_eagerly(model, optimizer, args, max_grad_norm=None):
    model.zero_grad()
    (loss := model(*args)).backward()
    trained = [x for group in optimizer.param_groups for x in group["params"]]
    norm = nn.utils.clip_grad_norm_(trained, max_grad_norm or math.inf)
    optimizer.step()
    return loss.detach(), norm


def follow(model, make_optimizer, plan="data", *, make_scheduler=None, draw=draw, **options):
    """Compares the loss and the norm of each step, and then the weights."""
    reference, before = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    ours, theirs = make_optimizer(model), make_optimizer(reference)
    schedulers = [make_scheduler(x) for x in (ours, theirs) if make_scheduler]
    trainer = start(model, ours, plan, draw(0), **options)
    for step in range(6):
        expected = step_eagerly(reference, theirs, draw(step), options.get("max_grad_norm"))
        torch.testing.assert_close((trainer.step(*draw(step)), trainer.grad_norm), expected)
        with warnings.catch_warnings(action="error"):
            for scheduler in schedulers:
                scheduler.step()
    weights = dict([*reference.named_parameters(), *reference.named_buffers()])
    torch.testing.assert_close(read(trainer, weights), weights, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    return trainer


def plain(kind, **options):
    return lambda model: kind(model.parameters(), **options)


def draw_options(kind, generator):
    choose = generator.choice
    options = {
        "lr": choose([0.01, 0.05]),
        "weight_decay": choose([0, 0.3]),
        "maximize": choose([False, False, True]),
    }
    if kind is SGD:
        return options | choose(
            [{}, {"momentum": 0.9, "nesterov": True}, {"momentum": 0.5, "dampening": 0.3}]
        )
    options |= {"betas": choose([(0.9, 0.999), (0.0, 0.5)]), "eps": choose([1e-6, 1e-2])}
    options["amsgrad"] = choose([False, True])
    return options | ({"decoupled_weight_decay": choose([False, True])} if kind is Adam else {})


@pytest.mark.parametrize("seed", range(12))
def test_drawn_options_for_each_parameter(seed):
    kind, plan = [AdamW, Adam, SGD, SGD][seed % 4], [*PLANS][(seed + seed // 6) % 6]

    def make_optimizer(model):
        generator = random.Random(seed)
        return kind([{"params": [x], **draw_options(kind, generator)} for x in model.parameters()])

    follow(Classifier(), make_optimizer, plan, max_grad_norm=[None, 0.3, 100][seed % 3])


@pytest.mark.targets("cuda")
def test_on_gpus(target):
    follow(Classifier(), plain(AdamW, lr=0.02), "zero_tensor", max_grad_norm=0.3, target=target)


@pytest.mark.parametrize(
    "make_optimizer",
    [plain(AdamW, fused=True), lambda model: SGD(model.parameters(), torch.tensor(0.1))],
)
def test_a_scheduler_changes_the_rate_and_the_momentum(make_optimizer):
    cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.05, total_steps=8)
    follow(Classifier(), make_optimizer, make_scheduler=cycle)


def test_a_momentum_of_zero_leaves_the_buffer_alone():
    model = Classifier()
    reference = copy.deepcopy(model)
    ours, theirs = (SGD(x.parameters(), 0.1, 0.9, dampening=0.5) for x in (model, reference))
    trainer = start(model, ours)
    for step, momentum in enumerate([0, 0.9, 0, 0.9, 0.9, 0.9]):
        ours.param_groups[0]["momentum"] = theirs.param_groups[0]["momentum"] = momentum
        loss, _ = step_eagerly(reference, theirs, draw(step))
        torch.testing.assert_close(trainer.step(*draw(step)), loss)


def test_tied_frozen_unused_and_left_out_parameters():
    def loss(self, x, labels):
        hidden = self.again(self.up(x).tanh()[:, :6]) * self.gain + self.zeroed * 0
        return F.cross_entropy(self.down(hidden + self.stopped.detach()), labels)

    names = ("unused", "stopped", "zeroed")
    model = Model(loss, **dict(Classifier().named_children()), again=nn.Linear(6, 10))
    for name in names:
        setattr(model, name, nn.Parameter(torch.ones(10)))
    model.gain = nn.Parameter(torch.tensor(1.5))
    model.again.weight = model.up.weight
    model.up.bias.requires_grad_(False)

    def make_optimizer(model):
        chosen = [x for name, x in model.named_parameters() if name != "down.bias"]
        return AdamW(chosen, lr=0.02, weight_decay=0.5)

    state = read(follow(model, make_optimizer, "tensor", max_grad_norm=0.3))
    assert [f"optimizer.exp_avg.{name}" in state for name in names] == [False, False, True]


def test_float64():
    model = Model(lambda self, x, y: self.up(x).square().mean(), up=nn.Linear(6, 10)).double()
    follow(model, plain(Adam, lr=0.02), "fsdp", draw=lambda i: (draw(i)[0].double(), draw(i)[1]))


def test_dynamic_sizes():
    rows = {0: torch.export.Dim("rows", min=2, max=16)}
    options = {"draw": lambda step: draw(step, 5 + step), "dynamic_shapes": (rows, rows)}
    follow(Classifier(), plain(AdamW, lr=0.02), "fsdp", **options)


@pytest.mark.parametrize(
    "make_optimizer", [plain(Adam, lr=0.02, amsgrad=True), plain(SGD, momentum=0.9, dampening=0.5)]
)
def test_state_from_steps_in_pytorch_is_carried_over(make_optimizer):
    model = Classifier()
    model.unused = nn.Parameter(torch.ones(3))
    optimizer = make_optimizer(model)
    step_eagerly(model, optimizer, draw(9))
    for state in optimizer.state.values():
        state.get("step", torch.ones(())).fill_(2000)
    trainer = start(model, optimizer, "zero")
    for step in range(3):
        expected = step_eagerly(model, optimizer, draw(step))
        torch.testing.assert_close((trainer.step(*draw(step)), trainer.grad_norm), expected)


def with_batch_norm_and_dropout(rate):
    def loss(self, x, labels):
        return F.cross_entropy(self.down(F.dropout(self.norm(self.up(x)), rate)), labels)

    return Model(loss, **dict(Classifier().named_children()), norm=nn.BatchNorm1d(10))


def test_batch_norm_keeps_its_statistics():
    follow(with_batch_norm_and_dropout(0), plain(SGD, lr=0.1), "fsdp")


@pytest.mark.parametrize("plan", ["zero", "fsdp"])
def test_a_bad_step_changes_nothing(plan):
    model = with_batch_norm_and_dropout(0.5)
    trainer = start(model, AdamW(model.parameters(), lr=0.1), plan)
    x, labels = draw(0)
    trainer.step(x, labels)
    before = read(trainer)
    with pytest.warns(
        RuntimeWarning, match="norm is nan, so this step has changed nothing"
    ) as seen:
        trainer.step(x.index_fill(0, torch.tensor(6), math.inf), labels)
    assert (trainer.skipped_steps, seen[0].filename) == (1, __file__)
    with pytest.raises(shardc.Error, match="a label is outside"):
        trainer.step(x, labels.index_fill(0, torch.tensor(6), 5))
    torch.testing.assert_close(read(trainer), before, rtol=0, atol=0)

    trainer.step(x, labels)
    assert not [name for name, new in read(trainer).items() if new.equal(before[name])]


def test_dropout_draws_anew_and_alike_on_any_mesh():
    model = with_batch_norm_and_dropout(0.5)
    trainers = [start(model, SGD(model.parameters(), lr=0), plan) for plan in ("one", "fsdp")]
    first, second = ([trainer.step(*draw(0)) for _ in range(3)] for trainer in trainers)
    torch.testing.assert_close(first, second)
    assert len(set(map(float, first))) == 3


def test_a_saved_step_trains_on(tmp_path):
    model = Classifier()
    trainer = start(model, AdamW(model.parameters(), lr=0.05), "zero")
    trainer.step(*draw(0))
    trainer.program.check(*draw(1))
    trainer.program.save(tmp_path / "step.shard")
    loaded = shardc.load(tmp_path / "step.shard")
    for step in range(1, 4):
        assert loaded(*draw(step)) == trainer.step(*draw(step))


def wide_layer():
    with torch.device("meta"):
        return Model(lambda self, x, y: self.up(x).square().mean(), up=nn.Linear(6, 60_000, False))


@pytest.mark.targets("cpu", "cuda")
def test_the_update_copies_nothing(target):
    """Beside each weight there are just its gradient and its three moments."""

    def loss(self, x, labels):
        return F.cross_entropy(x @ self.a @ self.b @ self.c, labels)

    with torch.device("meta"):
        shapes = {"a": (6, 600), "b": (600, 600), "c": (600, 5)}
        model = Model(loss, **{name: nn.Parameter(torch.empty(x)) for name, x in shapes.items()})
    optimizer = AdamW(model.parameters(), amsgrad=True)
    program = start(model, optimizer, "one", max_grad_norm=1, target=target).program
    assert program.parameter_bytes == sum(x.nbytes for x in model.parameters())
    assert program.peak_bytes / program.parameter_bytes < 5.2


def test_weights_are_gathered_as_bf16_and_gradients_reduced_as_f32():
    model = wide_layer()
    options = {"compute_dtype": torch.bfloat16, "max_grad_norm": 1}
    program = start(model, AdamW(model.parameters()), "fsdp", **options).program
    sent = [(x.kind, x.input_bytes) for x in program.collectives]
    assert [x for x in sent if x[1] > 8] == [
        ("all_gather", 360_000 * 2 // 4),
        ("reduce_scatter", 360_000 * 4),
    ]


@pytest.mark.parametrize("plan", ["one", "data"])
def test_a_mixed_precision_gradient_is_never_rounded(plan):
    model = Model(lambda self, x, y: self.up(x).float().sum(), up=nn.Linear(1, 2))
    args = torch.tensor([[256.0], [1.0]]), torch.zeros(2)
    trainer = start(model, SGD(model.parameters(), 1), plan, args, compute_dtype=torch.bfloat16)
    trainer.step(*args)
    assert read(trainer)["up.weight"].equal(model.up.weight - 257)


def test_llama_in_mixed_precision_follows_its_bf16_copy():
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=True, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(50, (3, 9))
    trainer = shardc.compile_training(
        model,
        (tokens,),
        Mesh(dp=2),
        kwargs={"labels": tokens, "use_cache": False},
        optimizer=SGD(model.parameters(), lr=1),
        compute_dtype=torch.bfloat16,
        in_placements=[Shard(0), Shard(0)],
        param_placements={"*": Shard(0)},
    )
    result, halves = trainer.step(tokens, labels=tokens), copy.deepcopy(model)
    for parameter in halves.parameters():
        parameter.data = parameter.data.bfloat16()
    expected = halves(tokens, labels=tokens)
    expected.loss.backward()
    assert type(result) is type(expected)
    torch.testing.assert_close(result.loss, expected.loss, rtol=1e-3, atol=0)
    torch.testing.assert_close(result.logits, expected.logits, rtol=0.02, atol=0.005)
    new = read(trainer)
    for (name, old), half in zip(model.named_parameters(), halves.parameters(), strict=True):
        assert (old - new[name] - half.grad).norm() < 0.03 * half.grad.norm(), name


def test_batch_norm_in_mixed_precision():
    model = with_batch_norm_and_dropout(0)
    trainer = start(model, SGD(model.parameters()), compute_dtype=torch.bfloat16)
    torch.testing.assert_close(trainer.step(*draw(0)).float(), model(*draw(0)), rtol=0.02, atol=0)
    expected = dict(model.named_buffers())
    torch.testing.assert_close(read(trainer, expected), expected, rtol=0.02, atol=1e-3)


def test_a_float32_buffer_in_mixed_precision():
    def loss(self, x, labels):
        return self.head(self.layer(x + self.positions) + self.positions, labels)

    model = Model(loss, head=Classifier(), layer=nn.TransformerEncoderLayer(6, 2, 8, dropout=0))
    model.register_buffer("positions", torch.randn(7, 6))
    trainer = start(model, SGD(model.parameters()), "one", compute_dtype=torch.bfloat16)
    torch.testing.assert_close(trainer.step(*draw(0)), model(*draw(0)), rtol=0.02, atol=0)


def test_small_updates_of_bf16_weights_add_up():
    model = Model(lambda self, x, y: self.w.float().sum(), w=nn.Parameter(torch.ones(5))).bfloat16()
    trainer = start(model, AdamW(model.parameters(), lr=2**-12, weight_decay=0), "zero")
    for _ in range(64):
        trainer.step(*draw(0))
    assert read(trainer)["w"].equal(torch.full([5], 1 - 2**-6, dtype=torch.bfloat16))


def test_a_buffer_is_assigned_in_mixed_precision():
    def loss(self, x, labels):
        self.last_mean = x.mean(0).detach()
        return self.head(x, labels)

    model = Model(loss, head=Classifier())
    model.register_buffer("last_mean", torch.zeros(6))
    trainer = start(model, SGD(model.parameters()), compute_dtype=torch.bfloat16)
    for step in range(2):
        trainer.step(*draw(step))
        expected = draw(step)[0].bfloat16().mean(0).float()
        torch.testing.assert_close(trainer.state_dict()["last_mean"], expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [SGD, Adam])
def test_a_weight_of_minus_infinity_stays(kind, dtype):
    mask = nn.Parameter(torch.tensor([0, -math.inf, 1], dtype=dtype))
    model = Model(lambda self, x, y: self.mask.float().softmax(0)[0], mask=mask)
    trainer = start(model, kind(model.parameters(), lr=0.25))
    optimizer = kind(model.parameters(), lr=0.25)
    for _ in range(2):
        trainer.step(*draw(0))
        step_eagerly(model, optimizer, draw(0))
    torch.testing.assert_close(read(trainer)["mask"], mask.detach())


@pytest.mark.parametrize("source", ["tensors", "file", "checkpoint"])
def test_a_new_weight_has_no_residual(source, tmp_path):
    model = Model(lambda self, x, y: self.w.float().sum(), w=nn.Parameter(torch.ones(2))).bfloat16()
    trainer = start(model, SGD(model.parameters(), lr=2**-12), "zero")
    trainer.step(*draw(0))
    assert read(trainer)["optimizer.residual.w"].tolist() == [-(2**-12)] * 2
    if source == "tensors":
        trainer.program.update_weights(model.state_dict())
    elif source == "file":
        safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
        trainer.load_weights(tmp_path)
    else:
        trainer.save_checkpoint(tmp_path)
        trainer.load_checkpoint(tmp_path)
        assert read(trainer)["optimizer.residual.w"].all()
        trainer.load_weights(tmp_path)
    assert read(trainer)["optimizer.residual.w"].tolist() == [0, 0]


class Lookahead(AdamW):
    def step(self):
        return super().step()


def hooked(model):
    optimizer = SGD(model.parameters())
    optimizer.register_step_post_hook(print)
    return optimizer


def unevenly_stepped(model):
    optimizer = Adam(model.parameters())
    step_eagerly(model, optimizer, draw(0))
    del optimizer.state[model.down.bias]
    return optimizer


@pytest.mark.parametrize(
    ("make_optimizer", "options", "message"),
    [
        (plain(torch.optim.RMSprop), {}, "AdamW, Adam or SGD, not RMSprop"),
        (plain(Lookahead), {}, "Lookahead overrides step"),
        (hooked, {}, "has a step hook"),
        (lambda _: SGD(Classifier().parameters()), {}, "not a parameter of the model"),
        (lambda x: SGD(x.requires_grad_(False).parameters()), {}, "nothing to train"),
        (unevenly_stepped, {}, "different numbers of steps for parameter 'up.weight' and"),
        (plain(SGD), {"compute_dtype": torch.float16}, "without loss scaling"),
        (plain(SGD), {"compute_dtype": "bf16"}, "compute_dtype must be"),
        (plain(SGD), {"max_grad_norm": 0}, "max_grad_norm must be a number above 0"),
        (plain(SGD), {"optimizer_placements": {"*": shardc.Partial()}}, "cannot be Partial"),
        (plain(SGD), {"optimizer_placements": {"*": Shard(1)}}, "state for parameter 'up.bias'"),
    ],
)
def test_refusals(make_optimizer, options, message):
    model = Classifier()
    with pytest.raises(shardc.Error, match=message):
        start(model, make_optimizer(model), **options)


def test_an_unknown_option():
    model = Classifier()
    with pytest.raises(TypeError, match=r"compile_training\(\) got .* argument 'grad'"):
        start(model, SGD(model.parameters()), grad=["*"])


def test_changes_after_compiling_are_refused():
    model = Classifier()
    optimizer = SGD(model.up.parameters(), lr=0.1)
    trainer, group = start(model, optimizer), optimizer.param_groups[0]
    with pytest.raises(shardc.Error, match="before the first step"):
        _ = trainer.grad_norm

    def refuses(message):
        with pytest.raises(shardc.Error, match=message):
            trainer.step(*draw(0))

    for name, value, message in [
        ("lr", math.nan, "lr must be a finite number, but is nan in group 0"),
        ("momentum", 0.9, "had no momentum"),
        ("maximize", True, "maximize has changed in group 0"),
    ]:
        old, group[name] = group[name], value
        refuses(message)
        group[name] = old
    model.up.bias.requires_grad_(False)
    refuses("requires_grad has changed")
    model.up.bias.requires_grad_(True)

    optimizer.load_state_dict(saved := optimizer.state_dict())
    torch.testing.assert_close(trainer.step(*draw(0)), model(*draw(0)))
    optimizer.add_param_group({"params": model.down.parameters()})
    refuses("add_param_group")
    optimizer.param_groups.pop()
    optimizer.load_state_dict(saved | {"state": {0: {"momentum_buffer": torch.ones(10, 6)}}})
    refuses("load_state_dict was called after compiling")
