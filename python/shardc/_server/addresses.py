"""Where the server may listen."""

import ipaddress
import socket

from shardc._core.errors import Error


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_address(host: str, port: int, has_key: bool) -> None:
    try:
        found = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on '{host}': {error}") from None
    if not has_key and not all(is_loopback(str(address[0])) for *_, address in found):
        raise Error(f"'{host}' is not loopback, so it needs an API key: set SHARDC_API_KEY")
