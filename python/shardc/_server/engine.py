"""The scheduler as the event loop sees it: each request is a stream of text."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from shardc._core.errors import Error
from shardc._llm.scheduler import QueueFull, Scheduler, Update
from shardc._server.errors import ApiError
from shardc._server.requests import Request
from shardc._server.text import TextStream, Tokenizer

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ScoredToken:
    token: int
    logprob: float
    alternatives: Sequence[tuple[int, float]]


@dataclass
class Delta:
    """What is new in one choice of an answer."""

    index: int
    text: str = ""
    scores: list[ScoredToken] = field(default_factory=list)
    finish_reason: str | None = None


@dataclass
class _Choice:
    index: int
    text: TextStream
    generated: int = 0
    reused: int = 0


class Answer:
    """The choices of one request, while they are generated."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.updates: asyncio.Queue[Update] = asyncio.Queue()
        self.choices: list[_Choice] = []
        # By the scheduler's number for each.
        self.unfinished: dict[int, _Choice] = {}

    async def deltas(self) -> AsyncIterator[Delta]:
        while self.unfinished:
            update = await self.updates.get()
            if update.finish_reason in ("error", "cancelled") and update.request in self.unfinished:
                message = update.error or "the server is shutting down"
                raise ApiError(message, HTTPStatus.INTERNAL_SERVER_ERROR)
            if choice := self.unfinished.get(update.request):
                yield self._advance(choice, update)

    def _advance(self, choice: _Choice, update: Update) -> Delta:
        delta = Delta(choice.index, finish_reason=update.finish_reason)
        choice.reused = update.reused_tokens
        for index, token in enumerate(update.tokens):
            choice.generated += 1
            if update.finish_reason == "stop" and index == len(update.tokens) - 1:
                break  # The stop token counts, but is no part of the text.
            delta.text += choice.text.add(token)
            if update.logprobs:
                delta.scores.append(
                    ScoredToken(token, update.logprobs[index], update.top_logprobs[index])
                )
            if choice.text.has_stopped:
                delta.finish_reason = "stop"
                self._scheduler.cancel(update.request)
                break
        if delta.finish_reason:
            delta.text += choice.text.flush()
            del self.unfinished[update.request]
        return delta


class Engine:
    def __init__(
        self, scheduler: Scheduler, tokenizer: Tokenizer, stop_tokens: Sequence[int]
    ) -> None:
        self.scheduler, self.tokenizer, self._stop_tokens = scheduler, tokenizer, stop_tokens
        self._answers: dict[int, Answer] = {}

    async def run(self) -> None:
        """Hands out the scheduler's updates until it is cancelled, or the scheduler fails."""
        loop, stopping = asyncio.get_running_loop(), threading.Event()

        def poll() -> None:
            while not stopping.is_set():
                if updates := self.scheduler.poll(_POLL_SECONDS):
                    loop.call_soon_threadsafe(self._hand_out, updates)
                self.scheduler.check()

        try:
            await asyncio.to_thread(poll)
        finally:
            stopping.set()

    def _hand_out(self, updates: Sequence[Update]) -> None:
        for update in updates:
            if answer := self._answers.get(update.request):
                answer.updates.put_nowait(update)

    @contextlib.contextmanager
    def answering(
        self,
        request: Request,
        prompts: Sequence[Sequence[int]],
        limits: Sequence[int],
        continues_text: bool,
    ) -> Iterator[Answer]:
        """Submits `request.n` choices for each prompt. Leaving cancels those that still run."""
        answer, numbers = Answer(self.scheduler), []
        try:
            for prompt, limit in zip(prompts, limits, strict=True):
                for draw in range(request.n or 1):
                    numbers.append(number := self._submit(request, prompt, limit, draw))
                    context = prompt if continues_text else ()
                    text = TextStream(self.tokenizer, context, request.stop_strings)
                    answer.choices.append(_Choice(len(answer.choices), text))
                    answer.unfinished[number], self._answers[number] = answer.choices[-1], answer
            yield answer
        finally:
            for number in numbers:
                self._answers.pop(number, None)
                self.scheduler.cancel(number)

    def _submit(self, request: Request, prompt: Sequence[int], limit: int, draw: int) -> int:
        seed = secrets.randbits(64) if request.seed is None else request.seed + (draw << 48)
        try:
            return self.scheduler.submit(
                prompt,
                limit,
                stop_tokens=() if request.ignore_eos else self._stop_tokens,
                temperature=1.0 if request.temperature is None else request.temperature,
                # A top_p of 0 leaves the likeliest token.
                top_k=1 if request.top_p == 0 else max(request.top_k or 0, 0),
                top_p=request.top_p or 1.0,
                min_p=request.min_p or 0.0,
                repetition_penalty=request.repetition_penalty,
                presence_penalty=request.presence_penalty or 0.0,
                frequency_penalty=request.frequency_penalty or 0.0,
                seed=(seed + 2**63) % 2**64 - 2**63,
                logprobs=request.alternatives,
            )
        except QueueFull as error:
            raise ApiError(str(error), HTTPStatus.SERVICE_UNAVAILABLE) from None
        except Error as error:
            raise ApiError(str(error)) from None
