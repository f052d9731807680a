"""usage: layers.py ROOT

Checks that includes point one way, and that no pass or op names a target.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PUBLIC = "include"
RUNTIME = (PUBLIC, "runtime/core", "runtime/cuda")
COMPILER = (PUBLIC, "runtime", "dialect", "llvm", "mlir")

# What each folder may include beside itself. The longest match counts.
MAY_INCLUDE: dict[str, tuple[str, ...]] = {
    PUBLIC: (),
    "runtime": RUNTIME,
    "runtime/cpu": (*RUNTIME, "llvm"),
    "dialect": COMPILER,
    "passes": COMPILER,
    "lib": (*COMPILER, "passes"),
    "tools": (*COMPILER, "passes", "lib"),
    "python": (*COMPILER, "passes", "lib"),
    # The simulator judges the compiler's kernels, so it must not share their mistakes.
    "tools/sim": (),
    "examples": (PUBLIC,),
}
# They serve every target alike, and learn what differs from a TargetInfo.
KNOWS_NO_TARGET = ("dialect", "passes")

SOURCES = {".h", ".cpp", ".cu", ".cuh", ".td"}
INCLUDE = re.compile(r'\s*#?\s*include\s*["<]([^">]+)[">]')
TARGET = re.compile(r"\w*(?:[Cc]pu|[Cc]uda|\bsm_)\w*")
STANDARD_HEADER = re.compile(r"[a-z_]+")


def find_layer(path: str) -> str | None:
    """The folder of MAY_INCLUDE, or of the tests or of LLVM, that holds `path`."""
    layers = [*MAY_INCLUDE, "test", "llvm", "mlir"]
    return max((each for each in layers if is_under(path, each)), key=len, default=None)


def is_under(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def resolve(root: Path, source: str, header: str) -> str:
    """The header's path from the root. One that is not ours stays as it is written."""
    beside = os.path.normpath(PurePosixPath(source).parent / header)
    if (root / beside).is_file():
        return beside
    return f"{PUBLIC}/{header}" if is_under(header, "gradfuse") else os.path.normpath(header)


def may_include(layer: str, header: str) -> bool:
    found = find_layer(header)
    if found is None:
        return layer != PUBLIC or bool(STANDARD_HEADER.fullmatch(header))
    return found == layer or any(is_under(header, each) for each in MAY_INCLUDE[layer])


def check_file(root: Path, source: str, layer: str) -> Iterator[str]:
    for number, line in enumerate((root / source).read_text("utf-8").splitlines(), 1):
        if include := INCLUDE.match(line):
            header = resolve(root, source, include[1])
            # The tools drive the simulator through its one public header.
            drives = layer == "tools" and header == "tools/sim/Control.h"
            if not drives and not may_include(layer, header):
                yield f"{source}:{number}: {layer}/ may not include {header}"
        if layer in KNOWS_NO_TARGET and (target := TARGET.search(line)):
            yield f"{source}:{number}: {layer}/ may not name a target, as '{target[0]}' does"


def check(root: Path) -> Iterator[str]:
    for layer in MAY_INCLUDE:
        paths = (each for each in (root / layer).rglob("*") if each.suffix in SOURCES)
        sources = sorted(each.relative_to(root).as_posix() for each in paths)
        if not sources:
            yield f"{layer}/ has no sources: if it has moved, update MAY_INCLUDE"
        for source in sources:
            if find_layer(source) == layer:
                yield from check_file(root, source, layer)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit("\n".join(check(Path(sys.argv[1]))) or 0)
