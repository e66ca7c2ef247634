"""A trainer's checkpoints and its state dict."""

import copy
import math
from collections import Counter

import pytest
import torch

import shardc
from launchers import SCRIPTS, require_transport, run, torchrun
from resumed_model import Model, draw, make_optimizer
from shardc import Mesh, Shard

TENSOR_PARALLEL = {"qkv.weight": Shard(0), "frozen.weight": Shard(1), "gain": Shard(0)}


class Run:
    def __init__(self, size=2, model=None, make=make_optimizer, target="cpu", **options):
        self.model = model or Model()
        self.optimizer = make(self.model)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.8)
        self.trainer = shardc.compile_training(
            self.model, (draw(0),), Mesh(x=size), optimizer=self.optimizer, target=target, **options
        )

    def train(self, *steps):
        losses = []
        for step in steps:
            losses.append(float(self.trainer.step(draw(step))))
            self.scheduler.step()
        return losses

    def save(self, folder):
        self.trainer.save_checkpoint(folder, extra=self.scheduler.state_dict())

    def resume(self, folder):
        self.scheduler.load_state_dict(self.trainer.load_checkpoint(folder))

    def snapshot(self):
        instance = self.trainer.program._instance
        weights = {x: instance.get_weight(x) for x in self.trainer.program._executable.weights}
        return weights, [group["lr"] for group in self.optimizer.param_groups]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.targets("cpu", "cuda")
def test_a_resumed_run_has_the_same_bits(tmp_path, target):
    first = Run(param_placements=TENSOR_PARALLEL, target=target)
    first.trainer.program.seed = 7
    first.train(0, 1)
    first.save(tmp_path)
    losses, end = first.train(2, 3), first.snapshot()
    with torch.device("meta"):
        model = Model(scale=torch.linspace(0.5, 1.5, 80, device="cpu"))
    second = Run(model=model, param_placements=TENSOR_PARALLEL, target=target)
    second.resume(tmp_path)
    assert second.train(2, 3) == losses
    assert_identical(second.snapshot(), end)
    assert second.trainer.program.seed == 7


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run, folder = Run(param_placements=TENSOR_PARALLEL), tmp_path_factory.mktemp("saved")
    run.train(0, 1)
    run.save(folder)
    return run, folder


def test_another_mesh_and_plan_go_on_alike(saved):
    first, folder = saved
    first.resume(folder)
    second = Run(3, in_placements=[Shard(0)], optimizer_placements={"*": Shard(0)})
    second.resume(folder)
    assert_identical(second.snapshot(), first.snapshot())
    assert second.train(2, 3) == pytest.approx(first.train(2, 3), rel=1e-4)


def test_the_state_dict_is_that_of_eager_training(tmp_path, saved):
    model = Model(dropout=0, scale=torch.full((80,), 2.0))
    twin, run = copy.deepcopy(model), Run(1, model)
    optimizer = make_optimizer(twin)
    twin(draw(0)).backward()
    optimizer.step()
    run.train(0)
    state = run.trainer.state_dict()
    torch.testing.assert_close(state, twin.state_dict(), rtol=1e-3, atol=1e-4)
    assert state["head.weight"] is state["table.weight"]
    assert state["norm.num_batches_tracked"] == 1
    model.load_state_dict(state)

    # Dropout may be switched off, and a constant is the resumed model's own.
    run.resume(saved[1])
    twin.load_state_dict(run.trainer.state_dict())
    assert run.train(2) == pytest.approx([twin(draw(2)).item()], rel=1e-4)


def test_extra_comes_back_with_its_types(saved, tmp_path):
    trainer = saved[0].trainer
    extra = {1: (0.1, -math.inf, None), "é": [Counter([3, 3]), 2**70], "rng": torch.get_rng_state()}
    trainer.save_checkpoint(tmp_path, extra=extra)
    with pytest.raises(shardc.Error, match=r"extra\['x'\]\[0\] is a set"):
        trainer.save_checkpoint(tmp_path, extra={"x": [set()]})
    loaded = trainer.load_checkpoint(tmp_path)
    assert_identical(loaded.pop("rng"), extra.pop("rng"))
    assert loaded == extra
    assert sorted(loaded["é"][0].elements()) == [3, 3]


def freeze_gain(model):
    model.gain.requires_grad_(False)
    return make_optimizer(model)


@pytest.mark.parametrize(
    ("make_model", "make", "message"),
    [
        (
            lambda: Model(words=12),
            make_optimizer,
            r"another model: it has 'table.weight' as f32\[11",
        ),
        (Model, lambda x: make_optimizer(x, torch.optim.Adam), "state of adamw, but .* is adam"),
        (Model, freeze_gain, "'gain' was trained when it was saved, and now is not"),
    ],
    ids=["shape", "optimizer", "frozen"],
)
def test_a_foreign_checkpoint_is_refused_and_changes_nothing(make_model, make, message, saved):
    run = Run(1, make_model(), make)
    run.train(0)
    before = run.snapshot()
    with pytest.raises(shardc.Error, match=message):
        run.resume(saved[1])
    assert_identical(run.snapshot(), before)


@pytest.mark.cpu_only
def test_training_under_torchrun(tmp_path):
    require_transport("ucc")
    status, output = run(tmp_path, torchrun(2, [SCRIPTS / "training.py"]))
    assert (status, output.count("is done")) == (0, 2), output
