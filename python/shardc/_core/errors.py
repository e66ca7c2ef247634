"""The package's exceptions and warnings."""

import inspect
import warnings
from typing import Any


class Error(RuntimeError):
    """A model, an option, a file or a call was refused. The message says which, and why."""

    __module__ = "shardc"


class GatherWarning(UserWarning):
    """A split weight or activation is gathered whole, and no placement has asked for that."""

    __module__ = "shardc"


class Unsupported(Exception):
    """Something cannot be written as MLIR. The importer adds where, and raises an `Error`."""


def expect(option: str, value: object, kind: Any, description: str) -> None:
    if not isinstance(value, kind):
        raise Error(f"{option} must be {description}, not a {type(value).__name__}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the line that has called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("shardc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
