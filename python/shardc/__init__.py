"""Compiles a single-device PyTorch model into one program for every rank of a device mesh."""

import importlib
from typing import TYPE_CHECKING

from shardc._errors import Error, GatherWarning
from shardc._options import CostModel
from shardc._placement import Mesh, Partial, Replicate, Shard

__all__ = [
    "Collective",
    "CostModel",
    "Error",
    "GatherWarning",
    "Group",
    "LanguageModel",
    "LocalShard",
    "Mesh",
    "Partial",
    "Program",
    "Replicate",
    "Request",
    "Shard",
    "World",
    "compile",
    "compile_language_model",
    "constrain",
    "load",
    "load_language_model",
]

if TYPE_CHECKING:
    from shardc._compile import compile
    from shardc._group import Group, Request
    from shardc._importer.constraints import constrain
    from shardc._language.compile import compile_language_model
    from shardc._language.model import LanguageModel, load_language_model
    from shardc._program import Program, load
    from shardc._runtime.executable import Collective
    from shardc._shards import LocalShard
    from shardc._world import World
else:
    # These need PyTorch, which is optional and takes seconds to import.
    _MODULE_OF = {
        "Collective": "shardc._runtime.executable",
        "Group": "shardc._group",
        "LanguageModel": "shardc._language.model",
        "LocalShard": "shardc._shards",
        "Program": "shardc._program",
        "Request": "shardc._group",
        "World": "shardc._world",
        "compile": "shardc._compile",
        "compile_language_model": "shardc._language.compile",
        "constrain": "shardc._importer.constraints",
        "load": "shardc._program",
        "load_language_model": "shardc._language.model",
    }

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'shardc' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__():
        return __all__
