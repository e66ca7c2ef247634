"""Complex tensors inside a model, as rotary embeddings use them."""

import pytest
import torch
from torch import nn

import shardc
from comparison import assert_same, check_gradients_of_each, randn
from shardc import Mesh, Shard

X, Y = randn(5, 4), randn(5, 4)


def real(function):
    return lambda x, y: torch.view_as_real(function(torch.complex(x, y), y).resolve_conj())


def test_ops_and_their_gradients():
    functions = {
        "polar": real(lambda z, y: torch.polar(y.abs(), z.real) * 0.5),
        "exp": real(lambda z, y: torch.exp(1j * y) * z.exp()),
        "sums": real(lambda z, y: (z + y - (2 + 1j) - z * z).sum(0) / 3),
        "conjugate": real(lambda z, y: z.conj() * (z + 1)),
        "views": real(lambda z, y: z.T[1:, None].expand(3, 2, 5)[torch.tensor([2, 0])]),
        "joined": real(lambda z, y: torch.cat([*z.chunk(2), y]).to(torch.complex128)),
        "where": real(lambda z, y: torch.where(y > 0, z, -z)),
        "detached": real(lambda z, y: (z * 2).detach() * z),
        "parts": lambda x, y: torch.view_as_complex(torch.stack([x, y], -1)).imag * x,
    }
    check_gradients_of_each(functions, [X, Y], "first")


class Rotary(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        table = torch.polar(torch.ones(40, 2), randn(40, 2))
        self.table = nn.Buffer(table) if is_buffer else table

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(len(x), -1, 2))
        return torch.view_as_real(pairs * self.table[: len(x)]).flatten(1)


@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_table_that_the_model_holds(is_buffer):
    model = Rotary(is_buffer)
    assert_same(shardc.compile(model, (X,), Mesh(x=2), in_placements=[Shard(0)])(X), model(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.complex(x, x), "cannot be complex"),
        (lambda x: torch.complex(x, x).log().real, "log: not supported for complex numbers"),
    ],
)
def test_refusals_name_their_line(function, message):
    with pytest.raises(shardc.Error, match=rf"{__file__}:\d+: .*{message}"):
        shardc.compile(function, (X,), Mesh(x=1))


def test_a_trainer_gives_its_table_back_as_complex():
    model = nn.Sequential(nn.Linear(4, 4), Rotary(is_buffer=True))
    model.register_forward_hook(lambda module, args, y: y.sum())
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    trainer = shardc.compile_training(model, (X,), Mesh(x=1), optimizer=optimizer)
    assert_same(trainer.step(X), model(X).detach())
    assert torch.equal(trainer.state_dict()["1.table"], model[1].table)
