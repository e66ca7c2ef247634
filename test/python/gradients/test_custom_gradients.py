"""An `autograd.Function` and a custom op give the gradient that their backward computes."""

import pytest
import torch
from torch._decomp import register_decomposition
from torch._higher_order_ops.scan import scan
from torch.autograd import Function
from torch.autograd.function import once_differentiable

import shardc
from comparison import assert_same, check, check_gradients_of_each, randn
from shardc import Mesh, Shard

X, Y = randn(5, 3), randn(5, 3)


def function(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), members).apply


def saving_the_output(context, x):
    context.save_for_backward(y := x.exp())
    return y


def with_several_outputs(context, x, scale, y):
    context.scale, order = scale, x.argsort()
    context.save_for_backward(x, y)
    context.mark_non_differentiable(order)
    return x * y, order, x + y


def of_several_outputs(context, product, _, total):
    x, y = context.saved_tensors
    return (
        product * y * context.scale + total,
        None,
        product * x if context.needs_input_grad[2] else None,
    )


class WithSetup(Function):
    forward = staticmethod(lambda x, bias: x + bias)
    setup_context = staticmethod(lambda context, inputs, output: None)

    @staticmethod
    @once_differentiable
    def backward(context, gradient):
        return gradient.clamp_(-2, 2) * 1, gradient.double() * 3


reverse = function(lambda _, x: x.view_as(x), lambda _, gradient: -gradient)
several = function(with_several_outputs, of_several_outputs)


@torch.library.custom_op("shardc_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy(force=True) ** 3)


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda context, gradient: gradient * cube(context.saved_tensors[0]).sin(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
register_decomposition(torch.ops.shardc_test.cube.default)(lambda x: x * x * x)


def test_backward_functions_are_traced():
    functions = {
        "identity": lambda x, y: reverse(x) * y,
        "nested": lambda x, y: function(lambda _, z: reverse(z) * 2, lambda _, g: reverse(g))(x),
        "straight through": lambda x, y: function(lambda _, z: z.round(), lambda _, g: g)(x) * y,
        "saved output": lambda x, y: function(
            saving_the_output, lambda context, g: g * context.saved_tensors[0] * 2
        )(x),
        "all outputs": lambda x, y: sum(several(x, 3, y)),
        "one output": lambda x, y: several(x, 3, y.detach())[0],
        "broadcast and cast": lambda x, y: WithSetup.apply(x, y[0]) * 1,
        "no gradient": lambda x, y: function(lambda _, z: z * 2, lambda _, g: None)(x) * y,
        "written afterwards": lambda x, y: several(x, 2, y)[2].relu_(),
        "no_grad inside": lambda x, y: (
            function(torch.no_grad()(lambda _, z: z * 2), lambda _, g: g)(x.detach()) * x
        ),
        "one tensor twice": lambda x, y: torch.mul(
            *function(lambda _, z: (z, z), lambda _, a, b: a + 2 * b)(x)
        ),
        "custom op": lambda x, y: cube(x) * y,
    }
    check_gradients_of_each(functions, [X, Y], "first")


def test_in_a_loop_with_a_dynamic_size():
    def layer(h, x):
        return several(h, 0.5, x)[0].tanh(), []

    def in_python(xs):
        h = torch.ones_like(xs[0])
        for x in xs:
            h, _ = layer(h, x)
        return h.sum()

    program = shardc.compile(
        lambda xs: scan(layer, torch.ones_like(xs[0]), xs)[0].sum(),
        (randn(3, 6),),
        Mesh(x=2),
        in_placements=[Shard(1)],
        dynamic_shapes=({1: torch.export.Dim("width", min=2, max=8)},),
        grad=[0],
    )
    xs = randn(3, 5).requires_grad_()
    assert_same(program(xs)[1][0], torch.autograd.grad(in_python(xs), xs)[0])


def test_a_custom_op_needs_a_decomposition():
    @torch.library.custom_op("shardc_test::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    opaque.register_fake(torch.empty_like)
    check(lambda x: cube(x), [X], Mesh(x=1))
    with pytest.raises(shardc.Error, match=r"opaque: .*register_decomposition"):
        shardc.compile(lambda x: opaque(x), (X,), Mesh(x=1))


untraceable = function(lambda _, x: x * 2, lambda _, g: g if (g + 1).sum() > 0 else -g)


def test_a_backward_that_no_gradient_reaches_need_not_be_traceable():
    program = shardc.compile(lambda x: (x.sum(), untraceable(x)), (X,), Mesh(x=1), grad=[0])
    (_, doubled), gradients = program(X)
    assert_same((doubled, gradients[0]), (X * 2, torch.ones_like(X)))


def keeping(context, x):
    context.x = x
    return x * 2


def changed_before_the_backward(x):
    y = function(keeping, lambda context, g: g * context.x)(z := x + 1)
    return y + z.mul_(2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (untraceable, "passes through Custom, whose backward cannot be traced"),
        (function(lambda _, x: x * 2, lambda _, g: (g, g)), "2 gradients for 1 inputs"),
        (function(keeping, lambda c, g: c.x.mul_(g)), "can write only to tensors that it makes"),
        (changed_before_the_backward, "writes to a tensor that a backward function reads"),
    ],
)
def test_refusals_name_their_line(model, message):
    with pytest.raises(shardc.Error, match=rf"{__file__}:\d+: .*{message}"):
        shardc.compile(lambda x: model(x * 1).sum(), (X,), Mesh(x=1), grad=[0])
