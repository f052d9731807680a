"""The operators that stand for gf ops in a traced graph, and the types of their results.

They have no kernels. The dialect's own rules give the types, so no op is described twice.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from gradfuse._compiling import get_compiler
from gradfuse._native import Error
from gradfuse._types import DTYPES, spell_dtype

# An element type as the IR spells it, and a shape in which None is `?`.
Type: TypeAlias = tuple[str, tuple[int | None, ...]]

_MAX_SEARCHED_OPERANDS = 4

_library = torch.library.Library("gradfuse", "FRAGMENT")
# `form` is JSON, with the attributes as the IR spells them and each result's name and elements.
_library.define(
    "op(str name, Tensor[] operands, str form, SymInt[]? shape, Device? device) -> Tensor[]"
)
# Gives `outputs` a derivative: the ops that lead from `cotangents` to the inputs' `gradients`.
_library.define(
    "rule(Tensor[] inputs, Tensor[] gradients, Tensor[] outputs, Tensor[] cotangents) -> Tensor[]"
)
OPERATOR, RULE = torch.ops.gradfuse.op.default, torch.ops.gradfuse.rule.default


def is_symbolic(number: object) -> bool:
    """Whether the number may differ between the calls that one trace serves."""
    return isinstance(number, torch.SymInt | torch.SymFloat) and not number.node.expr.is_number


def add_op(
    graph: Any,
    name: str,
    operands: list[int],
    form: str,
    shape: Sequence[int | None] | None,
    origin: tuple[str, int],
) -> list[tuple[int, str, list[int | None]]]:
    """Gives each result's number in `graph`, and its type."""
    parsed = json.loads(form)
    results = [(result, element, shape) for result, element in parsed["results"]]
    return graph.add_op(f"gf.{name}", operands, parsed["attributes"], results, origin)


@functools.lru_cache(maxsize=256)
def _infer(
    name: str, form: str, shape: tuple[int, ...] | None, operands: tuple[Type, ...]
) -> list[Type] | str:
    """The results' types, or else why the op is refused."""
    graph = get_compiler().Graph(name, ("", 0))
    try:
        numbers = [graph.add_argument(f"x{at}", *each)[0] for at, each in enumerate(operands)]
        nodes = add_op(graph, name, numbers, form, shape, ("", 0))
    except Error as error:
        return str(error)
    return [(element, tuple(sizes)) for _, element, sizes in nodes]


def get_example(size: Any) -> int:
    """The size in the call that is being traced. Reading it adds no guard."""
    return size.node.hint if is_symbolic(size) and size.node.has_hint() else int(size)


class _Rows:
    """Finds how the first sizes of an op's operands and results are related, by trying others."""

    def __init__(self, name: str, form: str, types: list[Type]) -> None:
        self._name, self._form, self._types = name, form, types

    def infer_with(self, rows: dict[int, int | None]) -> list[Type] | str:
        """With another first size for some operands."""
        types = tuple(
            (element, (rows[at], *shape[1:]) if at in rows else shape)
            for at, (element, shape) in enumerate(self._types)
        )
        return _infer(self._name, self._form, None, types)

    def find_dynamic(self, symbolic: list[int]) -> tuple[Sequence[int], list[Type] | str]:
        """The most of these operands that may be dynamic together, and the results' types."""
        counts = range(len(symbolic), 0, -1)
        for count in counts if len(symbolic) <= _MAX_SEARCHED_OPERANDS else counts[:1]:
            for chosen in itertools.combinations(symbolic, count):
                if not isinstance(results := self.infer_with(dict.fromkeys(chosen)), str):
                    return chosen, results
        return (), self.infer_with({})


def _find_shapes(
    name: str, form: str, operands: list[Tensor], types: list[Type], static: list[Type]
) -> list[Sequence[Any]]:
    """The results' symbolic shapes. Guards hold the operands to what the op allows."""
    sizes = {at: x.shape[0] for at, x in enumerate(operands) if x.ndim and is_symbolic(x.shape[0])}
    if name == "embedding":  # Its gradient needs a static table, which no rule of the op says.
        int(sizes.pop(0, 0))
    rows, examples = _Rows(name, form, types), {at: get_example(n) for at, n in sizes.items()}
    dynamic, results = rows.find_dynamic(list(sizes))
    for at in sizes.keys() - dynamic:
        int(sizes[at])
    shapes: list[Any] = [shape for _, shape in static]
    related = [at for at in dynamic if rows.infer_with({at: 2 * examples[at]}) != static]
    if not related:
        return shapes

    least = min(related, key=examples.__getitem__)
    unit, example = sizes[least], examples[least]
    varying = [at for at, result in enumerate(results) if None in result[1]]
    if any(
        n % example for n in [*(examples[at] for at in related), *(shapes[at][0] for at in varying)]
    ):
        for at in related:
            int(sizes[at])
        return shapes
    for at in related:
        torch._check(sizes[at] == unit * (examples[at] // example))
    for at in varying:
        shapes[at] = unit * (shapes[at][0] // example), *shapes[at][1:]
    return shapes


@torch.library.register_fake("gradfuse::op", lib=_library)
def _describe_op(
    name: str, operands: list[Tensor], form: str, shape: list[Any] | None, device: Any
) -> list[Tensor]:
    def get_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
        """Only a first size may vary, and `int` guards each other one."""
        return *map(get_example, sizes[:1]), *map(int, sizes[1:])

    types: list[Type] = [
        (spell_dtype(each.dtype, f"an operand of gf.{name}"), get_shape(each.shape))
        for each in operands
    ]
    static = _infer(name, form, None if shape is None else get_shape(shape), tuple(types))
    if isinstance(static, str):
        raise Error(static)
    if shape is None:
        shapes = _find_shapes(name, form, operands, types, static)
    else:
        for x in operands:  # For PyTorch's guards.
            x.reshape(shape) if name == "reshape" else x.expand(shape)
        shapes = [shape]
    return [
        torch.empty(sizes, dtype=DTYPES[element], device=device)
        for (element, _), sizes in zip(static, shapes, strict=True)
    ]


@torch.library.register_fake("gradfuse::rule", lib=_library)
def _describe_rule(
    inputs: list[Tensor], gradients: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
) -> list[Tensor]:
    return [each.new_empty_strided(each.shape, each.stride()) for each in outputs]


def _refuse(name: str, *_: object) -> NoReturn:
    raise Error(
        f"gradfuse.ops.{name} works only inside a function under gradfuse.jit. That needs Dynamo, "
        "which TORCHDYNAMO_DISABLE and the eager stances of torch.compiler turn off."
    )


_library.impl("op", _refuse, "CompositeExplicitAutograd")
