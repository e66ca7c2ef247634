"""Serves a language model with the OpenAI API."""

import argparse
import importlib.util
import os
import signal
import sys

from shardc._core.errors import Error
from shardc._core.placement import Mesh
from shardc._server.addresses import check_address

_PACKAGES = ("torch", "transformers", "gguf", "jinja2", "prometheus_client", "pydantic", "tornado")


def main() -> None:
    options = _parse_options()
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        sys.exit(f"error: shard-serve needs {', '.join(missing)}: pip install 'shardc[serve]'")
    options.api_key = (options.api_key or "").strip() or None
    try:
        check_address(options.host, options.port, has_key=options.api_key is not None)
        # This takes seconds, which a mistake in the options should not.
        from shardc._server.startup import serve

        serve(options)
    except Error as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="shard-serve", description=__doc__)
    add = parser.add_argument_group("the model").add_argument
    add("model", metavar="NAME", help="a name on the Hugging Face Hub, a folder or a GGUF file")
    add("--mesh", type=_mesh, default=Mesh(tp=1), help="the ranks, such as tp=2 or dp=2,tp=4")
    add("--target", default="cpu", help="cpu (the default) or cuda")
    add("--dtype", choices=("float32", "float16", "bfloat16"))
    add("--quantize", choices=("int8", "int4"))
    add("--max-batch", type=int, default=16, help="sequences in one step (default: 16)")
    add("--max-length", type=int, help="tokens in a prompt and its answer")
    add("--cache-tokens", type=int, help="tokens in the KV cache that all sequences share")
    add("--threads", type=int, help="for each CPU rank")
    add("--tokenizer", metavar="NAME", help="where to read it, if not with the model")
    add("--chat-template", metavar="FILE", help="a Jinja template in the place of the model's")
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="any but loopback needs an API key")
    add("--port", type=_port, default=8000, help="default: 8000; 0 takes a free one")
    add(
        "--api-key",
        default=os.environ.get("SHARDC_API_KEY"),
        help="better given in SHARDC_API_KEY, which other users of the machine cannot read",
    )
    add("--served-model-name", metavar="NAME", help="what clients call the model")
    add("--max-waiting", type=int, default=1024, help="sequences that may wait (default: 1024)")
    add("--request-timeout", type=_seconds, default=600, help="for an answer (default: 600 s)")
    add(
        "--client-timeout",
        type=_seconds,
        default=30,
        help="for a client to send its headers or body, or to take a reply (default: 30 s)",
    )
    return parser.parse_args()


def _mesh(text: str) -> Mesh:
    try:
        pairs = [
            (name.strip(), int(size)) for name, size in (x.split("=") for x in text.split(","))
        ]
        if len(dict(pairs)) == len(pairs):
            return Mesh(**dict(pairs))
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not like tp=2 or dp=2,tp=4")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 to 65535")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < 1e9:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")


if __name__ == "__main__":
    main()
