"""JSON that keeps the types of a state dict's values. Unlike pickle, reading it runs no code."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from shardc._core.errors import Error


def encode(value: Any, what: str) -> Any:
    """Every object of the result has one member, which names a type that JSON lacks."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [encode(item, f"{what}[{index}]") for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        items = [[encode(k, what), encode(x, f"{what}[{k!r}]")] for k, x in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": items}
    if type(value) is torch.Tensor and not (value.is_meta or value.is_complex()):
        dtype = str(value.dtype).removeprefix("torch.")
        return {"tensor": [dtype, list(value.shape), encode(value.flatten().tolist(), what)]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {
            "array": [value.dtype.name, list(value.shape), encode(value.ravel().tolist(), what)]
        }
    raise Error(
        f"{what} is a {type(value).__name__}, but a checkpoint holds only None, numbers, strings, "
        "tensors and arrays, and lists, tuples and dicts of them"
    )


def decode(encoded: Any) -> Any:
    match encoded:
        case list():
            return list(map(decode, encoded))
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"dict": items}:
            return {decode(key): decode(value) for key, value in items}
        case {"counter": items}:  # The milestones of a MultiStepLR.
            return Counter(decode({"dict": items}))
        case {"tensor": [dtype, shape, items]}:
            return torch.tensor(decode(items), dtype=getattr(torch, dtype), device="cpu").view(
                shape
            )
        case {"array": [dtype, shape, items]}:
            return np.array(decode(items), dtype).reshape(shape)
    return encoded
