"""Programs that are written in IR, and stored plans."""

import inspect
import keyword
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from gradfuse._autograd import Runner
from gradfuse._function import Function, find_function
from gradfuse._native import Error, Plan, Role
from gradfuse._step import Options, Program, Result, read_program
from gradfuse._types import DTYPES, is_float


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
        self._runner = Runner(program, casts=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loaded, (self._runner.program,)

    def __deepcopy__(self, memo: object) -> Function:
        """It holds no state, so copies of a model may share it."""
        return self

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[torch.Tensor]:
        names = self._runner.program.arguments
        if kwargs or len(args) != len(names):
            args = self.__signature__.bind(*args, **kwargs).args
        for name, each in zip(names, args, strict=True):
            if not isinstance(each, torch.Tensor):
                raise TypeError(f"input '{name}': expected a tensor, found {type(each).__name__}")
        return args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _call_in_graph(self._handle, *args, **kwargs)
        results = self._runner.run(*self._bind(args, kwargs))
        return results[0] if len(results) == 1 else results

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self._runner.explain(*self._bind(args, kwargs))


@torch.compiler.allow_in_graph
def _call_in_graph(handle: str, /, *args: Any, **kwargs: Any) -> Any:
    """Dynamo records this call unread. Tracing it then leaves one operator for each phase."""
    return find_function(handle)(*args, **kwargs)


def _read_plan(source: bytes, name: str, options: Options) -> Program:
    try:
        plan = Plan.from_bytes(source)
    except Error as error:
        raise Error(f"{name}: {error}") from None
    known = {each for role in (Role.COTANGENT, Role.GRADIENT) for each, _, _ in plan.describe(role)}
    inputs, flow = plan.describe(Role.INPUT), plan.describe_flow()

    def may_reach(result: str, argument: str) -> bool:
        """What the plan did not differentiate may, and is refused if autograd asks for it."""
        pair = f"grad.{result}", f"grad.{argument}"
        return pair in flow or not known.issuperset(pair)

    results = []
    for result, type, _ in plan.describe(Role.RESULT):
        sources = frozenset(
            at
            for at, (argument, element, _) in enumerate(inputs)
            if is_float(DTYPES[type]) and is_float(DTYPES[element]) and may_reach(result, argument)
        )
        results.append(Result(result, sources))
    return Program(source, name, tuple(each for each, _, _ in inputs), tuple(results), options)


def load(
    path: str | os.PathLike[str],
    *,
    entry: str | None = None,
    strict: bool = False,
    tf32: bool = False,
    least_memory: bool = False,
) -> Function:
    """Reads a program, as MLIR text or bytecode, or a plan that gradfuse-compile stored.

    `entry` picks among several public functions. The other options are those of gradfuse-compile.
    A plan takes none of them.
    """
    source, name = Path(path).read_bytes(), os.fspath(path)
    options = Options(entry or "", strict, tf32, least_memory)
    if not Plan.starts(source):
        return _Loaded(read_program(source, name, options))
    if given := [option for option, value in options._asdict().items() if value]:
        raise Error(f"{name} is a plan, and is compiled already: leave out {', '.join(given)}")
    return _Loaded(_read_plan(source, name, options))
