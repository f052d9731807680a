"""Prints each MLIR example of the given pages as a module, for --split-input-file."""

import re
import sys
from pathlib import Path


def wrap(example):
    """Puts a lone op in a function whose arguments are its operands."""
    if "func.func" in example:
        return example
    head, types = example.splitlines()[0].split(" = ", 1)[1].rsplit(" : ", 1)
    operands = re.findall(r"%\w+", head)
    tensors = re.findall(r"tensor<[^>]*>", types) * len(operands)
    arguments = ", ".join(f"{a}: {t}" for a, t in zip(operands, tensors, strict=False))
    return f"func.func @example({arguments}) {{\n{example}return\n}}\n"


pages = "".join(Path(page).read_text() for page in sys.argv[1:])
examples = re.findall(r"^```mlir\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)
print("// -----\n".join(map(wrap, examples)))
