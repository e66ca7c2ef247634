"""The paths of the OpenAI API, and the form of their answers."""

import asyncio
import json
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import prometheus_client

from shardc._server.engine import Answer, Delta, Engine, ScoredToken
from shardc._server.errors import ApiError
from shardc._server.http import Application, Handler, Limits
from shardc._server.metrics import Metrics
from shardc._server.requests import MAX_CHOICES, ChatRequest, CompletionRequest, Request

_Request = TypeVar("_Request", bound=Request)
_Json = dict[str, Any]

# What OpenAI reports for a token that cannot be drawn, since JSON has no infinity.
_LEAST_LOGPROB = -9999.0
_DEFAULT_COMPLETION_TOKENS = 16
# Of one request: the tokens of all its choices with their prompts, and its log-probabilities.
_MAX_TOKENS, _MAX_LOGPROBS = 1 << 20, 1 << 18


@dataclass(frozen=True)
class ServedModel:
    # The first is the one that is listed.
    names: Sequence[str]
    max_length: int
    engine: Engine
    created: int = field(default_factory=lambda: int(time.time()))
    # Reading a long prompt or formatting a long answer must not hold up the other clients' streams.
    readers: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(4))

    def check_name(self, name: str | None) -> None:
        if name and name not in self.names:
            message = f"this server has only the model '{self.names[0]}'"
            raise ApiError(message, HTTPStatus.NOT_FOUND, param="model", code="model_not_found")

    def to_json(self) -> _Json:
        return {
            "id": self.names[0],
            "object": "model",
            "created": self.created,
            "owned_by": "shardc",
            "max_model_len": self.max_length,
        }


def make_application(model: ServedModel, limits: Limits, api_key: str | None) -> Application:
    handlers = {
        "/health": _Health,
        "/metrics": _Metrics,
        "/v1/models": _Models,
        "/v1/models/(.+)": _Model,
        "/v1/completions": _Completions,
        "/v1/chat/completions": _Chat,
    }
    routes = [
        (path, handler, {"model": model, "route": path}) for path, handler in handlers.items()
    ]
    return Application(routes, limits, api_key, Metrics(model.engine.scheduler.statistics))


class _Route(Handler):
    def initialize(self, model: ServedModel, route: str) -> None:  # type: ignore[override]
        super().initialize()
        self.model, self.route = model, route


class _Health(_Route):
    needs_key = False

    async def get(self) -> None:
        await self.reply({"status": "ok"})


class _Metrics(_Route):
    async def get(self) -> None:
        self.set_header("Content-Type", prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)
        text = prometheus_client.generate_latest(self.application.metrics.registry)
        await self.sent(self.finish(text))


class _Models(_Route):
    async def get(self) -> None:
        await self.reply({"object": "list", "data": [self.model.to_json()]})


class _Model(_Route):
    async def get(self, name: str) -> None:
        try:
            self.model.check_name(name)
            await self.reply(self.model.to_json())
        except ApiError as error:
            await self.refuse(error)


class _Generating(_Route, Generic[_Request]):
    """What text and chat completions share."""

    body_type: type[_Request]
    id_prefix: str
    # The `object` of a whole answer, and of a chunk of a stream.
    object_names: tuple[str, str]
    continues_text: bool

    def encode_prompts(self) -> list[list[int]]:
        raise NotImplementedError

    def find_token_limit(self, room: int) -> int:
        raise NotImplementedError

    def format_choice(self, delta: Delta, is_first: bool) -> _Json:
        raise NotImplementedError

    async def post(self) -> None:
        self.task, self._is_streaming = asyncio.current_task(), False
        seconds = self.application.limits.answer_seconds
        try:
            async with asyncio.timeout(seconds):
                await self._answer()
        except TimeoutError:
            message = f"the answer took more than the limit of {seconds:g} seconds"
            await self._fail(ApiError(message, HTTPStatus.GATEWAY_TIMEOUT))
        except ApiError as error:
            await self._fail(error)
        except asyncio.CancelledError:  # The client has left.
            self.set_status(499, "Client Closed Request")
        except Exception:
            # A stream that only ended would pass for a whole answer.
            await self._fail(ApiError("the server failed", HTTPStatus.INTERNAL_SERVER_ERROR))
            raise

    def _read(self, body: bytes) -> list[list[int]]:
        self.fields = self.body_type.parse(body)
        self.model.check_name(self.fields.model)
        return self.encode_prompts()

    async def _answer(self) -> None:
        loop = asyncio.get_running_loop()
        self.prompts = await loop.run_in_executor(self.model.readers, self._read, bytes(self.body))
        limits = list(map(self._check_room, self.prompts))
        self._check_totals(limits)
        head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.object_names[bool(self.fields.stream)],
            "created": int(time.time()),
            "model": self.model.names[0],
        }
        engine = self.model.engine
        with engine.answering(self.fields, self.prompts, limits, self.continues_text) as answer:
            await (self._stream if self.fields.stream else self._collect)(answer, head)

    def _check_totals(self, limits: Sequence[int]) -> None:
        draws, alternatives = self.fields.n or 1, self.fields.alternatives
        scores = 0 if alternatives is None else 1 + alternatives
        tokens = sum(map(len, self.prompts)) + sum(limits)
        for what, count, most in (
            ("choices", len(limits), MAX_CHOICES),
            ("tokens with its prompts", tokens, max(_MAX_TOKENS, self.model.max_length)),
            ("log-probabilities", sum(limits) * scores, _MAX_LOGPROBS),
        ):
            if draws * count > most:
                raise ApiError(f"a request may have at most {most} {what}: lower n or max_tokens")

    def _check_room(self, prompt: Sequence[int]) -> int:
        room = self.model.engine.scheduler.room(len(prompt))
        limit = self.find_token_limit(room)
        if room <= 0 or limit > room:
            asked = f", and {limit} more were asked for" if room > 0 else ""
            raise ApiError(
                f"the prompt has {len(prompt)} tokens, which leaves room for {max(room, 0)}{asked}",
                code="context_length_exceeded",
            )
        return limit

    async def _collect(self, answer: Answer, head: _Json) -> None:
        wholes: dict[int, Delta] = {}
        async for delta in answer.deltas():
            self._note_first_token(not wholes)
            whole = wholes.setdefault(delta.index, Delta(delta.index))
            whole.text += delta.text
            whole.scores += delta.scores
            whole.finish_reason = delta.finish_reason
        choices = await asyncio.get_running_loop().run_in_executor(
            self.model.readers, lambda: [self._choice(wholes[x], True) for x in sorted(wholes)]
        )
        await self.reply(head | {"choices": choices, "usage": self._usage(answer)})

    async def _stream(self, answer: Answer, head: _Json) -> None:
        begun: set[int] = set()
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("Cache-Control", "no-cache")
        async for delta in answer.deltas():
            self._note_first_token(not begun)
            is_first = delta.index not in begun
            begun.add(delta.index)
            if is_first or delta.text or delta.scores or delta.finish_reason:
                await self._send(head | {"choices": [self._choice(delta, is_first)]})
        if self.fields.stream_options and self.fields.stream_options.include_usage:
            await self._send(head | {"choices": [], "usage": self._usage(answer)})
        await self.sent(self.finish("data: [DONE]\n\n"))

    async def _send(self, event: _Json) -> None:
        self._is_streaming = True
        self.write(f"data: {json.dumps(event)}\n\n")
        await self.sent(self.flush())

    async def _fail(self, error: ApiError) -> None:
        if self._is_streaming:
            await self.sent(self.finish(f"data: {json.dumps(error.to_json())}\n\n"))
        else:
            await self.refuse(error)

    def _note_first_token(self, is_first: bool) -> None:
        if is_first:
            self.application.metrics.first_token.observe(self.request.request_time())

    def _choice(self, delta: Delta, is_first: bool) -> _Json:
        choice = {"index": delta.index, **self.format_choice(delta, is_first)}
        if self.fields.alternatives is None:
            choice["logprobs"] = None
        return choice | {"finish_reason": delta.finish_reason}

    def _usage(self, answer: Answer) -> _Json:
        prompt, generated = sum(map(len, self.prompts)), sum(x.generated for x in answer.choices)
        reused = sum(x.reused for x in answer.choices[:: self.fields.n or 1])
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": reused},
        }

    def spell(self, token: int) -> str:
        return self.model.engine.tokenizer.decode([token])


class _Completions(_Generating[CompletionRequest]):
    body_type, id_prefix, continues_text = CompletionRequest, "cmpl", True
    object_names = ("text_completion", "text_completion")

    def encode_prompts(self) -> list[list[int]]:
        encode = self.model.engine.tokenizer.encode
        self._offsets: dict[int, int] = {}
        return [encode(x) if isinstance(x, str) else x for x in self.fields.prompts]

    def find_token_limit(self, room: int) -> int:
        given = self.fields.max_tokens
        return min(room, _DEFAULT_COMPLETION_TOKENS) if given is None else given

    def format_choice(self, delta: Delta, is_first: bool) -> _Json:
        text = delta.text
        if is_first and self.fields.echo:
            prompt = self.fields.prompts[delta.index // (self.fields.n or 1)]
            decode = self.model.engine.tokenizer.decode
            text = (prompt if isinstance(prompt, str) else decode(prompt)) + text
        tokens, offsets = [self.spell(x.token) for x in delta.scores], []
        for token in tokens:
            offsets.append(offset := self._offsets.get(delta.index, 0))
            self._offsets[delta.index] = offset + len(token)
        logprobs = {
            "tokens": tokens,
            "token_logprobs": [max(x.logprob, _LEAST_LOGPROB) for x in delta.scores],
            # Of tokens that are spelled alike, the likeliest comes last and so stays.
            "top_logprobs": [
                {self.spell(token): max(p, _LEAST_LOGPROB) for token, p in x.alternatives[::-1]}
                for x in delta.scores
            ],
            "text_offset": offsets,
        }
        return {"text": text, "logprobs": logprobs}


class _Chat(_Generating[ChatRequest]):
    body_type, id_prefix, continues_text = ChatRequest, "chatcmpl", False
    object_names = ("chat.completion", "chat.completion.chunk")

    def encode_prompts(self) -> list[list[int]]:
        return [self.model.engine.tokenizer.encode_chat(self.fields.messages)]

    def find_token_limit(self, room: int) -> int:
        given = (self.fields.max_completion_tokens, self.fields.max_tokens, room)
        return next(limit for limit in given if limit is not None)

    def format_choice(self, delta: Delta, is_first: bool) -> _Json:
        message = ({"role": "assistant"} if is_first else {}) | {"content": delta.text}
        logprobs = {"content": list(map(self._format_score, delta.scores))}
        return {"delta" if self.fields.stream else "message": message, "logprobs": logprobs}

    def _format_score(self, score: ScoredToken) -> _Json:
        def describe(token: int, logprob: float) -> _Json:
            text = self.spell(token)
            is_whole = "\N{REPLACEMENT CHARACTER}" not in text
            return {
                "token": text,
                "logprob": max(logprob, _LEAST_LOGPROB),
                "bytes": list(text.encode()) if is_whole else None,
            }

        alternatives = [describe(*pair) for pair in score.alternatives]
        return describe(score.token, score.logprob) | {"top_logprobs": alternatives}
