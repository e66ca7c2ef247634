"""The bodies of the OpenAI API's requests. As there, `null` stands for a field's default."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from shardc._server.errors import ApiError

MAX_CHOICES = 128

_StopString = Annotated[str, Field(max_length=256)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Tokens = Annotated[list[_Count], Field(fail_fast=True)]

# Fields that would change the answer, with the values that do not.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "audio": (),
    "best_of": (1,),
    "functions": ([],),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tools": ([],),
}


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _StreamOptions(_Body):
    include_usage: bool | None = None


class Request(_Body):
    model: str | None = None
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    stop: _StopString | Annotated[list[_StopString], Field(max_length=16)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: _Share | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    # OpenAI lacks these, and other servers have them under the same names. A top_k of -1 is none.
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: _Share | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    ignore_eos: bool | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = max(error.errors(include_input=False), key=lambda x: len(x["loc"]))
            # The rest of the path names the members of unions.
            path = [str(x) for x in first["loc"] if isinstance(x, int) or x in _FIELDS]
            param, message = ".".join(path), first["msg"].removeprefix("Value error, ")
            raise ApiError(
                f"{param}: {message}" if path else message, param=param or None
            ) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, fields: Any) -> Any:
        for name, harmless in _UNSUPPORTED.items():
            if isinstance(fields, dict) and fields.get(name) not in (None, *harmless):
                raise ValueError(f"{name} is not supported")
        return fields

    @property
    def stop_strings(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or []))

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to report, or None for no log-probabilities at all."""
        raise NotImplementedError


class CompletionRequest(Request):
    prompt: (
        str
        | _Tokens
        | Annotated[list[str], Field(max_length=MAX_CHOICES)]
        | Annotated[list[_Tokens], Field(max_length=MAX_CHOICES)]
    )
    echo: bool | None = None
    logprobs: _Count | None = None

    @model_validator(mode="after")
    def _refuse_prompt_logprobs(self) -> Self:
        if self.echo and self.logprobs is not None:
            raise ValueError("logprobs of the prompt are not supported, so echo must be false")
        return self

    @property
    def prompts(self) -> list[Any]:
        is_batch = isinstance(self.prompt, list) and self.prompt and type(self.prompt[0]) is not int
        return list(self.prompt) if is_batch else [self.prompt]

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class _TextPart(_Body):
    type: Literal["text"]
    text: str


class Message(_Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[_TextPart], Field(fail_fast=True)] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content)
        return self.content or ""


class ChatRequest(Request):
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: _Count | None = None
    logprobs: bool | None = None
    top_logprobs: _Count | None = None

    @property
    def alternatives(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None


_FIELDS = {
    name
    for body in (CompletionRequest, ChatRequest, Message, _TextPart, _StreamOptions)
    for name in body.model_fields
}
