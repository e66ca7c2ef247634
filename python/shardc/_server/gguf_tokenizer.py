"""The tokenizer in a GGUF file. transformers' own reader drops the settings that matter most."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from tokenizers import pre_tokenizers as splits
from transformers import PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# For each `tokenizer.ggml.pre`, what is split off, and whether GPT-2's rule then splits further.
_PRE_TOKENIZERS = {
    "gpt-2": (None, True),
    "smollm": (r"\p{N}", True),
    "llama-bpe": (_WORDS % "{1,3}", False),
    "qwen2": (_WORDS % "", False),
    "deepseek-r1-qwen": (_WORDS % "", False),
}


def read_gguf_tokenizer(path: Path) -> Any:
    settings = {
        name.removeprefix("tokenizer.").removeprefix("ggml."): field.contents()
        for name, field in gguf.GGUFReader(path).fields.items()
        if name.startswith("tokenizer.")
    }
    kind, pre, tokens = settings.get("model"), settings.get("pre"), settings.get("tokens", [])
    if kind == "llama":
        backend = _build_sentencepiece(settings)
    elif kind == "gpt2" and pre in _PRE_TOKENIZERS:
        backend = _build_byte_level(settings)
    else:
        raise ValueError(f"its kind is {kind!r} with the pre-tokenizer {pre!r}")

    special = (gguf.TokenType.CONTROL, gguf.TokenType.UNKNOWN)
    backend.add_tokens(
        [
            AddedToken(token, special=type in special, normalized=False)
            for token, type in zip(tokens, settings.get("token_type", []), strict=False)
            if type in (*special, gguf.TokenType.USER_DEFINED)
        ]
    )
    ids = {name: settings.get(f"{name}_token_id") for name in ("bos", "eos")}
    adds_bos = settings.get("add_bos_token", kind == "llama" or pre == "llama-bpe")
    if adds_bos and (bos := ids["bos"]) is not None:
        backend.post_processor = processors.TemplateProcessing(
            single="bos $A",
            special_tokens=[{"id": "bos", "ids": [bos], "tokens": [tokens[bos]]}],
        )
    names = {f"{name}_token": tokens[id] for name, id in ids.items() if id is not None}
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=settings.get("chat_template"), **names
    )


def _number_tokens(settings: Mapping[str, Any]) -> dict[str, int]:
    return {token: index for index, token in enumerate(settings["tokens"])}


def _build_byte_level(settings: Mapping[str, Any]) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in settings["merges"]]
    takes_whole_words = settings["pre"] == "llama-bpe"
    backend = Tokenizer(
        models.BPE(_number_tokens(settings), merges, ignore_merges=takes_whole_words)
    )
    pattern, splits_further = _PRE_TOKENIZERS[settings["pre"]]
    first = [splits.Split(Regex(pattern), "isolated")] if pattern else []
    backend.pre_tokenizer = splits.Sequence(
        [*first, splits.ByteLevel(add_prefix_space=False, use_regex=splits_further)]
    )
    backend.decoder = decoders.ByteLevel()
    return backend


def _build_sentencepiece(settings: Mapping[str, Any]) -> Tokenizer:
    vocabulary, space = _number_tokens(settings), "\N{LOWER ONE EIGHTH BLOCK}"
    scores = dict(zip(settings["tokens"], settings["scores"], strict=True))
    merges = generate_merges(vocabulary, scores)
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    has_prefix = settings.get("add_space_prefix", True)
    backend.pre_tokenizer = splits.Metaspace(space, "first" if has_prefix else "never", split=False)
    steps = [decoders.Replace(space, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(has_prefix))])
    return backend
