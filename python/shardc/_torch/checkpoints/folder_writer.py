"""Writes a folder of transformers or peft, one tensor at a time.

All files are first written to a hidden folder inside it. A single rename then switches from the old
weights to the new: that of the only file of weights, or of the index of several.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from shardc._core.dtypes import ELEMENT_TYPES
from shardc._core.errors import Error
from shardc._core.files import copy_permissions
from shardc._torch.checkpoints.folder_contents import FolderContents
from shardc._torch.checkpoints.hub import INDEX, SINGLE
from shardc._torch.plans.weights import Weight

_ADAPTER, _ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
_SHARD = re.compile(r"model-\d{5}-of-\d{5}(\.alt)?\.safetensors")
_STAGING = ".shardc-staging"
# As long as the runtime waits for a checkpoint's folder.
_LOCK_SECONDS = 600


def order_weights(contents: FolderContents, max_shard_bytes: int) -> list[dict[str, Weight]]:
    """The weights of each file, in the order in which they are written."""
    files: list[dict[str, Weight]] = [{}]
    size = 0
    for name, weight in contents.weights.items():
        size += weight.tensor.nbytes
        if size > max_shard_bytes and files[-1] and not contents.is_adapter:
            files.append({})
            size = weight.tensor.nbytes
        files[-1][name] = weight
    # Widest first, which aligns every tensor for readers that map the file.
    return [dict(sorted(x.items(), key=lambda item: -item[1].tensor.itemsize)) for x in files]


def write_folder(
    folder: Path,
    contents: FolderContents,
    files: list[dict[str, Weight]],
    fetch: Callable[[Weight], Tensor],
) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder) as descriptor, _staging(folder) as staging:
            if not contents.is_adapter and (folder / _ADAPTER_CONFIG).exists():
                raise Error(
                    f"cannot save to '{folder}': transformers would apply the adapter there "
                    f"({_ADAPTER_CONFIG}) to the saved model; choose another folder"
                )
            names = _name_files(folder, contents, len(files))
            for name, weights in zip(names, files, strict=True):
                _write_file(staging / name, _format_safetensors(weights, fetch))
            small = {INDEX: _format_index(names, files)} if len(names) > 1 else {}
            small |= contents.settings
            for name, text in small.items():
                _write_file(staging / name, [text])

            for name in (*names, *small):
                if (folder / name).is_file():
                    copy_permissions(folder / name, staging / name)
            for name in (*names, *small):
                if name == INDEX:
                    os.fsync(descriptor)
                (staging / name).replace(folder / name)
                if name == INDEX:  # transformers prefers a single file to an index.
                    (folder / SINGLE).unlink(missing_ok=True)
            os.fsync(descriptor)
            if not contents.is_adapter:
                _remove_other_weights(folder, {*names, *small})
    except OSError as error:
        raise Error(f"cannot save to '{folder}': {error}") from error


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Saves to one folder take turns, where the file system can see to that."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        deadline = time.monotonic() + _LOCK_SECONDS
        while _is_locked_by_another(descriptor):
            if time.monotonic() > deadline:
                raise Error(
                    f"another save or load of '{folder}' did not finish within {_LOCK_SECONDS} s"
                )
            time.sleep(0.05)
        yield descriptor
    finally:
        with contextlib.suppress(OSError):  # A forked child may have the descriptor too.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _is_locked_by_another(descriptor: int) -> bool:
    """Takes the lock if it is free."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    path = folder / _STAGING
    shutil.rmtree(path, ignore_errors=True)  # A killed save may have left it.
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _name_files(folder: Path, contents: FolderContents, count: int) -> list[str]:
    if count == 1:
        return [_ADAPTER if contents.is_adapter else SINGLE]
    stems = [f"model-{number:05}-of-{count:05}" for number in range(1, count + 1)]
    # The files of the old index must stay as they are, until the new one has replaced it.
    index = (folder / INDEX).read_bytes() if (folder / INDEX).is_file() else b""
    is_taken = any(f'"{stem}.safetensors"'.encode() in index for stem in stems)
    return [f"{stem}{'.alt' if is_taken else ''}.safetensors" for stem in stems]


def _remove_other_weights(folder: Path, kept: set[str]) -> None:
    if INDEX not in kept:
        (folder / INDEX).unlink(missing_ok=True)
    for path in folder.iterdir():
        if _SHARD.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def _write_file(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def _format_safetensors(
    weights: Mapping[str, Weight], fetch: Callable[[Weight], Tensor]
) -> Iterator[bytes | memoryview]:
    """The safetensors package would need all tensors of a file in memory at once."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, weight in weights.items():
        tensor = weight.tensor
        header[name] = {
            "dtype": "C64"
            if tensor.dtype == torch.complex64
            else ELEMENT_TYPES[tensor.dtype].name.upper(),
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset := offset + tensor.nbytes],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for weight in weights.values():
        yield fetch(weight).reshape(-1).view(torch.uint8).numpy().data


def _format_index(names: list[str], files: list[dict[str, Weight]]) -> bytes:
    size = sum(weight.tensor.nbytes for weights in files for weight in weights.values())
    places = {key: name for name, weights in zip(names, files, strict=True) for key in weights}
    index = {"metadata": {"total_size": size}, "weight_map": places}
    return json.dumps(index, indent=2, sort_keys=True).encode() + b"\n"
