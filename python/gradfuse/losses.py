"""Heads for preference tuning, reinforcement learning and distillation.

Each is ordinary PyTorch under `jit`, so copy the nearest one to write your own. The compiler sees
that the logits are only reduced along their rows, and makes them a chunk of tokens at a time.

`hidden` is [..., D] and `weight` is [V, D]. `labels` has the token that each position of `hidden`
predicts, so shift it first. A label of -100 leaves its position out. The results are float32.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gradfuse._emit import refuse
from gradfuse._jit import jit

__all__ = ["distill", "distill_top_k", "dpo", "grpo", "token_logprobs"]

IGNORED = -100


def _check_shape(name: str, tensor: Tensor | None, expected: Sequence[int]) -> None:
    """Broadcasting would turn a slip into another loss."""
    if tensor is not None and tensor.shape != expected:
        refuse("'{}': expected the shape {}, found {}", name, list(expected), list(tensor.shape))


def _check_sequences(labels: Tensor) -> None:
    if labels.ndim != 2:
        refuse("'labels': expected the shape [sequences, tokens], found {}", list(labels.shape))


def _log_softmax(hidden: Tensor, weight: Tensor, temperature: float) -> Tensor:
    """A row of the vocabulary's log-probabilities for each token."""
    if not temperature > 0:
        refuse("'temperature': expected a positive number, found {}", temperature)
    if not isinstance(weight, Tensor):
        refuse("'weight': expected a tensor, such as lm_head.weight")
    _check_shape("weight", weight, (weight.shape[0], hidden.shape[-1]))
    logits = F.linear(hidden.reshape(-1, hidden.shape[-1]), weight).float()
    return (logits / temperature).log_softmax(-1)


def _count(labels: Tensor, axis: int | None = None) -> Tensor:
    """How many are scored. It is at least 1, so that a mean over nothing is 0."""
    return (labels != IGNORED).float().sum(axis).clamp(min=1)


def _average(terms: Tensor, labels: Tensor) -> Tensor:
    return terms.where(labels.flatten() != IGNORED, 0).sum() / _count(labels)


@jit
def token_logprobs(
    hidden: Tensor, weight: Tensor, labels: Tensor, temperature: float = 1.0, entropy: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """Each label's log-probability, and with `entropy` each position's entropy too.

    Both have the shape of `labels`. An ignored label's log-probability is 0.
    """
    _check_shape("labels", labels, hidden.shape[:-1])
    logs = _log_softmax(hidden, weight, temperature)
    picked = -F.nll_loss(logs, labels.flatten(), ignore_index=IGNORED, reduction="none")
    if not entropy:
        return picked.view(labels.shape)
    return picked.view(labels.shape), -(logs.exp() * logs).sum(-1).view(labels.shape)


@jit
def dpo(
    hidden: Tensor, weight: Tensor, labels: Tensor, reference_logprobs: Tensor, beta: float = 0.1
) -> tuple[Tensor, Tensor]:
    """Direct preference optimization: the mean loss of the pairs, and each sequence's reward.

    `labels` is [2 B, S], with the chosen answers first and then the rejected ones.
    `reference_logprobs` is [2 B], the sums of the reference model's `token_logprobs`.
    The rewards have no gradient.
    """
    _check_sequences(labels)
    _check_shape("reference_logprobs", reference_logprobs, labels.shape[:1])
    if labels.shape[0] % 2:
        refuse("'labels': expected pairs of sequences, found {} sequences", labels.shape[0])
    rewards = beta * (token_logprobs(hidden, weight, labels).sum(-1) - reference_logprobs)
    chosen, rejected = rewards.view(2, -1)
    return -F.logsigmoid(chosen - rejected).mean(), rewards.detach()


@jit
def grpo(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    advantages: Tensor,
    old_logprobs: Tensor | None = None,
    reference_logprobs: Tensor | None = None,
    *,
    epsilon: float = 0.2,
    epsilon_high: float | None = None,
    beta: float = 0.0,
    temperature: float = 1.0,
) -> Tensor:
    """Group relative policy optimization, averaged over each sequence and then over those.

    `labels` and both kinds of log-probabilities are [B, S], and `advantages` is [B]. Without
    `old_logprobs` the samples are the current policy's. `beta` weighs the KL divergence from the
    reference. The ratio is clipped to 1 - `epsilon` and 1 + `epsilon_high`, by default `epsilon`.
    """
    _check_sequences(labels)
    _check_shape("advantages", advantages, labels.shape[:1])
    _check_shape("old_logprobs", old_logprobs, labels.shape)
    _check_shape("reference_logprobs", reference_logprobs, labels.shape)
    if beta != 0 and reference_logprobs is None:
        refuse("'beta' is {}, and so needs 'reference_logprobs'", beta)
    # What is given for a sequence is spread over its tokens, so that a chunk may end anywhere.
    is_scored = (labels != IGNORED).flatten()
    advantages = advantages[:, None].expand(labels.shape).flatten()
    shares = (1 / _count(labels, -1)[:, None] / labels.shape[0]).expand(labels.shape).flatten()

    logprobs = token_logprobs(hidden.flatten(0, 1), weight, labels.flatten(), temperature)
    old = logprobs.detach() if old_logprobs is None else old_logprobs.flatten()
    ratio = (logprobs - old).where(is_scored, 0).exp()
    clipped = ratio.clamp(1 - epsilon, 1 + (epsilon if epsilon_high is None else epsilon_high))
    terms = -torch.minimum(ratio * advantages, clipped * advantages)
    if beta != 0 and reference_logprobs is not None:
        gap = (reference_logprobs.flatten() - logprobs).where(is_scored, 0)
        terms = terms + beta * (gap.exp() - gap - 1)
    return (terms * shares).where(is_scored, 0).sum()


def _diverge(logs: Tensor, others: Tensor) -> Tensor:
    """The KL divergence of each row of log-probabilities from the other's."""
    return (logs.exp() * (logs - others)).sum(-1)


@jit
def distill(
    hidden: Tensor,
    weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    labels: Tensor,
    *,
    beta: float = 0.0,
    temperature: float = 1.0,
) -> Tensor:
    """The mean divergence from a teacher's head, over the positions whose label is not -100.

    A `beta` of 0 gives KL(teacher, student), 1 gives KL(student, teacher), and those between give
    the generalized Jensen-Shannon divergence. The teacher may have another width, and gets no
    gradient.
    """
    _check_shape("labels", labels, hidden.shape[:-1])
    _check_shape("teacher_hidden", teacher_hidden, (*labels.shape, teacher_weight.shape[-1]))
    _check_shape("teacher_weight", teacher_weight, (weight.shape[0], teacher_weight.shape[-1]))
    if not 0 <= beta <= 1:
        refuse("'beta': expected a number from 0 to 1, found {}", beta)
    student = _log_softmax(hidden, weight, temperature)
    teacher = _log_softmax(teacher_hidden.detach(), teacher_weight.detach(), temperature)
    if beta == 0:
        terms = _diverge(teacher, student)
    elif beta == 1:
        terms = _diverge(student, teacher)
    else:
        mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
        terms = beta * _diverge(teacher, mixture) + (1 - beta) * _diverge(student, mixture)
    return _average(terms, labels)


@jit
def distill_top_k(
    hidden: Tensor,
    weight: Tensor,
    teacher_ids: Tensor,
    teacher_logprobs: Tensor,
    labels: Tensor,
    *,
    temperature: float = 1.0,
) -> Tensor:
    """The mean KL(teacher, student), for a teacher that is cut down to its k likeliest tokens.

    `teacher_ids` and `teacher_logprobs` are [..., k]. Those may be logits too, since they are
    normalized over the k. One of -inf is no candidate, but its id must be in the vocabulary.
    """
    _check_shape("labels", labels, hidden.shape[:-1])
    _check_shape("teacher_ids", teacher_ids, (*labels.shape, teacher_ids.shape[-1]))
    _check_shape("teacher_logprobs", teacher_logprobs, teacher_ids.shape)
    is_scored, count = labels.flatten() != IGNORED, teacher_ids.shape[-1]
    ids = teacher_ids.reshape(-1, count).where(is_scored[:, None], 0)
    scores = teacher_logprobs.detach().reshape(-1, count).float().where(is_scored[:, None], 0)
    student = _log_softmax(hidden, weight, temperature).gather(-1, ids)
    teacher = (scores / temperature).softmax(-1)
    return _average((teacher.xlogy(teacher) - teacher * student).sum(-1), labels)
