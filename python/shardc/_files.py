"""Writes files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardc._errors import Error


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Gives a path to write to. It takes the place of `path`, even a link, if nothing fails."""
    try:
        # A pipe or a device must not be replaced.
        if path.exists() and not path.is_file():
            yield path
            return
        with tempfile.TemporaryDirectory(prefix=".shardc-", dir=path.parent) as folder:
            staged = Path(folder, "staged")
            staged.touch()
            mode = staged.stat().st_mode
            yield staged
            # The writer may have made a private file.
            staged.chmod(mode)
            staged.replace(path)
    except OSError as error:
        raise Error(f"cannot save to '{path}': {error}") from error


def follow_links(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_file() else path


def replace_file(path: Path, contents: bytes) -> None:
    with staging(follow_links(path)) as staged:
        staged.write_bytes(contents)
