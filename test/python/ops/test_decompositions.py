"""The ops that we write in terms of other ATen ops."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import special

import shardc
from comparison import assert_same, check, check_gradients_of_each, families, randint, randn
from shardc import Mesh, Replicate, Shard

X = randn(5, 6)
TIES = randint(-2, 3, 5, 6).float()
IDS, OFFSETS = torch.tensor([4, 0, 2, 2, 1, 3, 0]), torch.tensor([0, 3, 3, 5])
MASK = torch.tensor([True, False, True, True, False])


def bag(mode, **options):
    return lambda x: F.embedding_bag(IDS, x, OFFSETS, mode=mode, **options)


def sample(mode, padding, align_corners):
    return lambda x, grid: F.grid_sample(x.double(), grid.double(), mode, padding, align_corners)


def put_rows(x):
    y = x.clone()
    y[MASK] = x[:3] * 2
    y[~MASK] = x[0]
    return y


@families(
    order=(
        {
            "median": lambda x: x.median(0).values + x.nanmedian(-1, keepdim=True).values,
            "median of all": torch.median,
            "mode": lambda x: x.mode(0).values,
            "kthvalue": lambda x: (x + X / 10).kthvalue(2).values,
            "searchsorted": lambda x: x * torch.searchsorted(x.sort().values, x, right=True),
            "bucketize": lambda x: x * torch.bucketize(x, torch.tensor([-1.0, 0.5, 1.0])),
            "pdist": lambda x: F.pdist(x, math.inf),
            "histc": lambda x: x * x.detach().histc(6),
        },
        TIES,
    ),
    layers=(
        {
            "addbmm": lambda x: x[0, :2].addbmm(x.view(5, 2, 3), x.view(5, 3, 2), beta=2),
            "bilinear": lambda x: F.bilinear(x[:, :2], x[:, 3:], x.view(5, 2, 3), x[:, 0]),
            "logcumsumexp": lambda x: (x.double() * 500).logcumsumexp(0).float() / 500,
            "sum of bags": bag("sum", padding_idx=2, per_sample_weights=randn(7)),
            "mean of bags": bag("mean"),
            "maximum of bags": bag("max"),
            "mask": put_rows,
            "as_strided": lambda x: (x.T * 2).as_strided((3, 4), (5, 2)),
            "view of a result": lambda x: x.logcumsumexp(0).view(-1),
            "hypot": lambda x: x.hypot(x[0] * 1e30) / 1e30,
        },
        X,
    ),
    windows=(
        {
            "unfold": lambda x: x.unfold(0, 3, 2).unfold(-2, 2, 1),
            "shrink": lambda x: F.interpolate(x, size=(2, 3), mode="bilinear", antialias=True),
            "stretch": lambda x: F.interpolate(
                x, scale_factor=(1.7, 0.6), mode="bicubic", antialias=True
            ),
        },
        randn(5, 2, 7, 8),
    ),
    grid_sample=(
        {
            "bilinear": sample("bilinear", "zeros", False),
            "nearest": sample("nearest", "reflection", False),
            "bicubic": sample("bicubic", "border", True),
        },
        randn(5, 2, 3, 4),
        randn(5, 3, 2, 2),
    ),
)
def test_results_and_gradients(functions, args):
    check_gradients_of_each(functions, args, "last_and_first")


SPECIAL = {
    "lgamma": (torch.lgamma, 30),
    "digamma": (torch.digamma, 30),
    "polygamma": (lambda x: torch.polygamma(2, x), 30),
    "erfinv": (torch.erfinv, 0.999),
    "ndtri": (lambda x: special.ndtri((-x.abs() - 1e-3).exp()), 200),
    "log_ndtr": (special.log_ndtr, 60),
    "erfcx": (lambda x: special.erfcx(x.abs() - 2), 60),
    "i0": (torch.i0, 40),
    "i1e": (special.i1e, 40),
}


def test_special_functions_and_their_slopes_over_a_wide_range():
    def scaled(function, reach):
        return lambda x: function(x.double() * reach)

    points = torch.linspace(-1, 1, 200) ** 3 * 0.9993
    check_gradients_of_each(
        {name: scaled(*row) for name, row in SPECIAL.items()}, [points], "first"
    )


def test_poles_infinities_and_nan():
    def function(x):
        return (
            *(x.lgamma(), x.digamma(), x.erfinv(), special.ndtri(x), special.log_ndtr(x)),
            *(
                x.hypot(x[:, None]),
                x.nextafter(x[:, None]).signbit(),
                x.nextafter(-x) - x,
                *x.frexp(),
            ),
            *(x.logcumsumexp(0), *x.median(0), *x.nanmedian(0)),
            torch.searchsorted(x.sort().values, x),
            torch.isin(x, x.sqrt().repeat(3)),
        )

    x = torch.tensor([-math.inf, -2, -1, -0.0, 0, 1e-40, 1, 2, 1e30, math.inf, math.nan])
    check(function, [x], Mesh(x=2), in_placements=[Shard(0)])


def test_sizes_may_be_dynamic():
    def function(x):
        image = F.interpolate(x[None, None], size=(3, 4), mode="bilinear", antialias=True)
        return x.logcumsumexp(0), x.median(0), torch.bucketize(x, x[:, 0].sort().values), image

    rows = {0: torch.export.Dim("rows", min=4, max=20)}
    program = shardc.compile(
        function, (X,), Mesh(x=3), in_placements=[Shard(0)], dynamic_shapes=(rows,)
    )
    for count in (4, 17, 20):
        x = randn(count, 6)
        assert_same(program(x), function(x))


def test_distributions():
    def draw(x, weights):
        return (
            *(x.clone().exponential_(2), x.clone().geometric_(0.5), torch.normal(x + 1, x + 2)),
            *(x.clone().log_normal_(0, 0.1).log(), x.clone().cauchy_().atan()),
            torch.multinomial(weights, len(x), replacement=True),
            torch.multinomial(weights.expand(len(x), 3), 2)[:, 0],
        )

    x, weights = torch.zeros(40000), torch.tensor([1.0, 0, 3])
    program = shardc.compile(draw, (x, weights), Mesh(x=3), in_placements=[Shard(0)] * 2)
    moments = [(0.5, 0.25), (2, 2), (1, 4), (0, 0.01), (0, math.pi**2 / 12), *[(1.5, 0.75)] * 2]
    noise = 5 / math.sqrt(len(x))  # Five standard errors.
    for drawn, (mean, variance) in zip(program(x, weights), moments, strict=True):
        assert abs(drawn.double().mean() - mean) < noise * math.sqrt(variance)
        assert abs(drawn.double().var() / variance - 1) < noise * 3
    with pytest.raises(shardc.Error, match=r"aten\.multinomial: weights must be"):
        program(x, -weights)


def test_values_that_contradict_a_shape_fail_the_call():
    def function(x, mask, repeats, offsets):
        put = x.index_put((mask,), x[:3])
        return put, x.repeat_interleave(repeats, 0, output_size=6), F.embedding_bag(IDS, x, offsets)

    args = [X, MASK, torch.tensor([1, 0, 2, 3, 0]), OFFSETS]
    program = check(function, args, Mesh(x=2), in_placements=[Replicate(), *[Shard(0)] * 3])
    for index, bad, op in (
        (1, ~MASK, "index_put"),
        (2, args[2] + 1, "repeat_interleave"),
        (3, OFFSETS.flip(0), "embedding_bag"),
    ):
        with pytest.raises(shardc.Error, match=op):
            program(*args[:index], bad, *args[index + 1 :])
