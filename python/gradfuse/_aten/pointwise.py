"""Arithmetic, logic and activations."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.registry import Rule, as_float, check, replace, rule, widened
from gradfuse._emit import Operand, convert, promote
from gradfuse._native import Error
from gradfuse._sizes import fix_number, is_same, is_symbolic
from gradfuse._values import narrow

_MAX_MULTIPLIED_EXPONENT = 8
_MAX_NORMAL_EXPONENT = 126


def _apply_to_floats(name: str, x: Tensor) -> Tensor:
    return getattr(ops, name)(as_float(x))


for _name in [
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
    "silu",
]:
    rule(f"{_name}.default")(functools.partial(_apply_to_floats, _name))
rule("where.self")(ops.select)


def _counting(op: Rule) -> Rule:
    """Masks count as 0 and 1, which gf's arithmetic needs as integers."""

    def apply(lhs: Operand, rhs: Operand) -> Tensor:
        if promote(lhs, rhs) != torch.bool:
            return op(lhs, rhs)
        return convert(op(convert(lhs, torch.int32), convert(rhs, torch.int32)), torch.bool)

    return apply


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_name)(_counting(functools.partial(ops.compare, predicate=_name)))
for _name in ("maximum", "minimum", "mul"):
    rule(_name)(_counting(getattr(ops, _name)))
rule("isnan")(lambda x: x != x)

# Arithmetic


def _add_scaled(combine: Rule, lhs: Operand, rhs: Operand, *args: Any, alpha: Any = 1) -> Tensor:
    alpha, dtype = args[0] if args else alpha, promote(lhs, rhs)
    if not dtype.is_floating_point and not isinstance(rhs, Tensor) and is_same(rhs, 0):
        return convert(lhs, dtype)  # Positions with no offset are still known for positions.
    if is_same(alpha, 1):
        return combine(lhs, rhs)
    wide = torch.float32 if dtype.is_floating_point else dtype
    return convert(combine(convert(lhs, wide), convert(rhs, wide) * alpha), dtype)


rule("add")(functools.partial(_add_scaled, _counting(ops.add)))
rule("sub")(functools.partial(_add_scaled, ops.sub))
rule("rsub")(lambda rhs, lhs, alpha=1: _add_scaled(ops.sub, lhs, rhs, alpha))
rule("neg")(lambda x: ops.neg(x) if x.is_floating_point() else ops.sub(0, x))
rule("abs")(lambda x: ops.abs(x) if x.is_floating_point() else x.maximum(-x))


@rule("floor_divide")
def _divide_down(lhs: Operand, rhs: Operand) -> Tensor:
    if (dtype := promote(lhs, rhs)).is_floating_point:
        raise Error("only a division of integers can be rounded down, or leave a remainder")
    if isinstance(rhs, Tensor) or is_symbolic(rhs) or rhs == 0:
        rhs = convert(rhs, dtype)
        return ops.div(lhs, check(rhs, rhs != 0, "a divisor of integers must not be 0"))
    return convert(ops.div(narrow(lhs) if 0 < rhs < 2**31 else lhs, rhs), dtype)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(lhs: Operand, rhs: Operand, rounding_mode: str | None = None) -> Tensor:
    dtype = promote(lhs, rhs)
    if rounding_mode == "floor":
        return _divide_down(lhs, rhs)
    if rounding_mode is None:
        # gf.div rounds integers down, and `/` does not.
        is_float = dtype.is_floating_point
        return ops.div(lhs if is_float else convert(lhs, torch.get_default_dtype()), rhs)
    if dtype.is_floating_point:
        return _truncate(ops.div(lhs, rhs))
    lhs, rhs = convert(lhs, dtype), convert(rhs, dtype)
    size = _divide_down(lhs.abs(), rhs.abs())
    return ops.select((lhs < 0) == (rhs < 0), size, -size)


rule("reciprocal")(lambda x: _divide(1, x))
rule("remainder")(lambda lhs, rhs: ops.sub(lhs, _divide_down(lhs, rhs) * rhs))


@rule("fmod")
def _take_remainder(lhs: Tensor, rhs: Operand) -> Tensor:
    lhs = convert(lhs, promote(lhs, rhs))
    size = lhs.abs() % convert(rhs, lhs.dtype).abs()
    return ops.select(lhs < 0, -size, size)


def _rounding(function: Rule) -> Rule:
    return lambda x: function(x) if x.is_floating_point() else x


rule("floor")(_rounding(ops.floor))
rule("round.default")(_rounding(ops.round))
rule("ceil")(_rounding(lambda x: -ops.floor(-x)))
_truncate = rule("trunc")(_rounding(lambda x: ops.select(x < 0, x.ceil(), x.floor())))


@rule("sign sgn")
def _take_sign(x: Tensor) -> Tensor:
    return replace(x, convert((x > 0).int() - (x < 0).int(), x.dtype))


@rule("pow")
def _raise(x: Operand, exponent: Operand) -> Tensor:
    dtype = promote(x, exponent)
    wide = torch.float32 if dtype.is_floating_point else dtype
    base = convert(convert(x, dtype) if isinstance(x, Tensor) else x, wide)
    if not isinstance(exponent, Tensor) and not (is_symbolic(exponent) and wide == torch.float32):
        if abs(exponent := fix_number(exponent)) == 0.5:
            return convert(ops.sqrt(base) if exponent > 0 else ops.rsqrt(base), dtype)
        if exponent in range(1, _MAX_MULTIPLIED_EXPONENT + 1):
            return convert(functools.reduce(ops.mul, [base] * int(exponent)), dtype)
    if not dtype.is_floating_point:
        raise Error("pow: an integer's exponent must be a number from 1 to 8")
    return convert(ops.pow(base, convert(exponent, wide)), dtype)


@rule("log2")
@widened
def _take_binary_logarithm(x: Tensor) -> Tensor:
    """It is exact for a power of 2, since it is often rounded."""
    limit = _MAX_NORMAL_EXPONENT
    whole = ops.clamp(ops.round(x.detach().log() / math.log(2)), min=-limit, max=limit)
    return whole + (x * ops.exp2(-whole)).log() / math.log(2)


rule("log10")(widened(lambda x: x.log() / math.log(10)))
rule("tan")(widened(lambda x: x.sin() / x.cos()))


def _widening_both(function: Rule) -> Rule:
    def apply(lhs: Operand, rhs: Operand) -> Tensor:
        dtype = promote(lhs, rhs)
        result = function(convert(lhs, torch.float32), convert(rhs, torch.float32))
        return convert(result, dtype if dtype.is_floating_point else torch.get_default_dtype())

    return apply


@rule("xlogy")
@_widening_both
def _multiply_logarithm(x: Tensor, y: Tensor) -> Tensor:
    is_zero = (x == 0) & ((y <= 0) | (y == math.inf))
    return x * ops.select(is_zero, 1, y).log()


@rule("logaddexp")
@_widening_both
def _add_exponentials(x: Tensor, y: Tensor) -> Tensor:
    gap = ops.select(x == y, 0, x - y)  # Two infinities have none.
    return x.maximum(y) + (-gap.abs()).exp().log1p()


# Logic


def _as_mask(operand: Operand) -> Tensor:
    return convert(operand if isinstance(operand, Tensor) else bool(operand), torch.bool)


def _require_mask(operand: Any) -> Operand:
    if not isinstance(operand, bool) and getattr(operand, "dtype", None) != torch.bool:
        raise Error(f"&, |, ^ and ~: expected masks, found {getattr(operand, 'dtype', operand)}")
    return operand


def _apply_logic(function: Rule, accept: Rule, *operands: Operand) -> Tensor:
    return function(*(_as_mask(accept(each)) for each in operands))


_LOGIC: dict[str, Rule] = {
    "and": lambda lhs, rhs: ops.select(lhs, rhs, False),
    "or": lambda lhs, rhs: ops.select(lhs, True, rhs),
    "xor": lambda lhs, rhs: ops.select(lhs, ~rhs, rhs),
    "not": lambda mask: ops.select(mask, False, True),
}
for _name, _function in _LOGIC.items():
    rule(f"logical_{_name}")(functools.partial(_apply_logic, _function, _as_mask))
    rule(f"bitwise_{_name}")(functools.partial(_apply_logic, _function, _require_mask))


@rule("masked_fill")
def _fill_masked(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.select(mask, convert(value, x.dtype), x)


# Clamps and activations


@functools.cache
def _ask_gradient_at_bound(is_tensor: bool) -> float:
    """PyTorch's versions differ, so ask this one. A new thread has autograd on, and no modes."""

    def ask() -> float:
        x = torch.zeros((), device="cpu", requires_grad=True)
        found = x.clamp(min=x.detach() if is_tensor else 0).grad_fn(torch.ones_like(x))
        return float((found[0] if is_tensor else found).detach())

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask).result()


def _clamp_strictly(x: Tensor, low: Any, high: Any) -> Tensor:
    """With no gradient at a bound."""
    bounds = [(bound, side) for bound, side in [(low, "gt"), (high, "lt")] if bound is not None]
    inside = functools.reduce(torch.logical_and, [ops.compare(x, n, side) for n, side in bounds])
    return ops.select(inside, x, ops.clamp(x, min=low, max=high).detach())


@rule("clamp clamp_min")
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    bounds = [each for each in (low, high) if each is not None]
    for bound in bounds:
        x = convert(x, promote(x, bound))
    has_tensors = any(isinstance(each, Tensor) for each in bounds)
    if x.is_floating_point() and not has_tensors:
        low, high = fix_number(low), fix_number(high)
        if _ask_gradient_at_bound(False) or not x.is_active:
            return ops.clamp(x, min=low, max=high)
        return _clamp_strictly(x, low, high)
    for bound, choose in [(low, ops.maximum), (high, ops.minimum)]:
        if bound is not None:
            limited = choose(x, bound := convert(bound, x.dtype))
            keeps_all = x.is_floating_point() and _ask_gradient_at_bound(True) == 1
            x = ops.select(x == bound, x, limited) if keeps_all else limited
    return x


rule("clamp_max")(lambda x, high: _clamp(x, None, high))
rule("relu")(lambda x: ops.relu(x) if x.is_floating_point() else x.clamp_min(0))
rule("gelu")(lambda x, approximate="none": ops.gelu(x, approximate=approximate == "tanh"))
rule("mish")(widened(lambda x: x * ops.softplus(x).tanh()))
rule("log_sigmoid_forward")(lambda x: (-ops.softplus(-x), None))
rule("hardshrink")(lambda x, limit=0.5: ops.select(x.abs() <= limit, 0, x))
rule("softshrink")(lambda x, limit=0.5: ops.select(x.abs() <= limit, 0, x - x.sign() * limit))
rule("hardsigmoid")(widened(lambda x: _clamp_strictly(x + 3, 0, 6) / 6))
rule("hardswish")(widened(lambda x: x * _clamp_strictly(x + 3, 0, 6) / 6))


@rule("hardtanh")
def _limit(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    if not x.is_floating_point():
        return x.clamp(int(low), int(high))
    return _clamp_strictly(x, fix_number(low), fix_number(high))


# In these an exponential that is not chosen must not overflow, or its gradient would be NaN.


@rule("elu")
@widened
def _elu(x: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Tensor:
    negative = ops.expm1(ops.select(x > 0, 0, x) * input_scale) * (alpha * scale)
    return ops.select(x > 0, x * scale, negative)


rule("celu")(lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha))


@rule("softplus")
@widened
def _softplus(x: Tensor, beta: Any = 1, threshold: Any = 20) -> Tensor:
    if is_same(beta, 1) and is_same(threshold, 20):
        return ops.softplus(x)
    is_linear = x * beta > threshold
    return ops.select(is_linear, x, ops.select(is_linear, 0, x * beta).exp().log1p() / beta)


@rule("native_dropout")
def drop(x: Tensor, p: Any, train: bool | None = True) -> tuple[Tensor, None]:
    if train is False:
        return x, None
    return ops.dropout(x, torch.ops.gradfuse.seed(), fix_number(p)), None
