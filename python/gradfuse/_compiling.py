"""The compiler is loaded at its first use, so that stored plans run where there is no MLIR."""

import importlib
from typing import Any

from gradfuse._native import Error


def get_compiler() -> Any:
    try:
        return importlib.import_module("gradfuse._compiler")
    except ImportError as error:
        raise Error(
            f"gradfuse's compiler cannot be loaded ({error}). Without it, only stored plans run, "
            "and only on a GPU."
        ) from error


def make_options(**fields: Any) -> Any:
    options = get_compiler().Options()
    for name, value in fields.items():
        setattr(options, name, value)
    return options
