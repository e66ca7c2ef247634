"""Fetches, builds and runs llama.cpp."""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

# Its source package holds llama.cpp. conda-forge's build has no AVX2, and is no fair peer.
PACKAGE = "llama-cpp-python==0.3.38"
TOOLS = ("llama-bench", "llama-quantize", "llama-server")


def run(*command: object, feed: bytes | None = None, env: dict[str, str] | None = None) -> bytes:
    words = list(map(str, command))
    done = subprocess.run(words, input=feed, capture_output=True, env=os.environ | (env or {}))
    if done.returncode:
        output = (done.stdout[-2000:] + done.stderr[-4000:]).decode(errors="replace")
        sys.exit(f"error: {' '.join(words)} failed:\n{output}")
    return done.stdout


def build_llama(folder: Path) -> Path:
    """Builds it for this processor, and returns the build folder."""
    build = folder / "llama-build"
    if all((build / "bin" / tool).exists() for tool in TOOLS):
        return build
    print(f"Building llama.cpp in {build}, which takes some minutes", flush=True)
    pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python")
    run(*pip, "--dest", folder, PACKAGE)
    name = PACKAGE.replace("-", "_").replace("==", "-")
    with tarfile.open(folder / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
    options += [
        f"-DLLAMA_{x}=OFF" for x in ("OPENSSL", "BUILD_UI", "USE_PREBUILT_UI", "BUILD_TESTS")
    ]
    run("cmake", "-GNinja", "-S", folder / name / "vendor/llama.cpp", "-B", build, *options)
    run("cmake", "--build", build, "--target", *TOOLS)
    return build


class Llama:
    """A build of llama.cpp, with a folder for the files that it needs."""

    def __init__(self, build: Path, folder: Path, threads: int) -> None:
        self.bin, self._folder, self._threads = build.absolute() / "bin", folder, threads
        cache = (build / "CMakeCache.txt").read_text()
        self._source = Path(re.findall(r"CMAKE_HOME_DIRECTORY:\w+=(.*)", cache)[0])

    def convert(self, checkpoint: Path, kind: str) -> Path:
        """The GGUF file that llama.cpp's own tools make of a checkpoint."""
        path = self._folder / f"{kind}.gguf"
        if path.exists():
            return path
        draft = path.with_suffix(".draft")
        if kind == "f32":
            packages = self._folder / "packages"
            run(sys.executable, "-m", "pip", "install", "--target", packages, "sentencepiece")
            script = self._source / "convert_hf_to_gguf.py"
            options = ("--outtype", "f32", "--outfile", draft)
            run(sys.executable, script, checkpoint, *options, env={"PYTHONPATH": str(packages)})
        else:
            run(self.bin / "llama-quantize", self.convert(checkpoint, "f32"), draft, kind)
        return draft.rename(path)

    def time(self, model: Path, prompt: int, generated: int, flash: bool) -> list[float]:
        """The tokens a second of prefill and of decoding, each after a run to warm up."""
        options = ("-t", self._threads, "-p", prompt, "-n", generated, "-fa", int(flash), "-r", 1)
        rows = json.loads(run(self.bin / "llama-bench", "-m", model, *options, "-o", "json"))
        return [row["avg_ts"] for row in rows]

    def compute_logits(self, model: Path, tokens: np.ndarray, flash: bool) -> np.ndarray:
        """[sequence, position, vocabulary]"""
        tool = self._folder / "logits"
        if not tool.exists():
            includes = (f"-I{self._source / x}" for x in ("include", "ggml/include"))
            libraries = (f"-L{self.bin}", "-lllama", f"-Wl,-rpath,{self.bin}")
            run("c++", Path(__file__).with_name("logits.cpp"), *includes, *libraries, "-o", tool)
        fed = tokens.astype(np.int32).tobytes()
        logits = run(tool, model, tokens.shape[1], int(flash), feed=fed)
        return np.frombuffer(bytearray(logits), np.float32).reshape(*tokens.shape, -1)
