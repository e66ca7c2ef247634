"""Reads and compares tensors with the standard library alone."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from machine import Failure

FORMATS = {"BOOL": "?", "I8": "b", "I16": "h", "I32": "i", "I64": "q"}
FORMATS |= {"F16": "e", "F32": "f", "F64": "d"}
# Of an element's magnitude plus its tensor's typical one. Both sides round, in their own order:
# for the halves this is eight steps of the type.
TOLERANCES = {"F64": 1e-10, "F32": 1e-4, "F16": 2**-8, "BF16": 2**-5}


class Tensor(NamedTuple):
    dtype: str
    shape: Sequence[int]
    values: Sequence[float]


def decode(dtype: str, data: bytes) -> Sequence[float]:
    if dtype == "BF16":
        wide = bytearray(2 * len(data))
        wide[2::4], wide[3::4] = data[0::2], data[1::2]
        return decode("F32", bytes(wide))
    code = FORMATS[dtype]
    return struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)


def encode(dtype: str, values: Sequence[float]) -> bytes:
    if dtype == "BF16":
        return memoryview(encode("F32", values)).cast("H")[1::2].tobytes()
    return struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)


def load(path: Path) -> dict[str, Tensor]:
    """Reads a safetensors file."""
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    named = {}
    for name, entry in header.items():
        data = contents[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        named[name] = Tensor(entry["dtype"], entry["shape"], decode(entry["dtype"], data))
    return named


def find_difference(actual: Tensor, expected: Tensor) -> "str | None":
    if actual[:2] != expected[:2]:
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    tolerance = TOLERANCES.get(expected.dtype, 0)
    finite = [value for value in expected.values if math.isfinite(value)]
    typical = math.sqrt(sum(value * value for value in finite) / max(len(finite), 1))

    def is_close(got: float, wanted: float) -> bool:
        if not math.isfinite(wanted):
            return got == wanted or (math.isnan(got) and math.isnan(wanted))
        return abs(got - wanted) <= tolerance * (abs(wanted) + typical)

    pairs = enumerate(zip(actual.values, expected.values, strict=True))
    wrong = [index for index, pair in pairs if not is_close(*pair)]
    if not wrong:
        return None
    got, wanted = actual.values[wrong[0]], expected.values[wrong[0]]
    count = len(expected.values)
    return f"differs in {len(wrong)} of {count} elements: {wrong[0]} is {got}, not {wanted}"


def compare(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    if actual.keys() != expected.keys():
        raise Failure(f"the outputs are {sorted(actual)}, not {sorted(expected)}")
    differences = {name: find_difference(actual[name], expected[name]) for name in expected}
    if lines := [f"{name} {text}" for name, text in differences.items() if text]:
        raise Failure("\n".join(lines))
