"""Finds the native tools, and runs them."""

import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from shardc._errors import Error


def find_built(relative_path: str) -> Path:
    """Finds a file such as "bin/shard-run" in `SHARDC_BUILD_DIR`, or else the checkout's build."""
    build = os.environ.get("SHARDC_BUILD_DIR") or Path(__file__).resolve().parents[2] / "build"
    path = Path(build, relative_path).absolute()
    if not path.is_file():
        raise Error(
            f"{path} is missing: build shardc, or set SHARDC_BUILD_DIR to where it is built"
        )
    return path


def compile_module(text: str, target: str = "cpu", flags: Sequence[str] = ()) -> bytes:
    """Returns the contents of the .shard file for a module.

    The compiler is a child process because LLVM ends its process on a fatal error.
    """
    with tempfile.TemporaryDirectory(prefix="shardc-") as folder:
        Path(folder, "model.mlir").write_text(text, encoding="utf-8")
        arguments = ["model.mlir", f"--target={target}", *flags, "-o", "model.shard"]
        run_tool("shard-compile", arguments, folder)
        return Path(folder, "model.shard").read_bytes()


def run_tool(name: str, arguments: Sequence[str], folder: str) -> None:
    """Raises the tool's diagnostics if it fails, and otherwise warns of them."""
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
    diagnostics = child.stderr.decode(errors="replace").strip()
    if child.returncode < 0:
        cause = signal.strsignal(-child.returncode)
        raise Error(f"{name} was ended by a signal ({cause})\n{diagnostics}".strip())
    if child.returncode != 0:
        raise Error(diagnostics or f"{name} failed with status {child.returncode}")
    if diagnostics:
        warnings.warn(diagnostics, stacklevel=4)
