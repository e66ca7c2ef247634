"""What a language model's program tells its host, as the module's `nn.metadata`."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Self

from shardc._core.errors import Error

_VERSION_KEY = "shardc.language_model"
# A program of version 1 has no `step`, and none of the fields that have defaults.
_VERSION = 2


@dataclass(frozen=True)
class Metadata:
    vocab_size: int
    max_batch: int
    max_length: int
    max_prompt: int
    eos_token_ids: list[int]
    replicas: int = 1
    page_size: int = 0
    # Of each replica.
    pages: int = 0
    max_step_tokens: int = 0
    max_top_logprobs: int = 0
    repetition_penalty: float = 1.0

    @property
    def pages_per_row(self) -> int:
        """Those of a sequence of `max_length`."""
        return -(-self.max_length // self.page_size)

    @property
    def rows(self) -> int:
        """Those of `prefill` and `decode` that begin within the cache."""
        if not self.pages:
            return self.max_batch
        return min(self.max_batch, -(-self.pages // self.pages_per_row) * self.replicas)

    def to_json(self) -> str:
        return json.dumps({_VERSION_KEY: _VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            if fields[_VERSION_KEY] > _VERSION:
                raise Error("the program was made by a newer version of the shardc package")
            names = {field.name for field in dataclasses.fields(cls)}
            return cls(**{name: value for name, value in fields.items() if name in names})
        except (ValueError, KeyError, TypeError):
            raise Error("the program was not made by compile_language_model") from None
