"""The time that the machine needs for a row's arithmetic or bytes alone."""

import ctypes
import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import torch

from cpu.turns import CORES, Trial


def arithmetic(flops: int) -> Trial:
    function = _build_library().multiplyAndAdd
    return Trial(lambda: function(ctypes.c_int64(flops // CORES), ctypes.c_float(0.5)))


def reading(size: int) -> Trial:
    function, data = _build_library().readAll, _allocate(size // CORES)
    return Trial(lambda: function(ctypes.c_void_p(data.data_ptr()), ctypes.c_int64(data.nbytes)))


def copying(size: int) -> Trial:
    source, copy = _allocate(size // CORES), _allocate(size // CORES)
    return Trial(lambda: ctypes.memmove(copy.data_ptr(), source.data_ptr(), source.nbytes))


def matmuls(count: int) -> Trial:
    """A loop that shares nothing with the other cores but the machine."""
    torch.set_num_threads(1)
    x, result = torch.randn(128, 768), torch.empty(128, 3072)
    weights = torch.randn(count, 768, 3072)
    return Trial(lambda: [torch.mm(x, weight, out=result) for weight in weights])


def _allocate(size: int) -> torch.Tensor:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8).fill_(0x3C)


def _build_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "limits.so"), Path(__file__).with_suffix(".cpp")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "g++"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))
