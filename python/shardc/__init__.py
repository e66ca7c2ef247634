"""Compiles a single-device PyTorch or JAX model into one program for every rank of a mesh."""

import importlib
from typing import TYPE_CHECKING

from shardc._core.errors import Error, GatherWarning
from shardc._core.options import CostModel
from shardc._core.placement import Mesh, Partial, Replicate, Shard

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
    "Trainer",
    "World",
    "compile",
    "compile_language_model",
    "compile_module",
    "compile_training",
    "constrain",
    "load",
    "load_language_model",
]

if TYPE_CHECKING:
    from shardc._api.compile import compile
    from shardc._api.compile_module import compile_module
    from shardc._api.group import Group, Request
    from shardc._api.loading import load
    from shardc._api.program import Program
    from shardc._api.trainer import Trainer
    from shardc._api.training import compile_training
    from shardc._api.world import World
    from shardc._core.shards import LocalShard
    from shardc._llm.compile import compile_language_model
    from shardc._llm.model import LanguageModel, load_language_model
    from shardc._runtime.collectives import Collective
    from shardc._torch.plans.constraints import constrain
else:
    # Most of these need PyTorch, which is optional and takes seconds to import.
    _MODULE_OF = {
        "Collective": "shardc._runtime.collectives",
        "Group": "shardc._api.group",
        "LanguageModel": "shardc._llm.model",
        "LocalShard": "shardc._core.shards",
        "Program": "shardc._api.program",
        "Request": "shardc._api.group",
        "Trainer": "shardc._api.trainer",
        "World": "shardc._api.world",
        "compile": "shardc._api.compile",
        "compile_language_model": "shardc._llm.compile",
        "compile_module": "shardc._api.compile_module",
        "compile_training": "shardc._api.training",
        "constrain": "shardc._torch.plans.constraints",
        "load": "shardc._api.loading",
        "load_language_model": "shardc._llm.model",
    }

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'shardc' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__():
        return __all__
