"""Finds the native tools, and runs them."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from shardc._core.errors import Error, GatherWarning, warn

# A wheel has the tools inside the package, and a checkout in its build folder.
_PACKAGED = Path(__file__).resolve().parents[1] / "_native"
_DEFAULT_BUILD = _PACKAGED if _PACKAGED.is_dir() else _PACKAGED.parents[2] / "build"

# By the kind that the compiler gives a diagnostic.
_WARNING_CLASSES: dict[str | None, type[Warning]] = {"gather": GatherWarning}


@dataclass(frozen=True)
class Diagnostic:
    text: str
    kind: str | None = None

    @classmethod
    def parse(cls, line: bytes) -> Self:
        """Reads a line of `--diagnostics=json`. Any other line, as from a crash, is just text."""
        try:
            fields = json.loads(line)
            return cls(fields["text"].rstrip("\n"), fields.get("kind"))
        except (ValueError, TypeError, KeyError):
            return cls(line.decode(errors="replace"))


def find_built(relative_path: str) -> Path:
    """Finds a file such as "bin/shard-run" in `SHARDC_BUILD_DIR`, or else in the default build."""
    build = os.environ.get("SHARDC_BUILD_DIR") or _DEFAULT_BUILD
    path = Path(build, relative_path).absolute()
    if not path.is_file():
        raise Error(
            f"{path} is missing: build shardc, or set SHARDC_BUILD_DIR to where it is built"
        )
    return path


def become_tool() -> NoReturn:
    """Replaces a script that is named after a tool by that tool."""
    try:
        tool = find_built(f"bin/{Path(sys.argv[0]).name}")
    except Error as error:
        sys.exit(f"error: {error}")
    # Python ignores this signal, and a tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])


def compile_module(source: str | bytes | Path, flags: Sequence[str] = ()) -> bytes:
    """Returns the contents of the .shard file for a module, given its contents or its path.

    The compiler is a child process because LLVM ends its process on a fatal error.
    """
    with tempfile.TemporaryDirectory(prefix="shardc-") as folder:
        name = str(source.absolute()) if isinstance(source, Path) else "model.mlir"
        if not isinstance(source, Path):
            Path(folder, name).write_bytes(source.encode() if isinstance(source, str) else source)
        arguments = [name, *flags, "--diagnostics=json", "-o", "model.shard"]
        run_tool("shard-compile", arguments, folder)
        return Path(folder, "model.shard").read_bytes()


def run_tool(name: str, arguments: Sequence[str], folder: str) -> bytes:
    """Returns the tool's output. Raises its diagnostics if it fails, or else warns of them."""
    tool = find_built(f"bin/{name}")
    try:
        child = subprocess.run(
            [tool, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise Error(f"cannot run {tool}: {error.strerror}") from error
    diagnostics = list(map(Diagnostic.parse, child.stderr.splitlines()))
    if child.returncode < 0:
        cause = signal.strsignal(-child.returncode)
        raise Error(f"{name} was ended by a signal ({cause})\n{_join(diagnostics)}".strip())
    if child.returncode != 0:
        raise Error(_join(diagnostics) or f"{name} failed with status {child.returncode}")
    by_class: dict[type[Warning], list[Diagnostic]] = {}
    for each in diagnostics:
        by_class.setdefault(_WARNING_CLASSES.get(each.kind, UserWarning), []).append(each)
    for category, alike in by_class.items():
        warn(_join(alike), category)
    return child.stdout


def _join(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(each.text for each in diagnostics).strip()
