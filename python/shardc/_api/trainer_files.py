"""How a trainer's weights and state come from files, and go to them."""

import contextlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from shardc._api.optimizer_record import (
    check_optimizer,
    read_options,
    record_optimizer,
    restore_options,
)
from shardc._api.torch_program import TorchProgram
from shardc._core import tagged_json
from shardc._core.errors import Error, expect
from shardc._core.progress import showing_progress
from shardc._torch.autograd.optimizers import OptimizerReader
from shardc._torch.capture.export import TRACING_LOCK
from shardc._torch.checkpoints.folder_contents import list_contents
from shardc._torch.checkpoints.folder_writer import order_weights, write_folder
from shardc._torch.checkpoints.hub import find_checkpoint
from shardc._torch.checkpoints.parts import find_pretrained_parts, initialize_lora
from shardc._torch.plans.weights import Weight, find_weights

_METADATA_KEY = "shardc.trainer"


class TrainerFiles:
    """The base of `Trainer`. In a job, all processes call each of these methods together."""

    program: TorchProgram
    _model: nn.Module
    _optimizer: Optimizer
    _reader: OptimizerReader

    def state_dict(self) -> dict[str, Any]:
        """The current weights and buffers as whole tensors, as `model.load_state_dict` takes them.

        Unlike the other methods, this needs the memory for the whole model.
        """
        with TRACING_LOCK:
            program, state = self.program, self._model.state_dict()
        names = {key: program._interface.aliases.get(key, key) for key in state}
        held = [x for x in dict.fromkeys(names.values()) if x in program._executable.weights]
        with program._turn():
            values = {name: program._instance.get_weight(name) for name in held}
        for key, name in names.items():
            if name in values:
                is_complex = state[key].is_complex()
                state[key] = torch.view_as_complex(values[name]) if is_complex else values[name]
        return state

    def save_checkpoint(self, folder: str | os.PathLike[str], *, extra: Any = None) -> None:
        """Saves the weights, the optimizer's state and options, and the random state.

        Each rank writes its own part. The checkpoint that was in the folder is replaced atomically,
        and other files stay.

        Args:
            folder: It is created if need be. In a job, all processes must see it.
            extra: What `load_checkpoint` is to return, such as a scheduler's state dict and the
                position in the data. It may hold numbers, strings and small tensors, in lists,
                tuples and dicts. In a job, it is rank 0's.
        """
        instance = self.program._instance
        with self.program._turn():
            with instance.refusing_on_error():
                path = _as_path(folder)
                record = {
                    "optimizer": self._record_optimizer(),
                    "extra": tagged_json.encode(extra, "extra"),
                }
            with showing_progress("saving a checkpoint"):
                instance.save_checkpoint(path, json.dumps({_METADATA_KEY: record}))

    def load_checkpoint(self, folder: str | os.PathLike[str]) -> Any:
        """Resumes from what `save_checkpoint` wrote, on any mesh and plan, and returns its `extra`.

        Like `optimizer.load_state_dict`, this sets `lr` and the other options in `param_groups`.

        Raises:
            Error: If the checkpoint is damaged, or of another model or optimizer. Nothing changes.
        """
        options: list[dict[str, Any]] = []
        extra = None

        def accept(metadata: str) -> None:
            nonlocal options, extra
            if record := _read_record(metadata):
                check_optimizer(record["optimizer"], self._record_optimizer())
                options = read_options(record["optimizer"])
                extra = tagged_json.decode(record["extra"])

        instance = self.program._instance
        with self.program._turn():
            with instance.refusing_on_error():
                path = _as_path(folder)
            with showing_progress("loading a checkpoint"):
                instance.load_checkpoint(path, accept)
            restore_options(self._optimizer, options)
        return extra

    def load_weights(self, checkpoint: str | os.PathLike[str]) -> None:
        """Reads the weights, as a model on the meta device needs. The optimizer's state stays.

        Args:
            checkpoint: What `Program.load_weights` takes, or a model's name on the Hub. LoRA
                weights that have no values yet start as peft starts them.
        """
        program = self.program
        with program._turn(), program._instance.refusing_on_error():
            _as_path(checkpoint)
            path = find_checkpoint(checkpoint)
            with TRACING_LOCK:
                first_values = self._compute_missing_weights()
        if first_values:
            program.update_weights(first_values)
        program.load_weights(path)

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, max_shard_bytes: int = 5 * 10**9
    ) -> None:
        """Writes the model as `from_pretrained` reads it, or its adapter as peft does.

        It gathers one weight at a time. In a job, rank 0 writes. The weights that were in the
        folder are replaced atomically, and other files stay.

        Args:
            folder: It is created if need be.
            max_shard_bytes: A larger model is split into several files, with an index.
        """
        instance, weights = self.program._instance, self.program._executable.weights
        is_fetching = False

        def fetch(weight: Weight) -> Any:
            nonlocal is_fetching
            is_fetching = True
            tensor = instance.get_weight(weight.name)
            is_fetching = False
            return tensor

        with self.program._turn(), showing_progress("saving the model"):
            try:
                self._write_pretrained(_as_path(folder), max_shard_bytes, fetch)
            except Exception:
                # A fetch fails on all processes. Of any other failure, the others must be told.
                with contextlib.nullcontext() if is_fetching else instance.refusing_on_error():
                    raise
            if instance.is_job:  # One more call tells the others how rank 0 has fared.
                instance.get_weight(min(weights, key=lambda x: math.prod(weights[x].max_shape)))

    def _write_pretrained(
        self, folder: Path, max_shard_bytes: int, fetch: Callable[[Weight], Tensor]
    ) -> None:
        expect("max_shard_bytes", max_shard_bytes, int | float, "a number of bytes")
        with TRACING_LOCK:
            trained = {id(x.tensor) for x in self._reader.find_trained(find_weights(self._model))}
            listed = list_contents(self._model, trained)
        for contents in listed:
            files = order_weights(contents, max_shard_bytes)
            if self.program.rank:
                for weight in (weight for file in files for weight in file.values()):
                    fetch(weight)
            else:
                write_folder(folder / contents.subfolder, contents, files, fetch)

    def _record_optimizer(self) -> dict[str, Any]:
        with TRACING_LOCK:
            return record_optimizer(self._model, self._optimizer, self._reader)

    def _compute_missing_weights(self) -> dict[str, Tensor]:
        """Those of a model on the meta device that no checkpoint of its base model has."""
        missing = self.program._instance.missing_weights
        unsaved = missing & self.program._executable.optional_weights
        values = initialize_lora(self._model) if missing else {}
        for part in find_pretrained_parts(self._model):
            from shardc._torch.checkpoints.pretrained import initialize_buffer

            for name in (x for x, _ in part.model.named_buffers() if part.prefix + x in unsaved):
                if (value := initialize_buffer(part.model, name)) is not None:
                    values[part.prefix + name] = value
        return {name: value for name, value in values.items() if name in missing}


def _as_path(folder: str | os.PathLike[str]) -> Path:
    expect("the folder", folder, str | os.PathLike, "a path")
    # Path("") would be the current folder.
    if not os.fspath(folder) or "\0" in os.fsdecode(folder):
        raise Error(f"{folder!r} is not a path")
    return Path(folder)


def _read_record(metadata: str) -> Any:
    """None for the checkpoint of a C program, whose metadata is its own."""
    try:
        return json.loads(metadata)[_METADATA_KEY]
    except (ValueError, KeyError, TypeError):
        return None
