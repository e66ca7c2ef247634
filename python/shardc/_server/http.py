"""What holds on every path: who may ask, and how large and how slow a request may be."""

import asyncio
import hmac
import json
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from tornado import httpserver, web
from tornado.iostream import IOStream

from shardc._server.addresses import is_loopback
from shardc._server.errors import ApiError
from shardc._server.metrics import Metrics


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    header_bytes: int = 16 << 10
    # Of all the bodies that are arriving or being answered.
    buffered_bytes: int = 256 << 20
    connections: int = 4096
    # For a client to send its headers, to send its body, and to take each piece of the answer.
    client_seconds: float = 30
    # From the end of a request's body to the end of its answer.
    answer_seconds: float = 600


class Application(web.Application):
    def __init__(
        self, routes: Sequence[Any], limits: Limits, api_key: str | None, metrics: Metrics
    ) -> None:
        super().__init__(list(routes), default_handler_class=_NotFound)
        self.limits, self.api_key, self.metrics = limits, api_key, metrics
        self.buffered_bytes = 0

    def log_request(self, handler: web.RequestHandler) -> None:
        # A client chooses the path, so as a label it would grow without bound.
        route = getattr(handler, "route", "other")
        self.metrics.note_request(route, handler.get_status(), handler.request.request_time())


class Server(httpserver.HTTPServer):
    def initialize(self, application: Application) -> None:  # type: ignore[override]
        self._limits, self._open = application.limits, 0
        super().initialize(
            application,
            max_header_size=self._limits.header_bytes,
            max_buffer_size=self._limits.body_bytes + self._limits.header_bytes,
            idle_connection_timeout=self._limits.client_seconds,
            body_timeout=self._limits.client_seconds,
        )

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if self._open >= self._limits.connections:
            stream.close()
            return
        self._open += 1
        stream.set_nodelay(True)
        super().handle_stream(stream, address)

    def on_close(self, server_conn: object) -> None:
        self._open -= 1
        super().on_close(server_conn)


@web.stream_request_body
class Handler(web.RequestHandler):
    """Checks a request before it takes any of its body."""

    application: Application
    needs_key = True

    def initialize(self) -> None:
        self.body = bytearray()
        self.task: asyncio.Task[Any] | None = None

    async def prepare(self) -> None:
        try:
            self._check_caller()
            length = self.request.headers.get("Content-Length", "")
            self._check_size(int(length[:20]) if length.isascii() and length.isdigit() else 0)
        except ApiError as error:
            await self.refuse(error)

    async def data_received(self, chunk: bytes) -> None:
        try:
            self._check_size(len(self.body) + len(chunk))
            if self.application.buffered_bytes >= self.application.limits.buffered_bytes:
                raise ApiError("too many requests are arriving", HTTPStatus.SERVICE_UNAVAILABLE)
        except ApiError as error:
            await self.refuse(error)
            return
        self.body += chunk
        self.application.buffered_bytes += len(chunk)

    def on_finish(self) -> None:
        self.application.buffered_bytes -= len(self.body)
        self.body.clear()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.on_finish()
        if self.task:
            self.task.cancel()

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        status = HTTPStatus(status_code)
        self.finish(ApiError(status.phrase, status).to_json())

    async def refuse(self, error: ApiError) -> None:
        self.set_status(error.status)
        if error.status == HTTPStatus.UNAUTHORIZED:
            self.set_header("WWW-Authenticate", "Bearer")
        await self.reply(error.to_json())

    async def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        await self.sent(self.finish(json.dumps(value)))

    async def sent(self, writing: Awaitable[None]) -> None:
        """Hangs up on a client that does not take what was written."""
        try:
            await asyncio.wait_for(writing, self.application.limits.client_seconds)
        except OSError:
            self.request.connection.close()  # type: ignore[union-attr]
            self.on_connection_close()

    def _check_size(self, size: int) -> None:
        if size > (limit := self.application.limits.body_bytes):
            message = f"the body is over the limit of {limit} bytes"
            raise ApiError(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def _check_caller(self) -> None:
        headers, key = self.request.headers, self.application.api_key
        if key is None:
            # Any web page can make the user's browser ask loopback, also under a name of its own.
            urls = (f"//{self.request.host}", headers.get("Origin", "//localhost"))
            if not all(is_loopback(_host_of(url)) for url in urls):
                message = "without an API key, the Host and any Origin must be loopback"
                raise ApiError(message, HTTPStatus.FORBIDDEN)
        elif self.needs_key:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
            if scheme.lower() != "bearer" or not is_right:
                message = "the API key is missing or wrong"
                raise ApiError(message, HTTPStatus.UNAUTHORIZED, code="invalid_api_key")


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


class _NotFound(Handler):
    async def prepare(self) -> None:
        await self.refuse(ApiError("there is no such path", HTTPStatus.NOT_FOUND))
