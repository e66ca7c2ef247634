"""From prompts and chats to tokens, and from tokens to a stream of text."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from tokenizers import Tokenizer as Backend
from transformers import AutoTokenizer

from shardc._core.errors import Error
from shardc._server.errors import ApiError
from shardc._server.gguf_tokenizer import read_gguf_tokenizer
from shardc._server.requests import Message

# How many of a prompt's last tokens decide how the text after it begins, such as with a space.
_CONTEXT_TOKENS = 8
# So many tokens in a row that end inside a character are taken for invalid UTF-8.
_MAX_PENDING_TOKENS = 16
_INVALID = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    def __init__(self, source: str, chat_template: str | None = None) -> None:
        """`source` is a name on the Hub, a folder or a GGUF file."""
        try:
            self._chat: Any = (
                read_gguf_tokenizer(Path(source))
                if Path(source).is_file()
                else AutoTokenizer.from_pretrained(source)
            )
            self.backend: Backend = self._chat.backend_tokenizer
        except Exception as error:
            raise Error(
                f"cannot read the tokenizer of '{source}': {error}\nName another with --tokenizer."
            ) from None
        special = sorted(
            (x.content for x in self.backend.get_added_tokens_decoder().values() if x.special),
            key=len,
            reverse=True,
        )
        # Without any files, transformers makes a tokenizer of the model's special tokens alone.
        if self.backend.get_vocab_size() <= len(special) + 1:
            raise Error(f"'{source}' has no tokenizer: name one with --tokenizer")
        self.backend.no_truncation()
        self.backend.no_padding()
        self._template = chat_template
        self._special = re.compile(f"({'|'.join(map(re.escape, special)) or '(?!)'})")
        self._plain = Backend.from_str(self.backend.to_str())
        self._plain.encode_special_tokens = True

    @property
    def eos_token_ids(self) -> list[int]:
        return [] if self._chat.eos_token_id is None else [self._chat.eos_token_id]

    def encode(self, text: str) -> list[int]:
        return _encode(self.backend, text, add_special_tokens=True)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens=False))

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """A special token that a message spells out stays text, so it cannot forge a turn."""
        mark, hidden = secrets.token_hex(16), []

        def hide(match: re.Match[str]) -> str:
            hidden.append(match[0])
            return f"{mark}{len(hidden) - 1}{mark}"

        turns = [
            {
                "role": "system" if x.role == "developer" else x.role,
                "content": self._special.sub(hide, x.text),
            }
            for x in messages
        ]
        text = self._render(turns)
        if not hidden:
            return _encode(self.backend, text)
        tokens = []
        for index, piece in enumerate(self._special.split(text)):
            shown = re.sub(f"{mark}([0-9]+){mark}", lambda x: hidden[int(x[1])], piece)
            tokens += _encode(self.backend if index % 2 else self._plain, shown)
        return tokens

    def _render(self, turns: list[dict[str, str]]) -> str:
        if not (self._template or self._chat.chat_template):
            raise ApiError(
                "the model has no chat template: use /v1/completions, or serve it with "
                "--chat-template"
            )
        try:
            text: str = self._chat.apply_chat_template(
                turns, chat_template=self._template, add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise ApiError(f"the chat template refuses: {error}", param="messages") from None
        return text


def _encode(backend: Backend, text: str, add_special_tokens: bool = False) -> list[int]:
    # Unlike `encode`, this lets other threads run meanwhile.
    return list(backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)


class TextStream:
    """Holds back half a character, and what may be the start of a stop string."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._backend, self._stops = tokenizer.backend, stops
        self._context, self._pending = list(prompt[-_CONTEXT_TOKENS:]), list[int]()
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        self._pending.append(token)
        piece = self._decode_pending()
        if piece.endswith(_INVALID) and len(self._pending) < _MAX_PENDING_TOKENS:
            return ""
        if piece:
            self._context = self._pending
        self._pending = []
        text = self._cut_at_stop(self._held + piece)
        if self.has_stopped:
            return text
        cut = next(
            (i for i in range(len(text)) if any(x.startswith(text[i:]) for x in self._stops)),
            len(text),
        )
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        return "" if self.has_stopped else self._cut_at_stop(self._held + self._decode_pending())

    def _decode_pending(self) -> str:
        # Half a character in the context would spoil the bytes that follow it.
        while _INVALID in (before := self._backend.decode(self._context)):
            del self._context[0]
        text: str = self._backend.decode(self._context + self._pending)
        return (
            text[len(before) :] if text.startswith(before) else self._backend.decode(self._pending)
        )

    def _cut_at_stop(self, text: str) -> str:
        starts = [text.index(stop) for stop in self._stops if stop in text]
        self.has_stopped = bool(starts)
        return text[: min(starts, default=None)]
