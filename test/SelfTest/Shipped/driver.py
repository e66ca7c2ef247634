"""As much of the CUDA driver as it takes to count GPUs and to fill their memory."""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path


class DriverError(Exception):
    pass


def find_library(pattern: str) -> "Path | None":
    """Looks where the runtime looks before it asks the system."""
    folders = filter(None, os.environ.get("SHARDRT_CUDA_LIBRARY_PATH", "").split(":"))
    return next((path for folder in folders for path in sorted(Path(folder).glob(pattern))), None)


class Driver:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(str(find_library("libcuda.so.1") or "libcuda.so.1"))
        except OSError as error:
            raise DriverError(str(error)) from None
        self._call("cuInit", 0)

    def count_gpus(self) -> int:
        return self._ask("cuDeviceGetCount")

    def describe_gpu(self) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._ask("cuDeviceGet", 0))
        version = self._ask("cuDriverGetVersion")
        return f"{name.value.decode()}, CUDA {version // 1000}.{version % 1000 // 10}"

    def select_first_gpu(self) -> None:
        context = c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._ask("cuDeviceGet", 0))
        self._call("cuCtxSetCurrent", context)

    def allocate(self, size: int, pattern: bytes = b"") -> int:
        """Returns memory that repeats `pattern`, and lives as long as the process."""
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
        if filled := min(len(pattern), size):
            self._call("cuMemcpyHtoD_v2", address, c_char_p(pattern), c_size_t(filled))
            self._call("cuCtxSynchronize")
        while 0 < filled < size:
            self.copy(address.value, address.value + filled, min(filled, size - filled))
            filled *= 2
        return address.value

    def copy(self, source: int, destination: int, size: int) -> None:
        self._call("cuMemcpyDtoD_v2", c_uint64(destination), c_uint64(source), c_size_t(size))
        self._call("cuCtxSynchronize")

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self._call("cuMemcpyDtoH_v2", buffer, c_uint64(address), c_size_t(size))
        return buffer.raw

    def _ask(self, name: str, *arguments: int) -> int:
        answer = c_int()
        self._call(name, byref(answer), *arguments)
        return answer.value

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._library, name)(*arguments):
            raise DriverError(f"{name} gave CUDA error {result}")
