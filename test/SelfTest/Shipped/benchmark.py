"""Times one workload on the first GPU, beside a plain copy and, if it is there, PyTorch.

Usage: benchmark.py FOLDER TORCH_DEVICE. Each time is of one call and the wait for its result.
"""

import functools
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_void_p, sizeof
from pathlib import Path

import tensors
import workloads
from driver import Driver
from optional_torch import import_torch

from shardc._runtime import capi

# In the order of `shardrt_dtype`.
DTYPES = ["BOOL", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"]
ELEMENT_BYTES = {"I64": 8, "BF16": 2, "F32": 4}
TORCH_NAMES = {"I64": "int64", "BF16": "bfloat16", "F32": "float32"}
# A prime, so that a tensor that repeats it has no two rows alike for a long way.
PATTERN_LENGTH = 100_003
SAMPLE_LENGTH = 1 << 16


def time_call(call: Callable[[], object]) -> float:
    """The median, in seconds, after two calls to warm up."""
    samples: list[float] = []
    while len(samples) < 5 or (len(samples) < 50 and sum(samples[2:]) < 0.5):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[2:])


@functools.cache
def draw(dtype: str, scale: float, mean: float) -> bytes:
    generator = random.Random(0)
    if dtype == "I64":
        values = [generator.randrange(int(scale)) for _ in range(PATTERN_LENGTH)]
    else:
        values = [generator.gauss(mean, scale) for _ in range(PATTERN_LENGTH)]
    return tensors.encode(dtype, values)


class Buffer:
    """A tensor of the program, on the GPU."""

    def __init__(self, driver: Driver, info: capi.TensorInfo, spec=None, seed: int = 0) -> None:
        self.dtype, self.shape = DTYPES[info.dtype], info.max_shape[: info.num_dims]
        self.count, self.width = math.prod(self.shape), ELEMENT_BYTES[self.dtype]
        self.size = self.count * self.width
        pattern = draw(self.dtype, spec.scale, spec.mean) if spec else b""
        turn = seed * 7919 % PATTERN_LENGTH * self.width
        self.pattern = pattern[turn:] + pattern[:turn]
        self.address = driver.allocate(self.size, self.pattern)
        dims = (c_int64 * len(self.shape))(*self.shape)
        self.tensor = capi.Tensor(info.dtype, len(self.shape), dims, self.address)

    def to_torch(self, torch, device: str):
        dtype = getattr(torch, TORCH_NAMES[self.dtype])
        pattern = torch.frombuffer(bytearray(self.pattern), dtype=dtype).to(device)
        return pattern.repeat(self.count // len(pattern) + 1)[: self.count].view(self.shape)


def load(driver: Driver, path: Path, specs) -> tuple[Callable[[], object], list[Buffer], Buffer]:
    """Returns the call, its inputs and its output."""
    library, program, instance = capi.library(), c_void_p(), c_void_p()
    contents = path.read_bytes()
    library.shardrt_program_load_memory(contents, len(contents), byref(program))
    library.shardrt_instance_create(program, None, byref(instance))
    entry = capi.items(library.shardrt_program_get_info(program).contents, "entries")[0]
    inputs = [
        Buffer(driver, info, spec, seed)
        for seed, (info, spec) in enumerate(zip(capi.items(entry, "inputs"), specs, strict=True))
    ]
    output = Buffer(driver, capi.items(entry, "outputs")[0])
    arrays = [(capi.Tensor * len(b))(*(x.tensor for x in b)) for b in (inputs, [output])]
    call = capi.Call(sizeof(capi.Call), None, len(inputs), arrays[0], 1, arrays[1])
    return functools.partial(library.shardrt_instance_run, instance, call), inputs, output


def read_ends(driver: Driver, output: Buffer) -> Sequence[float]:
    """The first and the last elements. The last are where 32-bit offsets would go wrong."""
    size = min(output.count, SAMPLE_LENGTH) * output.width
    data = [driver.read(output.address + offset, size) for offset in (0, output.size - size)]
    return tensors.decode(output.dtype, b"".join(data))


def time_torch(torch, device: str, workload, inputs: Sequence[Buffer], ours: Sequence[float]):
    """Yields names and times, once PyTorch has agreed with our result."""
    args = [buffer.to_torch(torch, device) for buffer in inputs]
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    result = workload.function(*args).flatten()
    theirs = torch.cat([result[:SAMPLE_LENGTH], result[-SAMPLE_LENGTH:]]).double().cpu()
    error = (torch.tensor(ours, dtype=torch.float64) - theirs).norm() / theirs.norm()
    if not error <= (1e-4 if result.dtype == torch.float32 else 5e-2):
        sys.exit(f"the result is {error:.2g} of its norm away from PyTorch's")
    del result

    yield "PyTorch", time_call(lambda: (workload.function(*args), wait()))
    try:
        compiled = torch.compile(workload.function)
        yield "torch.compile", time_call(lambda: (compiled(*args), wait()))
    except Exception as error:  # It needs Triton and a C compiler, and fails in many ways.
        print(f"torch.compile does not work here: {type(error).__name__}")


def main(folder: Path, torch_device: str) -> None:
    workload = workloads.WORKLOADS[f"{folder.parent.name}/{folder.name}"]
    torch, absence = import_torch(torch_device)
    driver = Driver()
    driver.select_first_gpu()
    call, inputs, output = load(driver, folder / "program.shard", workload.inputs)

    bandwidth = None
    if workload.is_memory_bound:
        size = inputs[0].size
        copy = functools.partial(driver.copy, inputs[0].address, driver.allocate(size), size)
        bandwidth = 2 * size / time_call(copy)
        print(f"{'copy':14}{bandwidth / 1e9:22.1f} GB/s, read and written")

    def report(name: str, seconds: float) -> None:
        line = f"{name:14}{seconds * 1e3:10.3f} ms"
        if bandwidth:
            rate = sum(buffer.size for buffer in [*inputs, output]) / seconds
            line += f"{rate / 1e9:9.1f} GB/s, {rate / bandwidth:.0%} of the copy"
        print(line, flush=True)

    report("shardc", time_call(call))
    ours = read_ends(driver, output)
    if not all(map(math.isfinite, ours)):
        sys.exit("the result is not finite")
    if not torch:
        return print(f"no comparison: {absence}")
    with torch.no_grad():
        for name, seconds in time_torch(torch, torch_device, workload, inputs, ours):
            report(name, seconds)
    return None


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
