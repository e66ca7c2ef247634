"""From the options of `shard-serve` to a server that runs until it is told to stop."""

import argparse
import asyncio
import resource
import signal
import socket
from pathlib import Path

import torch
from tornado import netutil

from shardc._core.errors import Error
from shardc._llm.compile import compile_language_model
from shardc._server.api import ServedModel, make_application
from shardc._server.engine import Engine
from shardc._server.http import Limits, Server
from shardc._server.text import Tokenizer

# A token is a few characters, and JSON may spell each with six bytes.
_BODY_BYTES_PER_TOKEN, _LEAST_BODY_BYTES = 64, 1 << 20
# The descriptors that are not for clients.
_OWN_FILES = 256
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(options: argparse.Namespace) -> None:
    template = None if options.chat_template is None else _read_text(options.chat_template)
    model = compile_language_model(
        options.model,
        options.mesh,
        max_batch=options.max_batch,
        max_length=options.max_length,
        cache_tokens=options.cache_tokens,
        dtype=options.dtype and getattr(torch, options.dtype),
        quantize=options.quantize,
        target=options.target,
        threads=options.threads,
        step_only=True,
    )
    tokenizer = Tokenizer(options.tokenizer or options.model, template)
    if not model._leads:
        # A launcher signals every process, and the first one dismisses the others.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        model._follow()
        return
    names = [options.served_model_name or options.model, Path(options.model).name]
    stop_tokens = sorted({*model.eos_token_ids, *tokenizer.eos_token_ids})
    limits = Limits(
        body_bytes=max(_LEAST_BODY_BYTES, _BODY_BYTES_PER_TOKEN * model.max_length),
        connections=_make_room_for_connections(Limits.connections),
        client_seconds=options.client_timeout,
        answer_seconds=options.request_timeout,
    )
    with model._serving(max_waiting=options.max_waiting) as scheduler:
        served = ServedModel(names, model.max_length, Engine(scheduler, tokenizer, stop_tokens))
        asyncio.run(_listen(served, limits, options))


async def _listen(model: ServedModel, limits: Limits, options: argparse.Namespace) -> None:
    server = Server(make_application(model, limits, options.api_key))
    sockets = _bind(options.host, options.port)
    server.add_sockets(sockets)
    running = asyncio.create_task(model.engine.run())
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    host, port = sockets[0].getsockname()[:2]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    print(f"Serving {model.names[0]} at http://{address}/v1", flush=True)
    await asyncio.wait([running])
    server.stop()
    await server.close_all_connections()
    if not running.cancelled():
        running.result()


def _bind(host: str, port: int) -> list[socket.socket]:
    try:
        return netutil.bind_sockets(port, host, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise Error(f"cannot listen on port {port} of '{host}': {error.strerror}") from None


def _read_text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read '{path}': {error}") from None


def _make_room_for_connections(wanted: int) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, wanted + _OWN_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return min(wanted, max(files - _OWN_FILES, files // 2))
