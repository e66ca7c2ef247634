"""Models that steer autograd: each gets PyTorch's gradient, or is refused."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import shardc
from comparison import (
    assert_same,
    cases,
    check_gradients_of_each,
    check_split_gradients,
    randn,
)
from shardc import Mesh

X = randn(5, 3)
ONE = Mesh(x=1)


def under_no_grad(x):
    with torch.no_grad():
        scale, view = x.abs().amax(), x.T
        with torch.enable_grad():
            recorded = x.sin()
        hidden = recorded.cos()
    return x / scale * view.T + recorded * hidden


def under_autocast(x):
    with torch.autocast("cpu", enabled=False):
        y = x.detach().T
        with torch.no_grad():
            z = x.exp()
        z = z * x
    return y.T * z


def returned_as_it_is_under_no_grad(x):
    with torch.no_grad():
        scale = F.dropout(x.float(), training=False).amax()
    return x * scale


def written_after_detach(x):
    y = x * 2
    alias = y.detach()[1:]
    y.mul_(3)
    return y[1:] * alias


def detached_in_place(x):
    y = x.sin()
    y.detach_()
    return x * y


def accumulated_under_no_grad(x):
    total = torch.ones_like(x)
    with torch.no_grad():
        total[1:] += x[1:]
    total[:2] += x[:2]
    return total * x


@cases(
    detach=(lambda x: x * x.detach(), X),
    data=(lambda x: x * x.data, X),
    straight_through=(lambda x: x + (x.round() - x).detach(), X),
    pieces=(lambda x: x[:, :1] * x.detach().split(1, 1)[2], X),
    detached_target=(lambda x: F.mse_loss(x.sin(), x.detach(), reduction="none"), X),
    type_of_an_alias=(lambda x: x.view_as(x.detach()) * x.detach().type_as(x), X),
    under_no_grad=(under_no_grad, X),
    under_autocast=(under_autocast, X),
    returned_as_it_is=(returned_as_it_is_under_no_grad, X),
    written_after_detach=(written_after_detach, X),
    detached_in_place=(detached_in_place, X),
    accumulated_under_no_grad=(accumulated_under_no_grad, X),
    checkpoint=(lambda x: checkpoint(torch.sin, x, use_reentrant=False), X),
)
def test_gradient_stops_where_autograd_does(function, args):
    check_split_gradients(function, args, "first")


def test_a_detached_loss_has_zero_gradients():
    _, grads = shardc.compile(lambda x: x.sum().detach(), (X,), ONE, grad=[0])(X)
    assert_same(grads, {0: torch.zeros_like(X)})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_caller_s_mode_does_not_count(mode):
    with mode():
        _, grads = shardc.compile(lambda x: under_no_grad(x).sum(), (X,), ONE, grad=[0])(X)
    assert_same(grads[0], torch.func.grad(lambda x: under_no_grad(x).sum())(X))


def inner_gradient(x, create_graph):
    y = (x * 2).requires_grad_()
    return x * torch.autograd.grad(y.sin().sum(), y, create_graph=create_graph)[0]


def test_transforms_inside_the_model():
    functions = {
        "constant gradient": lambda x: inner_gradient(x, create_graph=False),
        "second derivative": lambda x: inner_gradient(x, create_graph=True),
        "vmap": lambda x: torch.vmap(torch.dot)(x, x.detach()),
        "fill_diagonal_": lambda x: (x * 2).fill_diagonal_(3),
    }
    check_gradients_of_each(functions, [X], "first")


def with_hook(x):
    y = x * 2
    y.register_hook(torch.neg)
    return y


def with_node_hook(x):
    y = x * 2
    y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return y


def with_rounded_activations(x):
    with torch.autograd.graph.saved_tensors_hooks(lambda y: y.half(), lambda y: y.float()):
        return x * x


def under_inference_mode(x):
    with torch.inference_mode():
        y = x * 2
    return x + y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_hook, "cannot run a backward hook"),
        (with_node_hook, "cannot run a backward hook"),
        (with_rounded_activations, "cannot run saved_tensors_hooks"),
        (under_inference_mode, "use torch.no_grad"),
        (lambda x: [y := x * 2, y.data.clamp_(min=0)][0], "behind autograd's back"),
        (lambda x: torch.no_grad()(lambda y: y.abs_())(x * 2), "behind autograd's back"),
        (lambda x: [y := x * 2, setattr(y, "data", x)][0], "assigning to .data"),
    ],
)
def test_refusals_name_their_line(function, message):
    with pytest.raises(shardc.Error, match=rf"{__file__}:\d+: .*{message}"):
        shardc.compile(lambda x: function(x).sum(), (X,), ONE, grad=[0])


@pytest.mark.parametrize(
    ("add_hook", "owner"),
    [
        (lambda layer: layer.weight.register_hook(torch.neg), "parameter '0.weight'"),
        (lambda layer: layer.bias.register_post_accumulate_grad_hook(print), "parameter '0.bias'"),
        (lambda layer: layer.register_full_backward_hook(print), "module '0'"),
        (lambda layer: layer.register_full_backward_pre_hook(print), "module '0'"),
    ],
)
def test_hooks_on_the_model_are_refused(add_hook, owner):
    model = nn.Sequential(nn.Linear(3, 1))
    add_hook(model[0])
    with pytest.raises(shardc.Error, match=f"{owner} has a backward hook"):
        shardc.compile(model, (X,), ONE, grad=["*"])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused():
    model = nn.Sequential(torch.jit.script(nn.Linear(3, 1)))
    with pytest.raises(shardc.Error, match="module '0' is TorchScript"):
        shardc.compile(model, (X,), ONE, grad=["*"])


def test_a_parameter_from_inference_mode_is_refused():
    with torch.inference_mode():
        model = nn.Linear(3, 1)
    with pytest.raises(shardc.Error, match="parameter 'bias' has no gradient"):
        shardc.compile(model, (X,), ONE, grad=["bias"])
