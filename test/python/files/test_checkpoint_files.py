"""The runtime's training checkpoints: their format, damage to them, and faults during a save.

SHARDC_KILLS_IN_JOBS sets how many moments of a save are tried with a process for each rank.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import launchers
import shardc
from shardc._core.toolchain import compile_module, find_built
from shardc._runtime.executable import Executable
from shardc._runtime.frameworks import find_framework
from shardc._runtime.instance import Instance

pytestmark = pytest.mark.cpu_only

MANIFEST = "shardc-checkpoint.json"
STORED = Path(__file__).parents[2] / "Format/checkpoint-1"
SHAPES = {"fused": (2, 12), "rows": (1, 5), "sum": (3,), "moment": (7, 40), "count": ()}


@functools.cache
def compile_program(size, dim=0, target="cpu", rows=7):
    """`fused` is split as a fused QKV, `rows` leaves shards empty, and `sum` is partial."""

    def place(placement):
        return f"spmd.placement = #spmd.placement<{placement}>"

    module = f"""module attributes {{spmd.mesh = #spmd.mesh<x = {size}>}} {{
      func.func @main(
          %fused: tensor<2x12xf32> {{nn.parameter = "fused"}},
          %rows: tensor<1x5xf32> {{nn.parameter = "rows", {place(f"shard({dim})")}}},
          %sum: tensor<3xf32> {{nn.buffer = "sum", {place("partial(sum)")}}},
          %moment: tensor<{rows}x40xf32> {{nn.state = "moment", {place(f"shard({dim})")}}},
          %count: tensor<f32> {{nn.state = "count"}})
          -> (tensor<2x3x4xf32> {{{place(f"shard({2 - dim})")}}}) {{
        %heads = nn.reshape %fused : tensor<2x12xf32> -> tensor<2x3x4xf32>
        return %heads : tensor<2x3x4xf32>
      }}
    }}"""
    return compile_module(module, [f"--target={target}"])


def make_values(first):
    return {
        name: (first + np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)
        for name, shape in SHAPES.items()
    }


def start(*arguments, first=None, **options):
    executable = Executable(compile_program(*arguments, **options))
    instance = Instance(executable, framework=find_framework(np.zeros(1)))
    if first is not None:
        instance.set_weights(make_values(first))
    return instance


def load(instance, folder):
    found = []
    instance.load_checkpoint(folder, found.append)
    return found[0]


def assert_holds(instance, first):
    for name, expected in make_values(first).items():
        np.testing.assert_array_equal(instance.get_weight(name), expected, name)


def list_names(folder):
    return sorted(re.sub("[0-9a-f]{16}", "ID", path.name) for path in folder.iterdir())


def list_expected(ranks, *others):
    return sorted([MANIFEST, *others, *(f"shardc-ID-rank{r}.safetensors" for r in range(ranks))])


@pytest.mark.targets("cpu", "cuda")
def test_any_mesh_loads_what_any_other_has_saved(tmp_path, target):
    instances = [start(*x, target) for x in [(1, 0), (2, 0), (3, 1)]]
    for first, saver in enumerate(instances, 10):
        saver.set_weights(make_values(first))
        saver.save_checkpoint(tmp_path / "a/b", f'text "{first}"\né')
        for loader in instances:
            loader.set_weights(make_values(-99))
            assert load(loader, tmp_path / "a/b") == f'text "{first}"\né'
            assert_holds(loader, first)


def read_as_documented(folder):
    manifest = json.loads((folder / MANIFEST).read_text())
    compact = json.dumps(
        manifest | {"crc32": 0}, sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )
    assert zlib.crc32(compact.encode()) == manifest["crc32"]
    files = []
    for rank in range(manifest["files"]):
        path = folder / f"shardc-{manifest['id']}-rank{rank}.safetensors"
        files.append(tensors := load_file(path))
        contents, crcs = path.read_bytes(), tensors.pop("shardc.crc32")
        start = 8 + int.from_bytes(contents[:8], "little")
        pieces = [contents[:start], contents[start : -crcs.size]]
        assert crcs.view("<u4").ravel().tolist() == [zlib.crc32(x) for x in pieces if x]
    weights = {}
    for weight in manifest["weights"]:
        whole = weights[weight["name"]] = np.full(weight["shape"], np.nan, np.float32)
        for part in manifest["layouts"][weight["layout"]]:
            box = tuple(
                slice(x, x + n) for x, n in zip(part["starts"], part["extents"], strict=True)
            )
            whole.reshape(part["sizes"])[box] = files[part["file"]].pop(weight["name"])
    assert not any(files)
    return manifest, weights


def test_the_files_are_as_documented_and_hold_each_element_once(tmp_path):
    start(2, first=5).save_checkpoint(tmp_path, "")
    manifest, weights = read_as_documented(tmp_path)
    np.testing.assert_equal(weights, make_values(5))
    layouts = {x["name"]: manifest["layouts"][x["layout"]] for x in manifest["weights"]}
    assert layouts["fused"][1] == {
        "file": 1,
        "sizes": [2, 3, 4],
        "starts": [0, 0, 2],
        "extents": [2, 3, 2],
    }
    # Rank 0 has the larger shards, so rank 1 writes what both have.
    assert [[part["file"] for part in layouts[x]] for x in ("rows", "sum", "count")] == [
        [0],
        [1],
        [1],
    ]


def start_matmul(size, placement):
    """Only a matmul reads the weight, so a CPU keeps it packed, and replicas share one copy."""
    module = f"""module attributes {{spmd.mesh = #spmd.mesh<x = {size}>}} {{
      func.func @main(%x: tensor<40x40xf32>, %w: tensor<40x72xf32> {{nn.parameter = "w",
          spmd.placement = #spmd.placement<{placement}>}}) -> tensor<40x72xf32> {{
        %y = nn.contract "ik,kj->ij" %x, %w
            : tensor<40x40xf32>, tensor<40x72xf32> -> tensor<40x72xf32>
        return %y : tensor<40x72xf32>
      }}
    }}"""
    return shardc.compile_module(module)


def test_packed_weights_are_saved_in_plain_order(tmp_path):
    weight = np.arange(40 * 72, dtype=np.float32).reshape(40, 72)
    split, replicated = start_matmul(3, "shard(1)"), start_matmul(2, "replicate")
    for saver, loader in [(split, replicated), (replicated, split)]:
        weight = weight + 1
        saver.update_weights({"w": weight})
        saver._instance.save_checkpoint(tmp_path, "")
        np.testing.assert_array_equal(read_as_documented(tmp_path)[1]["w"], weight)
        loader.load_weights(tmp_path)
        np.testing.assert_array_equal(loader(np.eye(40, dtype=np.float32)), weight)


def test_a_checkpoint_of_the_first_format_loads():
    instance = start(3, 1)
    assert load(instance, STORED) == "format 1"
    assert_holds(instance, 1)


def test_load_weights_takes_all_but_the_state():
    instance = start(3, 1, first=50)
    instance.load_weights(STORED)
    assert (instance.get_weight("sum")[0], instance.get_weight("count")) == (1, 50)


def test_a_flipped_bit_or_a_cut_anywhere_is_refused(tmp_path):
    instance = start(3, 1, first=50)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.iterdir():
        whole = path.read_bytes()
        with path.open("r+b", buffering=0) as file:
            for index in range(len(whole) - 1):
                if index % 17:
                    os.pwrite(file.fileno(), bytes([whole[index] ^ 1 << index % 8]), index)
                else:
                    file.truncate(index)
                with pytest.raises(shardc.Error, match=path.name):
                    load(instance, tmp_path)
                os.pwrite(file.fileno(), whole, 0)
    assert_holds(instance, 50)
    load(instance, tmp_path)


def test_a_refusal_names_its_cause_and_changes_nothing(tmp_path):
    instance, folder = start(3, 1, first=50), tmp_path / "folder"

    def refuses(message, loader=instance):
        with pytest.raises(shardc.Error, match=message):
            load(loader, folder)
        shutil.copytree(STORED, folder, dirs_exist_ok=True)

    refuses("No such file")
    [second], text = folder.glob("*rank1*"), (folder / MANIFEST).read_text()
    second.unlink()
    refuses(f"lacks its file '{second.name}'")
    (folder / MANIFEST).unlink()
    refuses("holds no checkpoint")
    (folder / MANIFEST).write_text(text.replace('"version": 1', '"version": 2'))
    refuses("has checkpoint format 2, but this release reads only up to 1")
    start(2, first=2).save_checkpoint(tmp_path / "other", "")
    shutil.copy(*(tmp_path / "other").glob("*rank1*"), second)
    refuses("is of another save or rank")
    refuses(r"has 'moment' as f32\[7, 40\], and the program as f32\[8, 40\]", start(2, rows=8))
    with pytest.raises(shardc.Error, match="is refused: ZeroDivisionError"):
        instance.load_checkpoint(folder, lambda _: 1 / 0)
    with pytest.raises(shardc.Error, match="has been neither loaded nor set"):
        start(2).save_checkpoint(folder, "")
    assert_holds(instance, 50)

    # Other line ends and another indentation are no damage.
    (folder / MANIFEST).write_text(json.dumps(json.loads(text), indent=3), newline="\r\n")
    assert load(instance, folder) == "format 1"


def test_saves_and_loads_of_one_folder_take_turns(tmp_path):
    def save_and_load(first):
        saver, loader = start(2, first=first), start(1, 0, "cpu")
        for _ in range(5):
            saver.save_checkpoint(tmp_path, str(first))
            assert_holds(loader, int(load(loader, tmp_path)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(save_and_load, (1, 2, 3)))
    assert list_names(tmp_path) == list_expected(2)


class Folder:
    """A folder with a checkpoint and the user's files, to which a C program saves."""

    USERS = ("notes.txt", "model.safetensors", "shardc-mine-rank0.safetensors")

    def __init__(self, root, transport):
        self.root, self.path, self.transport = root, root / "checkpoint", transport
        target = "cuda" if transport == "nccl" else "cpu"
        (root / "program.shard").write_bytes(compile_program(2, 0, target))
        self.path.mkdir()
        for name in self.USERS:
            (self.path / name).write_text(name)
        self.reader, self.value = start(3, 1, first=0), 0
        self.reader.save_checkpoint(self.path, "0")

    def command(self, fault, moment, path=None):
        tool = find_built("test/Runtime/Job/InterruptedSave")
        line = [tool, self.root / "program.shard", self.transport, path or self.path]
        return list(map(str, [*line, self.value + 1, fault, moment]))

    def is_new(self):
        """Fails unless the folder holds the old checkpoint or the new one."""
        found = int(load(self.reader, self.path))
        assert found in (self.value, self.value + 1)
        assert_holds(self.reader, found)
        is_new, self.value = found > self.value, found
        return is_new

    def assert_is_tidy(self, ranks=2):
        assert list_names(self.path) == list_expected(ranks, *self.USERS)


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_fault_at_every_moment_of_a_save(fault, tmp_path):
    folder = Folder(tmp_path, "threads")

    def save(moment):
        return subprocess.run(folder.command(fault, moment), capture_output=True, text=True)

    for _ in range(2):
        calls = re.findall("call (.*)", save(0).stdout)
        assert folder.is_new()
    assert calls.count("flush-file") == 3
    assert calls[-6:] == [
        "flush-file",
        "flush-folder",
        "rename",
        "flush-folder",
        "remove",
        "remove",
    ]
    commit = calls.index("rename") + 1
    for moment in range(1, len(calls) + 1):
        done = save(moment)
        assert done.returncode == (-signal.SIGKILL if fault == "kill" else 0), done.stdout
        assert folder.is_new() == (moment > commit)
        if fault == "full" and moment < commit:
            assert "No space left on device" in done.stdout
            folder.assert_is_tidy()
        assert "not saved" not in save(0).stdout
        assert folder.is_new()
        folder.assert_is_tidy()


def test_killed_saves_do_not_pile_up(tmp_path):
    folder = Folder(tmp_path, "threads")
    for _ in range(4):
        assert subprocess.run(folder.command("kill", 12), capture_output=True).returncode
        assert not folder.is_new()
    assert (
        len({x for path in folder.path.iterdir() for x in re.findall("[0-9a-f]{16}", path.name)})
        == 2
    )


@pytest.mark.parametrize("transport", ["ucc", "nccl"])
def test_a_full_disk_on_one_rank_fails_the_save_on_all(transport, tmp_path):
    launchers.require_transport(transport)
    folder = Folder(tmp_path, transport)
    commands = [folder.command("full", moment) for moment in (0, 3)]
    for status, output in launchers.run_ranks(tmp_path, transport, commands):
        assert re.search("not saved: .*rank1.safetensors': No space left.*\nfound 0", output), (
            output
        )
        assert status == 0
    assert not folder.is_new()
    folder.assert_is_tidy(ranks=3)


def test_the_processes_of_a_job_must_share_the_folder(tmp_path):
    folder = Folder(tmp_path, "ucc")
    shutil.copytree(folder.path, tmp_path / "copy")
    commands = [folder.command("full", 0, path) for path in (None, tmp_path / "copy")]
    # Loading works from copies.
    for _, output in launchers.run_ranks(tmp_path, "ucc", commands):
        assert re.search(
            "not saved: .* is not the folder that rank 0 saves to.*\nfound 0\n$", output
        )


def test_a_killed_process_of_a_job(tmp_path):
    launchers.require_transport("ucc")
    folder = Folder(tmp_path, "ucc")
    outputs = launchers.run_ranks(tmp_path, "ucc", [folder.command("kill", 0)] * 2)
    assert folder.is_new()
    moments = [
        (r, x + 1) for r, (_, text) in enumerate(outputs) for x in range(text.count("call "))
    ]
    for index in np.linspace(0, len(moments) - 1, int(os.getenv("SHARDC_KILLS_IN_JOBS", 4))):
        victim, moment = moments[int(index)]
        commands = [folder.command("kill", moment * (rank == victim)) for rank in range(2)]
        with contextlib.ExitStack() as stack:
            processes = [
                stack.enter_context(launchers.started(tmp_path, x, tmp_path / f"{rank}.log", {}))
                for rank, x in enumerate(launchers.by_hand(commands))
            ]
            assert processes[victim].wait(launchers.PATIENCE) == -signal.SIGKILL
        folder.is_new()
        folder.reader.save_checkpoint(folder.path, str(folder.value))
        folder.assert_is_tidy(ranks=3)
