"""Dense MLPs and norms, whose own forward is traced whole."""

import functools
from typing import Any

from torch import nn

from gradfuse.transformers import _parts


def _call(base: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return base.forward(module, *args, **kwargs)


def forward(base: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    stock = functools.partial(base.forward, module, *args, **kwargs)
    arguments = {f"argument {at}": each for at, each in enumerate(args)} | kwargs
    tensors = [*module.named_parameters(), *arguments.items()]
    if reason := _parts.find_interception(module) or _parts.find_odd_tensor(tensors):
        return _parts.leave(module, reason, stock)
    fused = functools.partial(_parts.jit_for_class(base, _call), base, module, *args, **kwargs)
    return _parts.attempt(module, list(arguments.values()), fused, stock)
