"""What `load` and `jit` share: a call finds or compiles its step, and runs it."""

import abc
import inspect
import uuid
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradfuse._autograd import Gradfuse
from gradfuse._devices import find_autocast, find_place
from gradfuse._native import Error
from gradfuse._opaque import needs_dispatch
from gradfuse._step import Program, Step, get_step


class Variant(NamedTuple):
    """The program that serves some arguments."""

    program: Program
    steps: dict[Hashable, Step]
    # Whether to return a tuple even if there is one result.
    returns_tuple: bool = False
    # Whether to cast the float arguments to the program's types.
    casts: bool = False


_functions: weakref.WeakValueDictionary[str, "Function"] = weakref.WeakValueDictionary()


class Function(abc.ABC):
    """A program that is called with tensors, and that autograd differentiates.

    `load` and `jit` make these. One is compiled at its first call, and again for each new
    device and each new set of arguments that require gradients.
    """

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self.__name__, self.__signature__ = name, signature
        self._arity = len(signature.parameters)
        self._handle = uuid.uuid4().hex
        _functions[self._handle] = self

    def __repr__(self) -> str:
        return f"<gradfuse.Function {self.__name__}({', '.join(self.__signature__.parameters)})>"

    def __deepcopy__(self, memo: object) -> "Function":
        """It holds no state, so copies of a model may share it."""
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call_in_graph(self._handle, *args, **kwargs)
        return self._run(args, kwargs)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) == self._arity and not kwargs:
            return args
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())

    def _find_tensors(self, args: Sequence[Any]) -> list[Tensor]:
        tensors = [each for each in args if isinstance(each, Tensor)]
        if not tensors:
            raise Error(f"{self.__name__}: expected at least one tensor among the arguments")
        return tensors

    @abc.abstractmethod
    def _select(self, args: Sequence[Any], autocast: torch.dtype | None, symbolic: bool) -> Variant:
        """With `symbolic`, sizes may be torch.compile's symbols."""

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args = self._bind(args, kwargs)
        tensors = self._find_tensors(args)
        autocast = find_autocast(tensors[0])
        dispatched = needs_dispatch(tensors)
        if dispatched and any(each.is_nested for each in tensors):
            raise Error(f"{self.__name__}: expected strided tensors, found a nested one")
        program, steps, returns_tuple, casts = self._select(args, autocast, dispatched)

        recording = program.differentiable and torch.is_grad_enabled()
        key = tuple([recording and each.requires_grad for each in tensors]), find_place(tensors[0])
        step = steps.get(key) or steps.setdefault(key, get_step(program, *key))

        # Also with no gradient wanted, so that autograd refuses a forward-mode tangent.
        results = Gradfuse.apply((step, casts, dispatched), *tensors)
        return results if returns_tuple or len(results) != 1 else results[0]


@torch.compiler.allow_in_graph
def call_in_graph(handle: str, /, *args: Any, **kwargs: Any) -> Any:
    """Dynamo records this call unread. Tracing it then leaves one operator for each phase."""
    return _functions[handle]._run(args, kwargs)
