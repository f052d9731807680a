"""A step's two phases as PyTorch operators, for torch.compile and other dispatch modes."""

import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.flop_counter import register_flop_formula

from gradfuse._compiling import get_compiler, make_options
from gradfuse._late_reads import check_reads, note_reads
from gradfuse._native import Error, Plan
from gradfuse._step import CompiledStep, Size, Spec

# A graph names a step by its key. The step's Function keeps it alive.
_steps: weakref.WeakValueDictionary[str, CompiledStep] = weakref.WeakValueDictionary()

_PLAIN = {Tensor, torch.nn.Parameter}

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "ceil_div": lambda lhs, rhs: (lhs + rhs - 1) // rhs,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def are_plain(tensors: Sequence[Tensor]) -> bool:
    return _PLAIN.issuperset(map(type, tensors))


def needs_dispatch(tensors: Sequence[Tensor]) -> bool:
    """Whether a mode or a tensor subclass has to see the call."""
    return is_in_torch_dispatch_mode() or not are_plain(tensors)


def forward(
    step: CompiledStep, inputs: Sequence[Tensor], reads: Sequence[str] = (), split: bool = False
) -> list[Tensor]:
    """With the keys of late `reads`, a last tensor has their notes, for `backward` to check."""
    _steps[step.key] = step
    return _forward(step.key, list(inputs), " ".join(reads), split)


def backward(
    step: CompiledStep,
    tensors: Sequence[Tensor],
    sizes: Sequence[int],
    reads: Sequence[str],
    notes: Tensor | None,
    split: bool,
) -> list[Tensor]:
    _steps[step.key] = step
    return _backward(step.key, list(tensors), list(sizes), " ".join(reads), notes, split)


def _find_step(key: str) -> CompiledStep:
    if key not in _steps:
        raise Error(
            "a graph that calls a gradfuse.Function runs only in the process that traced it, "
            "and only while that Function is alive"
        )
    return _steps[key]


def _define(name: str, parameters: str) -> Any:
    schema = f"({parameters}) -> Tensor[]"
    return torch.library.custom_op(f"gradfuse::{name}", mutates_args=(), schema=schema)


@_define("forward", "str key, Tensor[] inputs, str reads='', bool split=False")
def _forward(key: str, inputs: list[Tensor], reads: str = "", split: bool = False) -> list[Tensor]:
    notes = [torch.tensor(note_reads(reads.split()), device="cpu")] if reads else []
    return _find_step(key).forward(inputs, split) + notes


@_define(
    "backward",
    "str key, Tensor[] tensors, SymInt[] sizes, str reads='', Tensor? notes=None, bool split=False",
)
def _backward(
    key: str,
    tensors: list[Tensor],
    sizes: list[int],
    reads: str = "",
    notes: Tensor | None = None,
    split: bool = False,
) -> list[Tensor]:
    if notes is not None:
        check_reads(reads.split(), notes.tolist())
    return _find_step(key).backward(tensors, sizes, split)


def _bind_symbols(step: CompiledStep, sizes: Sequence[int]) -> dict[int, int]:
    """Each symbol stands alone, as `factor * symbol + constant`, on some axis."""
    symbols: dict[int, int] = {}
    for (index, axis), size in zip(step.dynamic_axes, sizes, strict=True):
        terms = step.inputs[index].sizes[axis]
        constant = sum(factor for factor, product in terms if not product)
        match [(factor, product) for factor, product in terms if product]:
            case [(factor, [symbol])] if symbol not in symbols:
                symbols[symbol] = (size - constant) // factor
    return symbols


def _evaluate_size(size: Size, symbols: dict[int, int]) -> int:
    return sum(factor * math.prod(symbols[each] for each in product) for factor, product in size)


def _allocate(step: CompiledStep, specs: list[Spec], symbols: dict[int, int]) -> list[Tensor]:
    shapes = ([_evaluate_size(size, symbols) for size in spec.sizes] for spec in specs)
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
def _describe_forward(
    key: str, inputs: list[Tensor], reads: str = "", split: bool = False
) -> list[Tensor]:
    step = _find_step(key)
    step.check_ranks(inputs)
    symbols = _bind_symbols(step, step.get_sizes(inputs))
    words = step.count_saved_words(inputs) if split else [_evaluate(step.saved_words, symbols)]
    saved = [torch.empty([each], dtype=torch.int32, device=step.device) for each in words]
    notes = [torch.empty(len(reads.split()), dtype=torch.int64, device="cpu")] if reads else []
    return [*_allocate(step, step.results, symbols), *saved, *notes]


@_backward.register_fake
def _describe_backward(
    key: str, tensors: list[Tensor], sizes: list[int], *_: object
) -> list[Tensor]:
    step = _find_step(key)
    return _allocate(step, step.gradients, _bind_symbols(step, sizes))


def _count_flops(step: CompiledStep, sizes: Sequence[Any]) -> tuple[int, int]:
    """Those of the products as they are written, in forward and in backward, as eager counts."""
    # A compiler may ask about symbolic sizes, and must get no guard on them for that.
    sizes = [(x.node.hint or 0) if isinstance(x, torch.SymInt) else x for x in sizes]
    program, symbols = step.program, _bind_symbols(step, sizes)
    if Plan.starts(program.source):
        return step.count_launched_flops(sizes)
    shapes = {x.name: [_evaluate_size(size, symbols) for size in x.sizes] for x in step.inputs}
    options = make_options(**step.backward_options)
    return get_compiler().count_flops(program.source, program.name, options, shapes)


@register_flop_formula(torch.ops.gradfuse.forward, get_raw=True)
def _count_forward(key: str, inputs: list[Tensor], *_: object, **__: object) -> int:
    step = _find_step(key)
    return _count_flops(step, step.get_sizes(inputs))[0]


@register_flop_formula(torch.ops.gradfuse.backward, get_raw=True)
def _count_backward(
    key: str, tensors: list[Tensor], sizes: list[int], *_: object, **__: object
) -> int:
    return _count_flops(_find_step(key), sizes)[1]
