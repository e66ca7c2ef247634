"""Configures lit. Run it on the build tree's `test` folder, which says where the tools are."""

import os

import lit.formats

config.name = "shardc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])
config.substitutions.append(("%examples", os.path.join(config.test_source_root, "..", "examples")))
