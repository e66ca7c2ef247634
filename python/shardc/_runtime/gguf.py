"""The binding of gguf.h."""

import json
import os
from ctypes import CFUNCTYPE, c_char_p, c_void_p
from pathlib import Path
from typing import Any

from shardc._runtime import capi

_Accept = CFUNCTYPE(None, c_void_p, c_char_p)
PROTOTYPES = {"gguf_describe": (capi._FALLIBLE, c_char_p, _Accept, c_void_p)}


def describe_gguf(path: Path) -> Any:
    library = capi.library()
    capi.declare(library, "shardrt", PROTOTYPES)
    texts: list[bytes] = []
    accept = _Accept(lambda _, text: texts.append(text))
    library.shardrt_gguf_describe(os.fsencode(path), accept, None)
    return json.loads(texts[0])
