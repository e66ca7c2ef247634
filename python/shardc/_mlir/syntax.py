"""Literals and locations in MLIR's syntax."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch


def quote(text: str) -> str:
    """A string literal. MLIR escapes bytes, as two hexadecimal digits."""
    escaped = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(escaped)}"'


def comma_separated(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def number_literal(value: float, dtype: torch.dtype) -> str:
    """A literal that reads back as exactly `value`, which `dtype` must be able to hold."""
    if dtype == torch.bool:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        return str(value)
    if not math.isfinite(value):
        integers = {2: torch.uint16, 4: torch.uint32, 8: torch.uint64}[dtype.itemsize]
        return f"0x{torch.tensor(value, dtype=dtype, device='cpu').view(integers).item():X}"
    digits, e, exponent = repr(float(value)).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Location:
    """The name of an op or a tensor, and the line of Python that it comes from."""

    name: str
    source: SourceLine

    def __str__(self) -> str:
        return f"loc({quote(self.name)}({quote(self.source.file)}:{self.source.line}:0))"
