"""Configures lit. `lit test/dialect/syntax.mlir` uses ./build; `-Dbuild=DIR` picks another."""

import os
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
config.name = "gradfuse"
if not hasattr(config, "build_dir"):
    build = Path(lit_config.params.get("build", source.parent / "build")).resolve()
    lit_config.load_config(config, str(build / "test" / "lit.site.cfg.py"))

config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(source)
config.test_exec_root = os.path.join(config.build_dir, "test")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.build_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.environment["GRADFUSE_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
if config.sanitizers:
    config.available_features.add("sanitized")
config.substitutions = [
    ("%root", str(source.parent)),
    ("%build", config.build_dir),
    ("%python", config.python),
]
