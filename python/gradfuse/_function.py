"""What `load` and `jit` give."""

import abc
import inspect
import uuid
import weakref
from typing import Any

_functions: weakref.WeakValueDictionary[str, "Function"] = weakref.WeakValueDictionary()


class Function(abc.ABC):
    """A program that is called with tensors, and that autograd differentiates.

    `load` and `jit` make these. One is compiled at its first call, and again for each new
    device and each new set of arguments that require gradients.
    """

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self.__name__, self.__signature__ = name, signature
        # How a graph of torch.compile names it, without keeping it alive.
        self._handle = uuid.uuid4().hex
        _functions[self._handle] = self

    def __repr__(self) -> str:
        return f"<gradfuse.Function {self.__name__}({', '.join(self.__signature__.parameters)})>"

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels, saved values and live memory of this call, which is not run."""


def find_function(handle: str) -> Any:
    return _functions[handle]
