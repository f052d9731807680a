"""Adds a weight's f32 gradient to its `.grad` in the kernel that computes it.

Autograd then gets no tensor for that weight. So this is done only where all that autograd would do
with one is to add it to `.grad`. DDP's and FSDP2's hooks still run, and read `.grad` as ever.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradfuse._step import CompiledStep

# Autograd adds to a `.grad` under a lock that we cannot take. So a step that several threads run
# backward through leaves the sums to it, once the kernels that hold this lock are done.
_adding = threading.RLock()


def _has_hooks(register: Callable[[Any], Any]) -> bool:
    """A node shows its hooks only through the handle of another."""
    with register(lambda *_: None) as handle:
        return len(handle.hooks_dict_ref()) > 1


def _will_run(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # torch.autograd.grad is about to return this gradient.
        return False


def _find_sum(node: Any) -> Tensor | None:
    """The `.grad` that a leaf's node would add to, if nothing else would see the term."""
    weight = node.variable
    total = weight.grad
    is_plain = (
        type(total) is Tensor
        and (total.dtype, total.layout) == (torch.float32, torch.strided)
        and total.is_contiguous()
        and not total.requires_grad
    )
    if not is_plain or not _will_run(node):
        return None
    is_watched = (
        weight._backward_hooks
        or weight._post_accumulate_grad_hooks
        or _has_hooks(node.register_prehook)
        or _has_hooks(node.register_hook)
    )
    return None if is_watched else total


def _is_ordered(step: CompiledStep) -> bool:
    """Whether autograd's own uses of `.grad` are sure to come before or after our kernels."""
    with _adding:
        step.threads.add(threading.get_ident())
    if len(step.threads) > 1:
        return False
    if step.device.type == "cuda":  # With no tensor to pass on, autograd joins no streams.
        return torch.cuda.current_stream(step.device) == torch.cuda.default_stream(step.device)
    return True


class Accumulation:
    """The sums that one backward adds to."""

    def __init__(self, step: CompiledStep, edges: Any) -> None:
        """`edges` are the `next_functions` of a node that takes all the step's inputs."""
        self._step = step
        found = {at: edges[at][0] for at in step.large_weights}
        self._nodes = {at: node for at, node in found.items() if hasattr(node, "variable")}
        # The positions of the weights whose gradient has gone into their `.grad`.
        self.added: set[int] = set()
        self.lock = _adding

    def choose_weights(self) -> tuple[int, ...]:
        """All the leaves or none, so that one more compilation serves every case."""
        is_worthwhile = (
            self._nodes
            and _is_ordered(self._step)
            and not torch.is_anomaly_enabled()
            and any(_find_sum(node) is not None for node in self._nodes.values())
        )
        return tuple(self._nodes) if is_worthwhile else ()

    def begin_sum(self, position: int) -> Tensor:
        """The weight's `.grad`, or else zeros that become its gradient."""
        node = self._nodes[position]
        is_taken = any(self._nodes[at] is node for at in self.added)
        total = None if is_taken or len(self._step.threads) > 1 else _find_sum(node)
        if total is None:
            return torch.zeros(node.variable.shape, dtype=torch.float32, device=self._step.device)
        self.added.add(position)
        torch.autograd.graph.increment_version(total)
        return total
