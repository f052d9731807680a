"""Writes a stage's ops as IR."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import gradfuse.ops as ops
from gradfuse._compiling import get_compiler
from gradfuse._native import Error
from gradfuse._origins import Origin, point_at
from gradfuse._sizes import Sizes, Symbols, get_example, is_symbolic, spell_type
from gradfuse._stages import Stage
from gradfuse._step import Options, Program, read_program
from gradfuse._types import spell_dtype
from gradfuse._values import Op, Value

_Shape = list[int | str | None]


class Written(NamedTuple):
    program: Program
    # The shape of a last, empty argument. It gives the sizes that no other argument does, and says
    # where a program with no other argument runs.
    carrier: list[Any] | None


class SizesChanged(Exception):
    """A new guard has simplified some sizes, so every stage must be written again."""


def _list_sizes(op: Op) -> Iterator[Any]:
    yield from (size for each in (*op.operands, *op.results) for size in each.shape)
    yield from (each for each in op.attributes.values() if not isinstance(each, str))


class _Function:
    def __init__(self, name: str, origin: Origin, spell: Callable[[Any], int | str | None]) -> None:
        self._graph, self._spell = get_compiler().Graph(name, origin), spell
        self._numbers: dict[Value, int] = {}
        # Of each value, whether each axis is a plain `?`.
        self._open: dict[Value, list[bool]] = {}

    def _bind(self, values: Sequence[Value], nodes: Sequence[Any]) -> None:
        for value, (number, _, shape) in zip(values, nodes, strict=True):
            self._numbers[value], self._open[value] = number, [n is None for n in shape]
            if sum(self._open[value]) > 1:
                raise Error("the compiler might relate several `?` otherwise than PyTorch does")

    def add_argument(self, value: Value, name: str, is_open: bool = False) -> None:
        shape = [None if is_open and not at else self._spell(n) for at, n in enumerate(value.shape)]
        spelled = spell_type(spell_dtype(value.dtype), shape)
        self._bind([value], [self._graph.add_argument(name, spelled)])

    def add_carrier(self, symbols: Sequence[str]) -> None:
        self._graph.add_argument("sizes", spell_type("f32", [0, *symbols]))

    def _spell_shape(self, op: Op) -> _Shape:
        """A size of 0 or 1 is static to PyTorch, though it may have been taken for a `?`."""
        shape = list(map(self._spell, op.results[0].shape))
        opened = self._open[op.operands[0]] if op.operands else []
        if any(opened) and shape and None not in shape:
            shape[0 if op.name == "reshape" else opened.index(True) - len(opened)] = None
        if 0 in shape and None in shape:
            raise Error("with no elements, nothing says what a plain `?` stands for")
        return shape

    def _check_broadcast(self, op: Op) -> None:
        for each in op.operands if op.name in ops._BROADCASTING else ():
            axes = zip(*map(reversed, (self._open[each], each.shape, op.results[0].shape)))  # noqa: B905
            if any(is_open and get_example(n) == 1 != get_example(to) for is_open, n, to in axes):
                raise Error("a dynamic axis cannot be broadcast")

    def _spell_attribute(self, attribute: Any) -> str:
        if isinstance(attribute, str):
            return attribute
        if (size := self._spell(attribute)) is None:
            raise Error("a plain `?` has no name")
        return f"{size} : i64" if isinstance(size, int) else f"#gf.size<{size}>"

    def add_op(self, op: Op) -> None:
        operands = [self._numbers[each] for each in op.operands]
        if op.name == "rule":
            inputs, outputs = op.attributes["inputs"], len(op.results)
            ends = [0, inputs, 2 * inputs, 2 * inputs + outputs, len(operands)]
            groups = [operands[start:stop] for start, stop in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
            self._bind(op.results, self._graph.add_rule(*groups, op.origin))
            return
        self._check_broadcast(op)
        attributes = {name: self._spell_attribute(each) for name, each in op.attributes.items()}
        results = [spell_dtype(each.dtype) for each in op.results]
        if op.is_shaped:
            results = [spell_type(results[0], self._spell_shape(op))]
        nodes = self._graph.add_op(f"gf.{op.name}", operands, attributes, results, op.origin)
        self._bind(op.results, nodes)

    def finish(self, results: Sequence[Value]) -> bytes:
        return self._graph.finish([self._numbers[each] for each in results]).encode()


class Writer:
    """Writes the stages of one graph."""

    def __init__(self, name: str, origin: Origin, options: Options, sizes: Sizes) -> None:
        self._name, self._origin, self._sizes = name, origin, sizes
        # Repeated layers give equal text.
        self._read = functools.cache(functools.partial(read_program, name=name, options=options))

    def _write_plainly(
        self, stage: Stage, arguments: dict[Value, str], opened: Collection[Value]
    ) -> Written:
        """With a plain `?` for each dynamic size, as a person would write it."""
        function = _Function(self._name, self._origin, lambda n: None if is_symbolic(n) else int(n))
        for value, name in arguments.items():
            function.add_argument(value, name, value in opened)
        if not arguments:
            function.add_carrier([])
        for op in stage.ops:
            function.add_op(op)
        return Written(self._read(function.finish(stage.results)), None if arguments else [0])

    def _write_with_sizes(self, stage: Stage, arguments: dict[Value, str]) -> Written:
        symbols = Symbols(self._sizes)
        function = _Function(self._name, self._origin, symbols.spell)
        for value, name in arguments.items():
            function.add_argument(value, name)
        for op in stage.ops:
            try:
                function.add_op(op)
            except Error as error:
                if self._sizes.simplify(_list_sizes(op)):
                    raise SizesChanged from error
                raise Error(point_at(op.origin, error)) from None
        missing = symbols.find_undetermined(n for each in arguments for n in each.shape)
        carrier = [0, *missing.values()] if missing or not arguments else None
        if carrier:
            function.add_carrier(list(missing))
        return Written(self._read(function.finish(stage.results)), carrier)

    def write(self, stage: Stage, arguments: dict[Value, str], few: Collection[Value]) -> Written:
        """The first axes of `few` are static, and become `?` if the ops allow it.

        Dynamo fixes sizes of 0 and 1. As `?` they share the compilation of the other sizes.
        """
        for opened in [few, ()] if few else [()]:
            with contextlib.suppress(Error):
                return self._write_plainly(stage, arguments, opened)
        return self._write_with_sizes(stage, arguments)
