"""Losses. PyTorch's have their operand's type, and their mean over nothing is NaN."""

import math
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.registry import rule, with_gradients
from gradfuse._emit import convert, promote
from gradfuse._values import find_maker

_NONE, _MEAN, _SUM = range(3)


def _reduce(terms: Tensor, reduction: int, dtype: torch.dtype) -> Tensor:
    reduced = terms if reduction == _NONE else terms.mean() if reduction == _MEAN else terms.sum()
    return convert(reduced, dtype)


@rule("mse_loss")
def _squared_error(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    terms = ops.mse(*torch.broadcast_tensors(x, target.float()), reduction="none")
    return _reduce(terms, reduction, promote(x, target))


def _smooth(x: Tensor, target: Tensor, beta: float) -> Tensor:
    return ops.smooth_l1(*torch.broadcast_tensors(x, target.float()), reduction="none", beta=beta)


@rule("smooth_l1_loss")
def _smooth_error(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1) -> Tensor:
    return _reduce(_smooth(x, target, beta), reduction, promote(x, target))


@rule("huber_loss")
def _huber_error(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    return _reduce(_smooth(x, target, delta) * delta, reduction, promote(x, target))


@rule("soft_margin_loss")
def _soft_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduce(ops.softplus(-x.float() * target.detach()), reduction, x.dtype)


@rule("binary_cross_entropy")
def _binary_entropy(
    x: Tensor, target: Tensor, weight: Any = None, reduction: int = _MEAN
) -> Tensor:
    """PyTorch limits the logarithms, and apart from that the divisor in the gradient."""
    p, target = x.float(), target.float()
    logs = p.log(), (-p).log1p()
    terms = with_gradients(
        (target - 1) * logs[1].clamp_min(-100) - target * logs[0].clamp_min(-100),
        [p, target],
        lambda dy: [dy * (p - target) / ((1 - p) * p).clamp_min(1e-12), dy * (logs[1] - logs[0])],
    )
    return _reduce(terms if weight is None else terms * weight, reduction, x.dtype)


@rule("binary_cross_entropy_with_logits")
def _binary_entropy_of_logits(
    x: Tensor, target: Tensor, weight: Any = None, positive: Any = None, reduction: int = _MEAN
) -> Tensor:
    terms = ops.bce_with_logits(x, target, reduction="none")
    if positive is not None:
        terms = terms + (positive.float() - 1) * target * ops.softplus(-x.float())
    return _reduce(terms if weight is None else terms * weight, reduction, target.dtype)


@rule("cross_entropy_loss")
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: None = None,
    reduction: int = _MEAN,
    ignored: Any = -100,
    smoothing: float = 0,
) -> Tensor:
    """It is kept whole only for labels with no weights."""
    logits = x.movedim(1, -1).reshape(target.numel(), x.shape[1])
    loss = ops.cross_entropy(
        logits,
        target.flatten(),
        reduction=("none", "mean", "sum")[reduction],
        ignore_index=ignored,
        label_smoothing=smoothing,
    )
    if reduction == _MEAN:
        loss = loss + ops.select((target != ignored).any(), 0.0, math.nan)
    return convert(loss.view(target.shape) if reduction == _NONE else loss, x.dtype)


@rule("nll_loss_forward nll_loss2d_forward")
def _pick_losses(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Any
) -> tuple[Tensor, None]:
    if weight is None and x.ndim == 2 and (logs := find_maker(x, "log_softmax")):
        return _cross_entropy(logs.operands[0], target, None, reduction, ignored), None
    if x.ndim == 1:
        target = target.view([])
    is_live = target != ignored
    labels, rows = ops.select(is_live, target, 0), x.movedim(min(1, x.ndim - 1), -1)
    picked = ops.take_along(rows, labels.unsqueeze(-1)).squeeze(-1).float()
    weights = ops.select(
        is_live, 1.0 if weight is None else ops.embedding(weight.float(), labels), 0.0
    )
    terms = ops.select(is_live, -picked * weights, 0)
    if reduction == _MEAN:
        return convert(terms.sum() / weights.sum(), x.dtype), None
    return _reduce(terms, reduction, x.dtype), None
