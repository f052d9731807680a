"""A step's two phases as PyTorch operators, for the graphs of torch.compile."""

import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradfuse._native import Error
from gradfuse._step import Spec, Step

# A graph may be cached on disk, so it names a step by its program and by the size of what it
# saves, which another release may change.
_steps: dict[str, Step] = {}

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "ceil_div": lambda lhs, rhs: (lhs + rhs - 1) // rhs,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


class OpaquePhases:
    def __init__(self, step: Step) -> None:
        self._key = hashlib.sha256(repr((step.key, step.saved_words)).encode()).hexdigest()
        _steps[self._key] = step

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return _forward(self._key, list(inputs))

    def backward(self, tensors: Sequence[Tensor], rows: Sequence[int]) -> list[Tensor]:
        return _backward(self._key, list(tensors), list(rows))


@torch.library.custom_op("gradfuse::forward", mutates_args=())
def _forward(key: str, inputs: list[Tensor]) -> list[Tensor]:
    return _steps[key].forward(inputs)


@torch.library.custom_op("gradfuse::backward", mutates_args=())
def _backward(key: str, tensors: list[Tensor], rows: list[int]) -> list[Tensor]:
    return _steps[key].backward(tensors, rows)


def _bind_symbols(step: Step, rows: Sequence[int]) -> dict[int, int]:
    symbols = {-1: 1}
    for spec, size in zip(step.inputs, rows, strict=True):
        for factor, symbol in spec.sizes[:1]:
            if symbol not in symbols:
                symbols[symbol] = size // factor
    return symbols


def _allocate(step: Step, specs: list[Spec], symbols: dict[int, int]) -> list[Tensor]:
    shapes = ([factor * symbols[symbol] for factor, symbol in spec.sizes] for spec in specs)
    return [
        torch.empty(shape, dtype=spec.dtype, device=step.device)
        for spec, shape in zip(specs, shapes, strict=True)
    ]


def _evaluate(postfix: list[tuple[str, int]], symbols: dict[int, int]) -> int:
    stack: list[int] = []
    for op, value in postfix:
        if op in _ARITHMETIC:
            stack[-2:] = [_ARITHMETIC[op](*stack[-2:])]
        else:
            stack.append(symbols[value] if op == "symbol" else value)
    return stack[0]


@_forward.register_fake
def _describe_forward(key: str, inputs: list[Tensor]) -> list[Tensor]:
    step = _steps[key]
    for spec, each in zip(step.inputs, inputs, strict=True):
        if each.ndim != len(spec.sizes):
            raise Error(f"input '{spec.name}': expected rank {len(spec.sizes)}, found {each.ndim}")
    symbols = _bind_symbols(step, [each.shape[0] if each.ndim else 0 for each in inputs])
    words = _evaluate(step.saved_words, symbols)
    saved = torch.empty([words], dtype=torch.int32, device=step.device)
    return [*_allocate(step, step.results, symbols), saved]


@_backward.register_fake
def _describe_backward(key: str, tensors: list[Tensor], rows: list[int]) -> list[Tensor]:
    step = _steps[key]
    return _allocate(step, step.gradients, _bind_symbols(step, rows))
