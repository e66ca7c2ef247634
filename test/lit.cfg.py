"""Configures lit. Run it on the build tree's `test` folder, which says where the tools are."""

import os
from pathlib import Path

import lit.formats

config.name = "shardc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Format"]
config.test_source_root = str(Path(__file__).parent)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])
config.substitutions.append(("%examples", str(Path(__file__).parents[1] / "examples")))
