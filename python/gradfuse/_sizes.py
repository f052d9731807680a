"""Numbers and sizes that differ between the calls that one trace serves.

To PyTorch such a size is any expression in its symbols, and to the IR it is a polynomial.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from gradfuse._native import Error

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_EXTREMES = functions.Min, functions.Max, sympy.Min, sympy.Max
_LETTERS = "TUVWXYZ"
# The usual sizes of a batch and of a length, which the compiler takes for plain `?` too.
_BATCH, _LENGTH = 8, 2048


def is_symbolic(number: object) -> bool:
    return isinstance(number, torch.SymInt | torch.SymFloat) and not number.node.expr.is_number


def get_example(size: Any) -> int:
    """The size in the call that is being traced. Reading it adds no guard."""
    return size.node.hint if is_symbolic(size) and size.node.has_hint() else int(size)


def fix_number(number: Any) -> Any:
    """The number's value in this call, which a guard then demands of each later one."""
    if isinstance(number, _SYMBOLIC):
        if not number.node.has_hint():
            raise Error(
                "a number that is read from a tensor, as by item(), cannot be used here: "
                "keep it a tensor"
            )
        return number.node.pytype(number)
    return number


def get_expression(number: Any) -> Any:
    """A plain number, unless it varies."""
    return number.node.expr if is_symbolic(number) else fix_number(number)


def is_same(first: Any, second: Any) -> bool:
    """Whether two numbers are equal in every call. Unlike `==`, this adds no guard."""
    return bool(get_expression(first) == get_expression(second))


def is_same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(is_same, first, second))


def spell_type(element: str, sizes: Sequence[int | str | None]) -> str:
    """A dynamic size is a polynomial's text, or None for a plain `?`."""
    shape = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in sizes)
    known = [f"#gf.size<{n}>" for n in sizes if isinstance(n, str)]
    encoding = f"[{', '.join(known)}]" if len(known) > 1 else "".join(known)
    return f"tensor<{shape}{element}{encoding and ', '}{encoding}>"


class Sizes:
    """What all the programs of a graph take its dynamic sizes for."""

    def __init__(self, shapes: Iterable[Sequence[Any]]) -> None:
        """From the shapes of the graph's inputs."""
        self.hints: dict[sympy.Expr, int] = {}
        # The first axis on which each symbol stands, and its size in this call.
        self._places: dict[sympy.Expr, tuple[int, int]] = {}
        for shape in shapes:
            for axis, size in enumerate(shape):
                if is_symbolic(size):
                    self._places.setdefault(size.node.expr, (axis, get_example(size)))
            varying = list(dict.fromkeys(n.node.expr for n in shape if is_symbolic(n)))
            for at, size in enumerate(varying if len(varying) > 1 else ()):
                for symbol in size.free_symbols:
                    self.hints[symbol] = max(self.hints.get(symbol, 0), _LENGTH if at else _BATCH)
        # The symbols that a guard holds to be a multiple of some number.
        self.divisors: dict[sympy.Expr, int] = {}

    def _equate(self, sizes: Sequence[Any]) -> bool:
        """PyTorch may know only that the products of two shapes are equal, as of ids and labels."""
        environment = sizes[0].shape_env
        symbols = {x for each in sizes for x in each.expr.free_symbols} & self._places.keys()
        for first, second in itertools.combinations(sorted(symbols, key=str), 2):
            if self._places[first] == self._places[second]:
                environment.evaluate_expr(sympy.Eq(first, second))
                return environment.replace(first) == environment.replace(second)
        return False

    def simplify(self, sizes: Iterable[Any]) -> bool:
        """For sizes that the IR cannot relate: adds the weakest guard that may help, if any can."""
        if not (varying := [each.node for each in sizes if is_symbolic(each)]):
            return False
        evaluate = varying[0].shape_env.evaluate_expr
        parts = {x for each in varying for x in each.expr.atoms(sympy.Function, *_EXTREMES)}
        for part in sorted(parts, key=str):
            if isinstance(part, functions.FloorDiv) and part.args[0].is_Symbol:
                symbol, by = part.args
                known = self.divisors.get(symbol, 1)
                if (
                    by.is_Integer
                    and known % by
                    and evaluate(sympy.Eq(functions.Mod(symbol, by), 0))
                ):
                    self.divisors[symbol] = math.lcm(known, int(by))
                    return True
        if self._equate(varying):
            return True
        symbols = {x for each in parts or [x.expr for x in varying] for x in each.free_symbols}
        for symbol in sorted(symbols, key=str):
            evaluate(symbol)
        return True


class Symbols:
    """Spells sizes for one program. A part that is no polynomial is a symbol of its own.

    The names follow the order of use, so that equal programs have equal text.
    """

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._dummies: dict[sympy.Expr, sympy.Dummy] = {}
        self._parts: dict[sympy.Dummy, sympy.Expr] = {}
        self._names: dict[sympy.Dummy, str] = {}
        self._spelled: dict[sympy.Expr, str] = {}
        self._lone: dict[sympy.Expr, sympy.Dummy] = {}

    def _stand_for(self, part: sympy.Expr) -> sympy.Dummy:
        if part not in self._dummies:
            self._dummies[part] = dummy = sympy.Dummy()
            self._parts[dummy] = part
        return self._dummies[part]

    def _convert(self, size: sympy.Expr, environment: Any) -> sympy.Expr:
        if size.is_Integer:
            return size
        if size.is_Add or size.is_Mul or (size.is_Pow and size.exp.is_Integer and size.exp > 0):
            return size.func(*(self._convert(each, environment) for each in size.args))
        if divisor := self._sizes.divisors.get(size):
            return divisor * self._stand_for(functions.FloorDiv(size, divisor))
        if isinstance(size, _EXTREMES):
            for each in size.args:
                differences = (other - each for other in size.args)
                side = sympy.Ge if isinstance(size, functions.Min | sympy.Min) else sympy.Le
                if all(environment.evaluate_expr(side(x, 0)) for x in differences):
                    return self._convert(each, environment)
        if isinstance(size, functions.FloorDiv):
            above, below = (self._convert(each, environment) for each in size.args)
            terms = sympy.expand(quotient := sympy.cancel(above / below)).as_coefficients_dict()
            if quotient.is_polynomial() and all(each.is_Integer for each in terms.values()):
                return quotient
        if environment.evaluate_expr(sympy.Ge(size, 0)):
            return self._stand_for(size)
        return -self._stand_for(-size)

    def _name(self, dummy: sympy.Dummy) -> str:
        if dummy not in self._names:
            turn, at = divmod(len(self._names), len(_LETTERS))
            hints = [self._sizes.hints.get(x, 0) for x in self._parts[dummy].free_symbols]
            hint = f"({max(hints)})" if any(hints) else ""
            self._names[dummy] = f"{_LETTERS[at]}{turn or ''}{hint}"
        return self._names[dummy]

    def spell(self, size: Any) -> int | str:
        if not is_symbolic(size):
            return int(size)
        if (expression := size.node.expr) not in self._spelled:
            converted = sympy.expand(self._convert(expression, size.node.shape_env))
            if converted.is_Integer:
                return int(converted)
            dummies = [each for each in self._parts if each in converted.free_symbols]
            polynomial, text = sympy.Poly(converted, *dummies), ""
            for powers, factor in polynomial.terms():
                repeated = map(itertools.repeat, map(self._name, dummies), powers)
                factors = " * ".join([str(abs(factor)), *itertools.chain(*repeated)])
                text += f" {'+' if factor > 0 else '-'} {factors}"
            if len(dummies) == 1 and polynomial.is_linear and polynomial.LC() > 0:
                self._lone[expression] = dummies[0]
            self._spelled[expression] = text.removeprefix(" + ")
        return self._spelled[expression]

    def find_undetermined(self, given: Iterable[Any]) -> dict[str, sympy.Expr]:
        """The symbols so far that stand alone in none of the arguments' sizes, by name."""
        known = {self._lone.get(each.node.expr) for each in given if is_symbolic(each)}
        return {name: self._parts[x] for x, name in self._names.items() if x not in known}
