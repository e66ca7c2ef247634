"""Finds a checkpoint's files, and reads what compiling needs of them."""

import contextlib
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors
import torch

from shardc._core.errors import Error
from shardc._torch.checkpoints.hub import INDEX, SINGLE, find_checkpoint, is_path

_ROWS_AT_A_TIME = 1024


def find_settings_folder(name: str | os.PathLike[str]) -> Path:
    """As `find_checkpoint`, without the weights, once transformers has read the configuration."""
    if is_path(name):
        return Path(name).parent if Path(name).is_file() else Path(name)
    from transformers.utils.hub import cached_file

    with contextlib.suppress(OSError):
        cached_file(name, "generation_config.json")
    return Path(str(cached_file(name, "config.json"))).parent


def read_json(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"cannot read '{path}': {error}") from None
    if not isinstance(contents, dict):
        raise Error(f"cannot read '{path}': it is not a JSON object")
    return contents


def read_generation_config(folder: Path) -> dict[str, Any] | None:
    """Older checkpoints have these settings in config.json."""
    own = read_json(folder / "generation_config.json")
    return read_json(folder / "config.json") if own is None else own


def stores_apart(checkpoint: str | os.PathLike[str], names: Collection[str]) -> bool:
    """Whether the checkpoint has two of `names`, with different values.

    A checkpoint that cannot be read has none. Loading it will say what is wrong.
    """
    if not is_path(checkpoint):
        with contextlib.suppress(Exception):  # The headers may spare us the download.
            import huggingface_hub

            listed = huggingface_hub.get_safetensors_metadata(os.fspath(checkpoint)).weight_map
            if len(listed.keys() & names) < 2:
                return False
    with (
        contextlib.suppress(Error, OSError, safetensors.SafetensorError),
        contextlib.ExitStack() as stack,
    ):
        folder, stored = find_checkpoint(checkpoint), []
        for path in [folder / SINGLE] if (folder / SINGLE).exists() else _list_shards(folder):
            file = stack.enter_context(safetensors.safe_open(path, "pt"))
            stored += [file.get_slice(name) for name in set(file.keys()).intersection(names)]
        return any(not _are_equal(stored[0], other) for other in stored[1:])
    return False


def _list_shards(folder: Path) -> list[Path]:
    files = (read_json(folder / INDEX) or {}).get("weight_map")
    names = set(map(str, files.values())) if isinstance(files, dict) else ()
    return [path for path in folder.iterdir() if path.name in names and path.is_file()]


def _are_equal(a: Any, b: Any) -> bool:
    """Compares the bits of two stored matrices in float32, a few rows at a time."""
    if a.get_shape() != b.get_shape() or len(a.get_shape()) != 2:
        return False
    rows = a.get_shape()[0]
    parts = (slice(x, min(x + _ROWS_AT_A_TIME, rows)) for x in range(0, rows, _ROWS_AT_A_TIME))
    return all(torch.equal(*(x[part].float().view(torch.int32) for x in (a, b))) for part in parts)
