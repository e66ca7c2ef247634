"""A program that takes and returns what its PyTorch model does."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shardc._api.program import Program
from shardc._core.aliasing import check_contiguous, check_unshared
from shardc._core.argument_updates import count_tensors, make_updater
from shardc._core.arrays import from_array
from shardc._core.errors import Error
from shardc._core.history import attach_history, write_argument
from shardc._core.interface import Interface
from shardc._core.results import make_assembler
from shardc._core.shards import ShardConverter, is_shard
from shardc._runtime.executable import Executable
from shardc._runtime.instance import Shards
from shardc._runtime.launch import Launch
from shardc._runtime.tensors import CPU, PYTORCH, as_signless, check_readable, find_device


class TorchProgram(Program):
    def __init__(
        self,
        executable: Executable,
        result_classes: Mapping[str, type],
        launch: Launch | None = None,
        entry: str | None = None,
    ) -> None:
        self._result_classes = result_classes
        # Of the last call, if the program is a training step.
        self.grad_norm: Tensor | None = None
        super().__init__(executable, launch, entry, PYTORCH)

    def set_optimizer_inputs(self, numbers: Mapping[str, Sequence[float]]) -> None:
        """Gives later calls of a training step these values, one for each group."""
        rows = [numbers[name] for name in self._interface.optimizer_inputs]
        self._optimizer_inputs = list(torch.tensor(rows, dtype=torch.float64, device=CPU))

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        arguments, converter, shards = self._interface.arguments, None, None
        with self._turn():
            with self._instance.refusing_on_error():
                inputs = arguments.flatten(args, kwargs)
                if any(map(is_shard, inputs)):
                    converter = ShardConverter(self._executable.mesh, self.rank)
                    inputs, shards = self._take_shards(inputs, converter)
                inputs = self._check_inputs(inputs)
                for index in self._interface.mutated_inputs:
                    check_unshared(
                        arguments.tensors[index], dict(zip(arguments.tensors, inputs, strict=True))
                    )
                for index in self._interface.contiguous_inputs:
                    check_contiguous(arguments.tensors[index], inputs[index])
            try:
                outputs = self._instance.run(self._entry, inputs + self._optimizer_inputs, shards)
            except Error as error:
                raise Error(self._with_argument_names(str(error))) from None
            if self._optimizer_inputs:
                self.grad_norm = outputs.pop()
            outputs[: self._first_gradient] = attach_history(
                outputs[: self._first_gradient], inputs
            )
            new_values = outputs[self._first_new_input : self._first_gradient]
            for index, value in zip(self._interface.mutated_inputs, new_values, strict=True):
                write_argument(inputs[index], value)
        for index in self._interface.unsigned.outputs:
            outputs[index] = outputs[index].view(torch.uint8)
        if (device := find_device(inputs)) != CPU:
            outputs = [output.to(device) for output in outputs]
        if converter and shards:
            outputs = [
                converter.give(output, shards.output_shapes[index], info.placement)
                if index in shards.outputs
                else converter.give(output, output.shape, None)
                for index, (output, info) in enumerate(
                    zip(outputs, self._entry.outputs, strict=False)
                )
            ]
        results = self._assemble(remaining := iter(outputs))
        if self._interface.argument_updates:
            self._update_arguments(arguments.by_name(args, kwargs), remaining)
        grads = dict(zip(self._interface.gradients, outputs[self._first_gradient :], strict=True))
        return (results, grads) if grads else results

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        inputs = self._check_inputs(self._interface.arguments.flatten(args, kwargs))
        return inputs + self._optimizer_inputs

    def _choose_entry(self, name: str | None) -> None:
        super()._choose_entry(name)
        entry = self._entry
        self._interface = Interface.from_json(self._executable.metadata) or Interface.plain(
            [info.name for info in entry.inputs], len(entry.outputs)
        )
        self.set_optimizer_inputs(self._interface.optimizer_inputs)
        output_count = len(entry.outputs) - bool(self._optimizer_inputs)
        self._first_gradient = output_count - len(self._interface.gradients)
        self._first_new_input = self._first_gradient - len(self._interface.mutated_inputs)
        updates = self._interface.argument_updates
        self._result_count = self._first_new_input - count_tensors(updates)
        self._update_arguments = make_updater(updates, self._result_classes)
        self._assemble = make_assembler(self._interface.result, self._result_classes)

    def _take_shards(
        self, given: Sequence[Any], converter: ShardConverter
    ) -> tuple[list[Tensor], Shards]:
        entry, names = self._entry, self._interface.arguments.tensors
        inputs, shapes = list(given), {}
        for index, value in enumerate(given):
            if is_shard(value):
                placement = entry.inputs[index].placement
                shard, is_part = converter.take(value, placement, f"argument '{names[index]}'")
                inputs[index] = shard.tensor
                if is_part:
                    shapes[index] = shard.shape
        outputs = {index for index, info in enumerate(entry.outputs) if info.placement}
        for new, old in enumerate(self._interface.mutated_inputs, self._first_new_input):
            if old not in shapes:
                outputs.discard(new)
            elif not converter.are_alike(entry.inputs[old].placement, entry.outputs[new].placement):
                raise Error(f"the model writes to '{names[old]}', so its shard needs in_placements")
        return inputs, Shards(shapes, outputs)

    def _check_weights(self, state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        updates: dict[str, Tensor] = {}
        for key, given in state_dict.items():
            info = self._executable.weights.get(self._interface.aliases.get(key, key))
            if info is None:
                raise Error(f"the program has no weight named '{key}'")
            tensor = from_array(given, f"weight '{key}'")
            check_readable(tensor, f"weight '{key}'")
            tensor = as_signless(
                tensor, info.name in self._interface.unsigned.weights, f"weight '{key}'"
            )
            info = info.as_given(tensor.dtype)
            dtype = getattr(torch, info.element.python_name)
            if (tensor.dtype, tensor.shape) != (dtype, info.max_shape):
                raise Error(
                    f"weight '{key}' must be {dtype} of shape {list(info.max_shape)}, "
                    f"but is {tensor.dtype} of shape {list(tensor.shape)}"
                )
            if not _are_equal(updates.setdefault(info.name, tensor), tensor):
                raise Error(f"the names of tied weight '{info.name}' are given different values")
        return updates

    def _check_inputs(self, given: Sequence[Tensor]) -> list[Tensor]:
        arguments, inputs = self._interface.arguments, []
        for index, value in enumerate(given):
            what = f"argument '{arguments.tensors[index]}'"
            tensor = from_array(value, what, is_written=index in self._interface.mutated_inputs)
            check_readable(tensor, what)
            inputs.append(as_signless(tensor, index in self._interface.unsigned.inputs, what))
        return inputs

    def _with_argument_names(self, message: str) -> str:
        """The runtime knows the inputs as arg0, arg1 and so on."""
        paths = zip(self._entry.inputs, self._interface.arguments.tensors, strict=False)
        names = {info.name: path for info, path in paths}
        return re.sub(r"'(arg\d+)'", lambda found: f"'{names.get(found[1], found[1])}'", message)


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.is_set_to(b) or torch.allclose(a.cpu(), b.cpu(), rtol=0, atol=0, equal_nan=True)
