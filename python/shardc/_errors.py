"""The package's exceptions."""


class Error(RuntimeError):
    """A model, an option, a file or a call was refused. The message says which, and why."""

    __module__ = "shardc"


class Unsupported(Exception):
    """Something cannot be written as MLIR. The importer adds where, and raises an `Error`."""
