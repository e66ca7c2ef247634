"""What a program remembers of its Python model, as the module's `nn.metadata`."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from shardc._core.argument_updates import Update
from shardc._core.arguments import ArgumentList
from shardc._core.errors import Error
from shardc._core.results import TENSOR, Structure, tuple_of_tensors

_VERSION_KEY = "shardc.python"
_VERSION = 1


@dataclass(frozen=True)
class UnsignedTensors:
    """Those that a program of release 0.1 has as int8, though they are uint8 to Python."""

    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()
    weights: Sequence[str] = ()


@dataclass(frozen=True)
class Interface:
    arguments: ArgumentList
    result: Structure
    # The inputs that the model writes to. Their new values follow the results.
    mutated_inputs: list[int]
    # For each other name of a tied weight, the one that the program knows it by.
    aliases: dict[str, str]
    # The argument index or parameter name of each gradient. They are the program's last outputs.
    gradients: list[int | str] = dataclasses.field(default_factory=list)
    unsigned: UnsignedTensors = UnsignedTensors()
    # The inputs for which the model would compute something else, had they other strides.
    contiguous_inputs: Sequence[int] = ()
    # Their tensors come after the results, and before the new values of the mutated inputs.
    argument_updates: Sequence[Update] = ()
    # Of a training step: the optimizer's numbers when it was compiled. They follow the other
    # inputs, and the gradients' norm is then the last output.
    optimizer_inputs: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({_VERSION_KEY: _VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, metadata: str) -> Self | None:
        """Returns None if the metadata is not this package's."""
        try:
            fields = json.loads(metadata)
        except ValueError:
            return None
        if not isinstance(fields, dict) or _VERSION_KEY not in fields:
            return None
        if fields.pop(_VERSION_KEY) != _VERSION:
            raise Error("the program was made by a newer version of the shardc package")
        fields.pop("shardc.checkpoint", None)  # That is for the runtime.
        try:
            unsigned = UnsignedTensors(**fields.pop("unsigned", {}))
            return cls(ArgumentList(**fields.pop("arguments")), unsigned=unsigned, **fields)
        except (KeyError, TypeError) as error:
            raise Error(f"the program's nn.metadata is malformed: {error}") from error

    @classmethod
    def plain(cls, input_names: Sequence[str], output_count: int) -> Self:
        """The interface of a module that was not imported from Python."""
        arguments = ArgumentList(list(input_names), "args", list(input_names), {}, [])
        return cls(
            arguments, TENSOR if output_count == 1 else tuple_of_tensors(output_count), [], {}
        )
