"""Finds the native tools, and runs the compiler."""

import os
import signal
import subprocess
import tempfile
import warnings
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


def compile_module(text: str) -> bytes:
    """Returns the contents of the .shard file for a module.

    The compiler is a child process because LLVM ends its process on a fatal error.
    """
    compiler = find_built("bin/shard-compile")
    with tempfile.TemporaryDirectory(prefix="shardc-") as folder:
        Path(folder, "model.mlir").write_text(text, encoding="utf-8")
        try:
            child = subprocess.run(
                [compiler, "model.mlir", "-o", "model.shard"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise Error(f"cannot run {compiler}: {error.strerror}") from error
        diagnostics = child.stderr.decode(errors="replace").strip()
        if child.returncode < 0:
            cause = signal.strsignal(-child.returncode)
            raise Error(f"shard-compile was ended by a signal ({cause})\n{diagnostics}".strip())
        if child.returncode != 0:
            raise Error(diagnostics or f"shard-compile failed with status {child.returncode}")
        if diagnostics:
            warnings.warn(diagnostics, stacklevel=3)
        return Path(folder, "model.shard").read_bytes()
