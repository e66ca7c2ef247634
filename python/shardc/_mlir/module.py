"""Entry points, and the module around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import sympy

from shardc._core.dtypes import dtype_label
from shardc._core.placement import Mesh, Placement
from shardc._mlir import nn, spmd
from shardc._mlir.builder import Value
from shardc._mlir.syntax import Location, comma_separated, quote


@dataclass(frozen=True)
class Port:
    """An argument or a result. `names` holds its text attributes, such as `nn.parameter`."""

    value: Value
    placement: Placement | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    requires_grad: bool = False
    grad_placement: Placement | None = None
    aliases: Sequence[str] = ()
    # For what a placement cannot say, the text of a `#spmd.layout`.
    layout: str | None = None
    # Whether the caller passes this result to the next call.
    is_carried: bool = False
    # That of the optimizer, for a trained parameter.
    group: int = 0
    # Of a quantized parameter, whether its groups run along the second last dimension.
    groups_columns: bool = False

    def __str__(self) -> str:
        attributes = [f"{key} = {quote(name)}" for key, name in self.names.items()]
        if label := dtype_label(self.value.dtype):
            attributes.append(f"nn.dtype = {quote(label)}")
        if self.aliases:
            attributes.append(f"nn.aliases = [{comma_separated(map(quote, self.aliases))}]")
        if self.layout:
            attributes.append(f"spmd.layout = #spmd.layout<{self.layout}>")
        if self.requires_grad:
            attributes.append("nn.requires_grad")
        if self.group:
            attributes.append(f"nn.group = {self.group}")
        if self.groups_columns:
            attributes.append("nn.groups_columns")
        if self.is_carried:
            attributes.append("spmd.carried")
        for key, given in (("placement", self.placement), ("grad_placement", self.grad_placement)):
            if given is not None:
                attributes.append(f"spmd.{key} = {spmd.placement_text(given)}")
        return f"{self.value.type}" + (f" {{{comma_separated(attributes)}}}" if attributes else "")


@dataclass(frozen=True)
class Function:
    name: str
    arguments: Sequence[tuple[Port, Location]]
    body: Sequence[str]
    results: Sequence[Port]
    location: Location

    def lines(self) -> list[str]:
        arguments = [f"    {port.value}: {port} {location}" for port, location in self.arguments]
        returned = [port.value for port in self.results]
        operands = f" {comma_separated(returned)} : {nn.types_of(returned)}" if returned else ""
        return [
            f"func.func @{self.name}(",
            *(f"{argument}," for argument in arguments[:-1]),
            *arguments[-1:],
            f") -> ({comma_separated(self.results)}) {{",
            *(f"  {line}" for line in self.body),
            f"  return{operands} {self.location}",
            f"}} {self.location}",
        ]


def module_text(
    functions: Sequence[Function],
    mesh: Mesh,
    symbols: Mapping[sympy.Symbol, range],
    metadata: str,
    more_attributes: Sequence[str] = (),
) -> str:
    axes = comma_separated(f"{name} = {size}" for name, size in mesh.axes.items())
    attributes = [f"spmd.mesh = #spmd.mesh<{axes}>", *more_attributes]
    if symbols:
        ranges = comma_separated(f"{name} = [{r[0]}, {r[-1]}]" for name, r in symbols.items())
        attributes.append(f"nn.symbols = {{{ranges}}}")
    attributes.append(f"nn.metadata = {quote(metadata)}")
    body = "".join(f"  {line}\n" for function in functions for line in function.lines())
    return f"module attributes {{{comma_separated(attributes)}}} {{\n{body}}}\n"
