"""Finds this machine's GPUs and NVIDIA's libraries, and runs commands with them."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from driver import Driver, DriverError, find_library

ROOT = Path(__file__).resolve().parent
LIBRARY_PATH = "SHARDRT_CUDA_LIBRARY_PATH"
LIBRARIES = ["libcublasLt.so.*", "libcusolver.so.*", "libnccl.so.2"]
TOOLKITS = [*filter(None, [os.environ.get("CUDA_HOME")]), "/usr/local/cuda"]
# Apart from the 1 that an expected error ends with.
SANITIZER_STATUS = 86

# NCCL refuses two ranks of one host on one GPU. So each claims a host of its own, and they talk
# through sockets. Their kernels take turns on the GPU: this is right, but slow.
SHARED_GPU_SETTINGS = {
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_MAX_CTAS": "2",
}
DEFAULT_SETTINGS = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_CHECK_POINTERS": "1",
    "NCCL_DEBUG": "WARN",
    "SHARDC_TEST_TIMEOUT_MS": "20000",
    "GTEST_BRIEF": "1",
}

Command = Sequence["str | Path"]


class Failure(Exception):
    pass


class Skip(Exception):
    pass


def list_library_folders() -> list[str]:
    """The wheels come before the toolkit, because PyTorch may load theirs beside us."""
    folders = os.environ.get(LIBRARY_PATH, "").split(":")
    wheels = importlib.util.find_spec("nvidia")
    for location in wheels.submodule_search_locations if wheels else []:
        folders += sorted(map(str, Path(location).glob("*/lib")))
    folders += [f"{toolkit}/{name}" for toolkit in TOOLKITS for name in ("lib64", "lib")]
    return [folder for folder in folders if folder and Path(folder).is_dir()]


class Machine:
    def __init__(self, sanitizer: "str | None", torch_device: str, timeout: float) -> None:
        self.torch_device, self._timeout = torch_device, timeout
        os.environ[LIBRARY_PATH] = ":".join(list_library_folders())
        self._environment = {**DEFAULT_SETTINGS, **os.environ, "SHARDC_BUILD_DIR": str(ROOT)}
        self._wrapper: list[str] = []
        self._find_own_libraries()
        try:
            self._driver = Driver()
        except DriverError as error:
            raise Failure(f"the self-test needs a GPU: {error}") from None
        self.gpu_count = self._driver.count_gpus()
        if sanitizer:
            self._wrapper = _sanitizer_command(sanitizer)

    def describe(self) -> str:
        lines = [f"{self.gpu_count} x {self._driver.describe_gpu()}"]
        for pattern in ["libcuda.so.1", *LIBRARIES]:
            lines.append(f"{pattern}: {find_library(pattern) or 'left to the system to find'}")
        return "\n".join(lines)

    def run(
        self, command: Command, status: int = 0, settings: "Mapping[str, str] | None" = None
    ) -> str:
        """Returns the output, and fails unless the command ends with `status`."""
        return self._run_together([(command, settings or {})], status)[0]

    def run_job(
        self, commands: Sequence[Command], settings: Mapping[str, str], status: int = 0
    ) -> list[str]:
        """The same for a process for each rank. If GPUs are too few, the ranks share them."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            host, port = probe.getsockname()
        launches = []
        for rank, command in enumerate(commands):
            place = {"RANK": rank, "WORLD_SIZE": len(commands), "LOCAL_RANK": rank % self.gpu_count}
            place |= {"MASTER_ADDR": host, "MASTER_PORT": port}
            if len(commands) > self.gpu_count:
                place |= {**SHARED_GPU_SETTINGS, "NCCL_HOSTID": f"rank{rank}"}
            launches.append((command, {**settings, **{k: str(v) for k, v in place.items()}}))
        return self._run_together(launches, status)

    def _find_own_libraries(self) -> None:
        inherited = self._environment.get("LD_LIBRARY_PATH", "")
        for folders in ([ROOT / "lib"], [ROOT / "lib", ROOT / "fallback"]):
            path = ":".join(filter(None, [*map(str, folders), inherited]))
            self._environment["LD_LIBRARY_PATH"] = path
            try:
                self.run([ROOT / "bin/shard-run", "--help"])
                return
            except Failure as error:
                reason = error
        raise Failure(f"the runtime does not start on this system: {reason}")

    def _run_together(
        self, launches: Sequence[tuple[Command, Mapping[str, str]]], status: int
    ) -> list[str]:
        with contextlib.ExitStack() as stack:
            logs = [stack.enter_context(tempfile.TemporaryFile()) for _ in launches]
            processes = []
            for (command, settings), log in zip(launches, logs, strict=True):
                process = subprocess.Popen(
                    [*self._wrapper, *command],
                    env={**self._environment, **settings},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
                stack.enter_context(process)
                stack.callback(_stop, process)
                processes.append(process)
            problem = self._wait(processes, status)
            outputs = [os.pread(log.fileno(), 1 << 24, 0).decode(errors="replace") for log in logs]
        if problem:
            tails = ["\n".join(output.splitlines()[-40:]) for output in outputs]
            raise Failure("\n".join([problem, *tails]))
        return outputs

    def _wait(self, processes: Sequence[subprocess.Popen], status: int) -> "str | None":
        """Returns what went wrong. The peers of a process that has failed are not awaited."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            statuses = [process.poll() for process in processes]
            for index, ended in enumerate(statuses):
                if ended not in (None, status):
                    return f"process {index} ended with status {ended}, and not {status}"
            if None not in statuses:
                return None
            time.sleep(0.02)
        return f"still running after {self._timeout:g} s"


def _stop(process: subprocess.Popen) -> None:
    """Asks first, so that compute-sanitizer can take its own child with it."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()


def _sanitizer_command(tool: str) -> list[str]:
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in TOOLKITS)]
    path = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not path:
        raise Failure("compute-sanitizer is neither on the PATH nor in a CUDA toolkit")
    command = [path, "--tool", tool, "--error-exitcode", str(SANITIZER_STATUS)]
    command += ["--report-api-errors", "no"]  # Libraries probe the driver with calls that fail.
    if tool != "memcheck":  # NCCL's and cuBLAS's kernels synchronize in ways that it cannot follow.
        command += ["--kernel-name-exclude", "kns=nccl,kns=nvjet,kns=cublas"]
    return command
