"""Writes files whole or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardc._core.errors import Error


@contextmanager
def staging(path: Path, *, follow_link: bool = True) -> Iterator[Path]:
    """Gives a path to write to. It takes the place of `path` if nothing fails."""
    try:
        if follow_link and path.is_file():
            path = path.resolve()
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
            if path.is_file():
                copy_permissions(path, staged)
            staged.replace(path)
    except OSError as error:
        raise Error(f"cannot save to '{path}': {error}") from error


def copy_permissions(old: Path, new: Path) -> None:
    """With the owner, the group and any access control list, as far as this user may set them."""
    status = old.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, *owner)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != status.st_gid:  # The group's rights were not meant for this one.
        new.chmod(status.st_mode & ~stat.S_IRWXG)


def replace_file(path: Path, contents: bytes) -> None:
    with staging(path) as staged:
        staged.write_bytes(contents)
