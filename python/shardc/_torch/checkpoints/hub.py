"""Finds a checkpoint by its path, or by its name on the Hub."""

import os
from pathlib import Path

from shardc._core.errors import Error

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_SETTINGS = ["config.json", "generation_config.json", "adapter_config.json"]


def find_checkpoint(name: str | os.PathLike[str]) -> Path:
    """A path as it is, or else the folder to which that model of the Hub is downloaded."""
    if is_path(name):
        return Path(name)
    try:
        import huggingface_hub

        patterns = [SINGLE, INDEX, "model-*.safetensors", *_SETTINGS]
        return Path(huggingface_hub.snapshot_download(os.fspath(name), allow_patterns=patterns))
    except Exception as error:
        raise Error(f"'{name}' is not a path, and cannot be downloaded: {error}") from error


def is_path(name: str | os.PathLike[str]) -> bool:
    return not isinstance(name, str) or os.path.lexists(name)
