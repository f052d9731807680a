"""Programs that are written in IR."""

import inspect
import keyword
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from gradfuse import _native
from gradfuse._function import Function, Variant
from gradfuse._step import Options, Program


def _make_signature(names: Sequence[str]) -> inspect.Signature:
    """A name that Python cannot spell, such as `0` or `w.1`, becomes `arg<position>`."""
    parameters = []
    for index, name in enumerate(names):
        if not name.isidentifier() or keyword.iskeyword(name):
            name = f"arg{index}"
            while name in names:
                name += "_"
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD))
    return inspect.Signature(parameters)


class _Loaded(Function):
    def __init__(self, program: Program) -> None:
        super().__init__(Path(program.name).stem, _make_signature(program.arguments))
        self._plain = Variant(program, {})
        self._casting = self._plain._replace(casts=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loaded, (self._plain.program,)

    def _select(self, args: Sequence[Any], autocast: torch.dtype | None, symbolic: bool) -> Variant:
        for name, each in zip(self._plain.program.arguments, args, strict=True):
            if not isinstance(each, torch.Tensor):
                raise TypeError(f"input '{name}': expected a tensor, found {type(each).__name__}")
        return self._casting if autocast else self._plain


def load(
    path: str | os.PathLike[str],
    *,
    entry: str | None = None,
    strict: bool = False,
    tf32: bool = False,
    least_memory: bool = False,
) -> Function:
    """Reads a program, as MLIR text or bytecode. `entry` picks among several public functions.

    The other options are those of gradfuse-compile.
    """
    source, name = Path(path).read_bytes(), os.fspath(path)
    arguments, differentiable = _native.describe_entry(source, name, entry or "")
    options = Options(entry or "", strict, tf32, least_memory)
    return _Loaded(Program(source, name, tuple(arguments), differentiable, options))
