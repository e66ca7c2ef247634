"""How a program communicates, and the compiler's flags that say so."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass

from shardc._core.errors import Error


@dataclass(frozen=True, kw_only=True)
class CostModel:
    """What the compiler assumes of the links between ranks. None leaves its default.

    Attributes:
        latency: The microseconds that any collective takes. The default is 10.
        bandwidth: A rank's GB/s, or those along some axes by name. The default is 100.
        bucket_bytes: The size up to which collectives are merged. The default is 32 MiB.
        overlap: Whether collectives run behind compute, as they do by default.
    """

    latency: float | None = None
    bandwidth: float | Mapping[str, float] | None = None
    bucket_bytes: int | None = None
    overlap: bool | None = None


def compiler_flags(
    target: str = "cpu",
    wire_format: str | None = None,
    memory_limit: float | None = None,
    cost_model: CostModel | None = None,
    strict: bool = False,
    microbatches: int = 1,
) -> list[str]:
    """Checks the types. The ranges are the compiler's to check."""
    if target not in ("cpu", "cuda"):
        raise Error(f"target={target!r} is not supported")
    if wire_format not in (None, "bf16", "e4m3", "e5m2"):
        raise Error(f"wire_format must be 'bf16', 'e4m3', 'e5m2' or None, not {wire_format!r}")
    if not isinstance(cost_model, CostModel | None):
        raise Error(f"cost_model must be a shardc.CostModel, not {cost_model!r}")
    model = cost_model or CostModel()
    if not isinstance(model.overlap, bool | None):
        raise Error(f"overlap must be True or False, not {model.overlap!r}")
    if not isinstance(strict, bool):
        raise Error(f"strict must be True or False, not {strict!r}")
    if isinstance(microbatches, bool) or not isinstance(microbatches, numbers.Integral):
        raise Error(f"microbatches must be a whole number, not {microbatches!r}")
    values = {
        "target": target,
        "wire-format": wire_format,
        "memory-limit": _byte_count("memory_limit", memory_limit),
        "latency": _number("latency", model.latency),
        "bandwidth": _bandwidth(model.bandwidth),
        "bucket-bytes": _number("bucket_bytes", model.bucket_bytes),
        "overlap": None if model.overlap is None else str(model.overlap).lower(),
        "strict": "true" if strict else None,
        "microbatches": None if microbatches == 1 else str(microbatches),
    }
    return [f"--{name}={value}" for name, value in values.items() if value]


def _byte_count(name: str, value: object) -> str | None:
    """Rounds down, so that `0.7 * program.peak_bytes` is a limit."""
    text = _number(name, value)
    return str(int(float(text))) if text and "." in text else text


def _number(name: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Error(f"{name} must be a number, not {value!r}")
    if isinstance(value, numbers.Integral):
        return str(value)
    # So that 8e9 is as good a count of bytes as 8_000_000_000.
    real = float(value)
    return str(int(real) if real.is_integer() else real)


def _bandwidth(value: object) -> str | None:
    if not isinstance(value, Mapping):
        return _number("bandwidth", value)
    return ",".join(f"{axis}={_number('bandwidth', rate)}" for axis, rate in value.items())
