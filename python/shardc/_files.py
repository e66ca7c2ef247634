"""Writes files whole or not at all."""

import tempfile
from pathlib import Path

from shardc._errors import Error


def replace_file(path: Path, contents: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix=".shardc-", dir=path.parent) as folder:
            staged = Path(folder, "staged")
            staged.write_bytes(contents)
            staged.replace(path)
    except OSError as error:
        raise Error(f"cannot save to '{path}': {error}") from error
