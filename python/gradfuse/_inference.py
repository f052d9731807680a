"""The operators that stand for gf ops in a traced graph, and the types of their results.

They have no kernels. The dialect's own rules give the types, so no op is described twice.
"""

import functools
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from gradfuse._compiling import get_compiler
from gradfuse._native import Error
from gradfuse._sizes import get_example, is_symbolic, spell_type
from gradfuse._types import DTYPES, spell_dtype

# A sum of terms, of which each is a factor and the names of the symbols that it multiplies.
_Polynomial: TypeAlias = list[tuple[int, list[str]]]
_Results: TypeAlias = list[tuple[str, list[_Polynomial]]]
# An element type as the IR spells it, and sizes, of which a dynamic one is its number in a list.
_Operand: TypeAlias = tuple[str, tuple[int | str, ...]]

_MAX_RELATED_SIZES = 4
_INFERENCES_FOR_A_GRAPH = 1024

_library = torch.library.Library("gradfuse", "FRAGMENT")
# `form` is JSON, with the attributes as the IR spells them and each result's name and elements.
_library.define(
    "op(str name, Tensor[] operands, str form, SymInt[]? shape, Device? device) -> Tensor[]"
)
# Gives `outputs` a derivative: the ops that lead from `cotangents` to the inputs' `gradients`.
_library.define(
    "rule(Tensor[] inputs, Tensor[] gradients, Tensor[] outputs, Tensor[] cotangents) -> Tensor[]"
)
# Asks the host for a seed, which it draws anew for each call.
_library.define("seed() -> Tensor")
OPERATOR, RULE = torch.ops.gradfuse.op.default, torch.ops.gradfuse.rule.default

_inferences = itertools.count()


@functools.lru_cache(maxsize=1)
def _get_scratch(generation: int) -> Any:
    return get_compiler().Graph("scratch", ("", 0))


@functools.lru_cache(maxsize=4096)
def _infer(
    name: str, form: str, shape: tuple[int, ...] | None, operands: tuple[_Operand, ...]
) -> _Results | str:
    """The results' types, or else why the op is refused."""
    graph, parsed = _get_scratch(next(_inferences) // _INFERENCES_FOR_A_GRAPH), json.loads(form)
    results = [element for _, element in parsed["results"]]
    if shape is not None:
        results = [spell_type(element or operands[0][0], shape) for element in results]
    try:
        numbers = [graph.add_argument("x", spell_type(*each))[0] for each in operands]
        nodes = graph.add_op(f"gf.{name}", numbers, parsed["attributes"], results, ("", 0))
    except Error as error:
        return str(error)
    return [(element, sizes) for _, element, sizes in nodes]


class _Relations:
    """Finds how an op ties its operands' dynamic sizes, by asking it about others."""

    def __init__(self, name: str, form: str, operands: Sequence[Tensor]) -> None:
        self._name, self._form = name, form
        found = {n.node.expr: n for x in operands for n in x.shape if is_symbolic(n)}
        numbers = {expression: str(at) for at, expression in enumerate(found)}
        self.sizes = dict(zip(numbers.values(), found.values(), strict=True))
        self._examples = {key: get_example(size) for key, size in self.sizes.items()}
        self._operands = [
            (
                spell_dtype(x.dtype, f"an operand of gf.{name}"),
                [numbers[n.node.expr] if is_symbolic(n) else int(n) for n in x.shape],
            )
            for x in operands
        ]

    def _get_ratio(self, key: str, unit: str) -> int:
        return self._examples[key] // self._examples[unit] if self._examples[unit] else 1

    def infer(self, units: dict[str, str], shape: tuple[int, ...] | None = None) -> _Results | str:
        """Each size in `units` is a multiple of the one that it maps to. The others are static."""

        def spell(size: int | str) -> int | str:
            if isinstance(size, str) and size in units:
                return f"{self._get_ratio(size, units[size])} * S{units[size]}"
            return self._examples[size] if isinstance(size, str) else size

        types = tuple((element, tuple(map(spell, sizes))) for element, sizes in self._operands)
        return _infer(self._name, self._form, shape, types)

    def _search(self) -> dict[str, str]:
        """Frees one size after another, each with the fewest multiples that must go with it.

        First axes come first, since they are the likeliest to vary.
        """
        units: dict[str, str] = {}
        rows = {sizes[0] for _, sizes in self._operands if sizes}
        for unit, example in sorted(self._examples.items(), key=lambda x: (x[0] not in rows, x[1])):
            if unit in units:
                continue
            multiples = [
                key
                for key, n in self._examples.items()
                if key != unit and key not in units and n == example * self._get_ratio(key, unit)
            ]
            groups = (itertools.combinations(multiples, n) for n in range(_MAX_RELATED_SIZES))
            for group in itertools.chain.from_iterable(groups):
                tried = units | dict.fromkeys([unit, *group], unit)
                if not isinstance(self.infer(tried), str):
                    units = tried
                    break
        return units

    def impose(self) -> _Results | str:
        """Adds guards that hold the operands to what the op allows."""
        if not isinstance(results := self.infer({key: key for key in self.sizes}), str):
            return results
        units = self._search()
        for key, size in self.sizes.items():
            if key not in units:
                int(size)
            elif units[key] != key:
                torch._check(size == self.sizes[units[key]] * self._get_ratio(key, units[key]))
        return self.infer(units)


def infer_types(
    name: str, operands: Sequence[Tensor], form: str, shape: Sequence[Any] | None
) -> list[tuple[torch.dtype, Sequence[Any]]]:
    """The type and shape of each of an op's results."""
    relations = _Relations(name, form, operands)
    results = relations.infer({}, None if shape is None else tuple(map(get_example, shape)))
    if relations.sizes and shape is None and not isinstance(results, str):
        results = relations.impose()
    if isinstance(results, str):
        raise Error(results)

    def evaluate(size: _Polynomial) -> Any:
        total: Any = None
        for factor, symbols in size:
            if factor:
                first, *others = [relations.sizes[x[1:]] for x in symbols] or [1]
                term = math.prod(others if factor == 1 else [*others, factor], start=first)
                total = term if total is None else total + term
        return 0 if total is None else total

    return [
        (DTYPES[element], list(map(evaluate, sizes)) if shape is None else shape)
        for element, sizes in results
    ]


@torch.library.register_fake("gradfuse::op", lib=_library)
def _describe_op(
    name: str, operands: list[Tensor], form: str, shape: list[Any] | None, device: Any
) -> list[Tensor]:
    types = infer_types(name, operands, form, shape)
    for x in operands if shape is not None else ():  # For PyTorch's guards.
        x.reshape(shape) if name == "reshape" else x.expand(shape)
    return [torch.empty(sizes, dtype=dtype, device=device) for dtype, sizes in types]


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
_library.impl("seed", functools.partial(_refuse, "dropout"), "CompositeExplicitAutograd")
