"""A module without its tensors, as a value that can be compared and hashed."""

import functools
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any, TypeAlias

from torch import nn

# A class, and the name and the setting of each attribute.
Settings: TypeAlias = tuple[Any, ...]

_PLAIN = (NoneType, int, float, str, FunctionType, BuiltinFunctionType, functools.partial)


def _read(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return value.func, value.args, tuple(value.keywords.items())
    # Through its text, a number that torch.compile made a symbol of is a constant again.
    if type(value) in (int, float):
        return type(value)(f"{value}")
    return value


def read_settings(module: nn.Module) -> Settings:
    """Keeps the numbers, strings and functions of a module, and of those inside it."""
    plain = [(name, _read(x)) for name, x in module.__dict__.items() if isinstance(x, _PLAIN)]
    inner = [(name, read_settings(child)) for name, child in module.named_children()]
    return type(module), tuple(plain), tuple(inner)


def rebuild(settings: Settings) -> Any:
    """A module with these settings alone, so that its methods can depend on nothing else."""
    kind, plain, inner = settings
    module = object.__new__(kind)
    nn.Module.__init__(module)
    for name, value in plain:
        if isinstance(value, tuple):
            function, args, keywords = value
            value = functools.partial(function, *args, **dict(keywords))
        vars(module)[name] = value
    for name, child in inner:
        module.add_module(name, rebuild(child))
    return module
