"""Ops on complex tensors, as ops on their real and imaginary parts. Rotary embeddings use them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shardc._core.errors import Unsupported
from shardc._mlir import arith, nn
from shardc._mlir.builder import Value
from shardc._torch.compat import aten, pytree
from shardc._torch.convert.call import Call, Operand
from shardc._torch.convert.registry import CONVERTERS
from shardc._torch.own_ops import STOP_GRADIENT


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value

    @staticmethod
    def from_pairs(x: Value) -> "Complex":
        """As `torch.view_as_complex`."""
        parts = (nn.reshape(nn.slice(x, x.rank - 1, index, 1), x.shape[:-1]) for index in (0, 1))
        return Complex(*parts)

    def to_pairs(self) -> Value:
        parts = [nn.reshape(x, [*x.shape, 1]) for x in (self.real, self.imaginary)]
        return nn.concat(parts, self.real.rank)


_Number: TypeAlias = Complex | complex | Operand

# Ops that act on each part alone, with the positions of the arguments that they are linear in.
_LINEAR: dict[Any, Sequence[int]] = {
    **dict.fromkeys(
        (
            *(aten.alias.default, aten.clone.default, aten._to_copy.default, STOP_GRADIENT),
            *(aten.view.default, aten.view_copy.default, aten.unsqueeze.default, aten.squeeze.dims),
            *(aten.expand.default, aten.permute.default, aten.repeat.default, aten.flip.default),
            *(aten.slice.Tensor, aten.select.int, aten.split_with_sizes.default, aten.cat.default),
            *(aten.index.Tensor, aten.index_select.default, aten.gather.default),
            *(aten.embedding.default, aten.neg.default, aten.sum.dim_IntList, aten.mean.dim),
            *(aten.mean.default, aten.cumsum.default),
        ),
        (0,),
    ),
    **dict.fromkeys(
        (
            *(aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar),
            *(aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default),
        ),
        (0, 1),
    ),
    aten.where.self: (1, 2),
}


def convert_complex(op: Any, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`call` has the type of each result's parts. A real result comes as a `Complex` too."""
    if op is aten._assert_tensor_metadata.default:
        return []
    if op in _FUNCTIONS and not any(kwargs.values()):
        return _FUNCTIONS[op](call, *args)
    if op not in _LINEAR or any(isinstance(x, complex) for x in kwargs.values()):
        raise Unsupported("not supported for complex numbers")

    def convert_part(index: int) -> Any:
        own = [
            pytree.tree_map(lambda x: _parts(x)[index], x) if position in _LINEAR[op] else x
            for position, x in enumerate(args)
        ]
        return CONVERTERS[op](call, own, kwargs)

    real, imaginary = convert_part(0), convert_part(1)
    if isinstance(real, Value):
        return Complex(real, imaginary)
    return [Complex(*pair) for pair in zip(real, imaginary, strict=True)]


def _parts(z: _Number) -> tuple[Operand, Operand]:
    if isinstance(z, Complex):
        return z.real, z.imaginary
    if isinstance(z, complex):
        return z.real, z.imag
    return z, arith.full(z.builder, 0, z.type) if isinstance(z, Value) else 0


def _promoted(call: Call, z: _Number) -> list[Value]:
    return [call.promote(part) for part in _parts(z)]


def _multiply(call: Call, x: _Number, y: _Number) -> Complex:
    (a, b), (c, d) = _promoted(call, x), _promoted(call, y)
    return Complex(
        arith.sub(arith.mul(a, c), arith.mul(b, d)), arith.add(arith.mul(a, d), arith.mul(b, c))
    )


def _divide(call: Call, x: _Number, y: _Number) -> Complex:
    if isinstance(y, Complex | complex):
        raise Unsupported("the divisor must be real")
    return Complex(*(arith.div(part, call.promote(y)) for part in _promoted(call, x)))


def _polar(call: Call, radius: Value, angle: Value) -> Complex:
    radius, angle = call.promote(radius), call.promote(angle)
    return Complex(*(arith.mul(radius, arith.apply(f, angle)) for f in ("math.cos", "math.sin")))


def _conjugate(call: Call, z: Complex) -> Complex:
    return Complex(z.real, arith.neg(z.imaginary))


_FUNCTIONS: dict[Any, Callable[..., Complex | Value]] = {
    aten.view_as_complex.default: lambda call, x: Complex.from_pairs(x),
    aten.view_as_real.default: lambda call, z: z.to_pairs(),
    aten.complex.default: lambda call, x, y: Complex(call.promote(x), call.promote(y)),
    aten.polar.default: _polar,
    aten.exp.default: lambda call, z: _polar(call, arith.apply("math.exp", z.real), z.imaginary),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), _multiply),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), _divide),
    **dict.fromkeys((aten._conj.default, aten._conj_physical.default), _conjugate),
}
