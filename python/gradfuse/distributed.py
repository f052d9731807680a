"""Expert parallelism, on the collectives of torch.distributed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._jit import jit
from gradfuse._native import Error
from gradfuse._value import Value

__all__ = ["expert_parallel"]


@jit(dynamic=["x", "choices", "gates"])
def _dispatch(x: Value, choices: Value, gates: Value, num_experts: int) -> tuple[Value, ...]:
    """Sorts the rows and their gates by expert, and so by rank."""
    offsets, slots, inverse = ops.moe_plan(choices, num_experts)
    row_gates = ops.moe_gather(gates.reshape(-1, 1), slots, inverse.reshape(-1, 1))
    return ops.moe_gather(x, slots, inverse), row_gates, offsets, slots, inverse


@jit(dynamic=["rows", "slots", "inverse"])
def _combine(rows: Value, slots: Value, inverse: Value) -> Value:
    """The experts have applied the gates, so backward needs none of these rows."""
    return ops.moe_combine(rows, (inverse >= 0).float(), slots, inverse)


def _all_to_all(
    tensor: Tensor, send: list[int], receive: list[int], length: int, group: Any
) -> Tensor:
    """Rows past those that are sent stay behind, and zeros fill the result up to `length`."""
    result = tensor.new_empty(length, *tensor.shape[1:])
    arrived, rest = result.split([sum(receive), length - sum(receive)])
    dist.all_to_all_single(arrived, tensor[: sum(send)].contiguous(), receive, send, group)
    rest.zero_()
    return result


class _Exchange(torch.autograd.Function):
    """One node for all its tensors, so that every rank's backward keeps the same order."""

    @staticmethod
    def forward(
        ctx: Any, send: list[int], receive: list[int], length: int, group: Any, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.way_back = receive, send, len(tensors[0]), group
        return tuple(_all_to_all(each, send, receive, length, group) for each in tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Sequence[Tensor | None]:
        return None, None, None, None, *(_all_to_all(each, *ctx.way_back) for each in cotangents)


def expert_parallel(
    experts: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    choices: Tensor,
    gates: Tensor,
    *,
    num_experts: int,
    group: dist.ProcessGroup | None = None,
) -> Tensor:
    """Computes `experts(x, choices, gates)` when each rank holds an equal run of the experts.

    `x` is this rank's tokens [T, D]. `choices` [T, k] are ids among all `num_experts`, or -1 for
    none, and `gates` [T, k] their weights. `experts` gets the rows that arrive here in the same
    form, with k = 1 and ids that count from this rank's first expert, and applies the gates.

    Every rank of `group` calls this, and then backward, even if it has no tokens.
    """
    ranks = dist.get_world_size(group)
    if num_experts % ranks:
        raise Error(f"num_experts: expected a multiple of the {ranks} ranks, found {num_experts}")
    if gates.shape != choices.shape:
        raise Error(f"gates: expected shape {list(choices.shape)}, found {list(gates.shape)}")
    rows, row_gates, offsets, slots, inverse = _dispatch(x, choices, gates, num_experts)

    leaving = offsets.diff().long()
    arriving = torch.empty_like(leaving)
    dist.all_to_all_single(arriving, leaving, group=group)
    # The one wait for the device: a collective takes its sizes from the host.
    send, receive = torch.stack([leaving, arriving]).view(2, ranks, -1).sum(2).tolist()

    count = sum(receive)
    ids = torch.arange(num_experts, device=x.device) % (num_experts // ranks)
    ids = ids.repeat_interleave(arriving, output_size=count)
    arrived, arrived_gates = _Exchange.apply(send, receive, count, group, rows, row_gates)
    computed = experts(arrived, ids.unsqueeze(1), arrived_gates)
    [returned] = _Exchange.apply(receive, send, len(rows), group, computed)
    return _combine(returned, slots, inverse)
