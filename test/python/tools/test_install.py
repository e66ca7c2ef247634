"""What `cmake --install` gives works from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardc._core.toolchain import find_built

ROOT = Path(__file__).parents[3]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(prefix, *flags):
    run("cmake", "--install", find_built("CMakeCache.txt").parent, "--prefix", prefix, *flags)


@pytest.mark.cpu_only
def test_another_project_links_only_the_runtime(tmp_path):
    install(tmp_path / "staged", "--component", "runtime")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    shutil.copytree(ROOT / "examples", tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", "--target", "minimal", cwd=tmp_path)

    program, minimal = tmp_path / "m.shard", tmp_path / "build/bin/minimal"
    run(find_built("bin/shard-compile"), ROOT / "examples/mlir/softmax.mlir", "-o", program)
    assert run(minimal, program) == run(find_built("examples/bin/minimal"), program)
    for binary in (minimal, prefix / "bin/shard-run"):
        libraries = run("ldd", binary)
        assert str(prefix) in libraries
        assert "LLVM" not in libraries


@pytest.mark.cpu_only
def test_pkg_config_finds_the_scheduler(tmp_path):
    install(tmp_path / "staged", "--component", "runtime")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    [found] = prefix.rglob("shardgen.pc")
    flags = run("pkg-config", "--cflags", "--libs", found, f"--with-path={found.parent}").split()
    source = """
    #include <shardrt/shardgen.h>
    int main(void) { return shardrt_error_get_code(shardgen_check(0)) != 1; }
    """
    rpath = f"-Wl,-rpath,{found.parents[1]}"
    run("cc", "-std=c99", "-xc", "-", *flags, rpath, input=source, cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.cpu_only
def test_the_package_as_a_wheel_lays_it_out(tmp_path):
    shutil.copytree(ROOT / "python/shardc", tmp_path / "shardc")
    install(tmp_path / "shardc/_native")
    script = """
import shardc, torch
from shardc._core.toolchain import find_built
x = torch.ones(5)
program = shardc.compile(torch.sum, (x,), shardc.Mesh(x=2), in_placements=[shardc.Shard(0)])
print(program(x).item(), find_built("bin/shard-run"))
"""
    # Without its site hooks, Python does not know of the checkout.
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": paths}
    printed = run(sys.executable, "-S", "-c", script, cwd=tmp_path, env=environment)
    assert printed == f"5.0 {tmp_path}/shardc/_native/bin/shard-run\n"
    script = "from shardc._core.toolchain import become_tool; become_tool()"
    (tmp_path / "shard-opt").write_text(script)
    printed = run(sys.executable, "-S", "shard-opt", "--help", cwd=tmp_path, env=environment)
    assert "--spmd-partition" in printed


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    staged = tmp_path_factory.mktemp("install") / "staged"
    install(staged)
    return staged.rename(staged.with_name("moved"))


@pytest.mark.cpu_only
def test_another_project_adds_a_pass(prefix, tmp_path):
    shutil.copytree(ROOT / "examples/pass", tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    module = """
    module attributes {spmd.mesh = #spmd.mesh<tp = 4>} {
      func.func @main(%x: tensor<2x16xf32>, %w: tensor<64x16xf32> {nn.parameter = "w"})
          -> tensor<2x64xf32> {
        %y = nn.contract "mk,nk->mn" %x, %w
            : tensor<2x16xf32>, tensor<64x16xf32> -> tensor<2x64xf32>
        return %y : tensor<2x64xf32>
      }
    }
    """
    tool = tmp_path / "build/example-opt"
    for limit, result in ((1024, "tensor<2x16xf32>"), (1025, "tensor<2x64xf32>")):
        flag = f"--shard-parameters=min-elements={limit}"
        assert f"> -> {result}" in run(tool, flag, "--spmd-partition", input=module)


@pytest.mark.cpu_only
def test_the_op_definitions_are_installed(prefix):
    cache = find_built("CMakeCache.txt").read_text()
    tblgen = Path(re.search(r"^MLIR_TBLGEN:\w+=(.*)", cache, re.MULTILINE)[1])
    includes = [f"-I{prefix}/include", f"-I{tblgen.parents[1]}/include"]
    source = 'include "shardc/Dialect/NN/IR/NNOps.td"'
    assert "class SoftmaxOp" in run(tblgen, "-gen-op-decls", *includes, input=source)


@pytest.mark.cpu_only
def test_the_language_server_checks_our_ops(prefix):
    text = (ROOT / "examples/mlir/softmax.mlir").read_text().replace("dim = 1", "dim = 7")
    document = {"uri": "file:///m.mlir", "languageId": "mlir", "version": 1, "text": text}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]
    stream = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    replies = run(prefix / "bin/shard-lsp-server", input=stream)
    assert re.search(r"\"message\":\"'nn.softmax' op [^\"]*7", replies)
