"""A call of a program as nodes of autograd.

A small call is one node. A large one is a chain, with a node for each segment of its backward:

    results <- Gradfuse <- GradfuseSegment <- GradfuseSegment <- ...

Each node keeps the saved values that its segment is the last to read, and gives the gradients that
it completes. So autograd frees the former, and runs the hooks of the latter, as backward goes. The
links of the chain are empty tensors, whose gradients carry the running backward along.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradfuse import _anomaly, _opaque
from gradfuse._accumulation import Accumulation
from gradfuse._late_reads import LateRead, check_reads, note_reads
from gradfuse._native import Error
from gradfuse._segments import BackwardRun, Cut
from gradfuse._step import CompiledStep, check_storage
from gradfuse._types import is_float


def _cast_floats(step: CompiledStep, inputs: Sequence[Tensor], dispatched: bool) -> list[Tensor]:
    """Gives the float inputs the types that the program declares."""
    cast = []
    for each, spec in zip(inputs, step.inputs, strict=True):
        if not dispatched:
            check_storage(each, spec.name)
        cast.append(each.to(spec.dtype) if is_float(each.dtype) and is_float(spec.dtype) else each)
    return cast


class Call:
    """One forward. It runs inside the first of its nodes, so autograd refuses what it must."""

    def __init__(
        self,
        step: CompiledStep,
        given: Sequence[Tensor],
        casts: bool,
        dispatched: bool,
        reads: Sequence[LateRead],
    ) -> None:
        self.step, self.dispatched, self.reads = step, dispatched, reads
        self._given, self._casts = given, casts
        self._is_concrete = not dispatched or _opaque.are_plain(given)
        self.cut = step.cut_if_large(given) if self._is_concrete else None
        # The nodes after the first, in the order of backward.
        self.later: list[Any] = []
        # The inputs, and then the saved values.
        self._slots: list[Tensor] = []

    def _run(self) -> None:
        step, split = self.step, self.cut is not None
        # Cast here, a float32 parameter gets a float32 gradient that was never rounded.
        inputs = _cast_floats(step, self._given, self.dispatched) if self._casts else self._given
        keys = [each.key for each in self.reads]
        if self.dispatched:
            made = list(_opaque.forward(step, inputs, keys, split))
        else:
            made = step.forward(inputs, split)
        self.notes = made.pop() if self.dispatched and keys else note_reads(keys)
        self.sizes = step.get_sizes(inputs)
        # Not among the saved tensors, which must be the same in a checkpoint's second forward.
        is_watched = _anomaly.is_checking() and self._is_concrete and any(step.wanted)
        self.evidence = _anomaly.keep_inputs(step, inputs) if is_watched else None
        self.results = made[: len(step.results)]
        self._slots = [*inputs, *made[len(step.results) :]]

    def save(self, ctx: Any, share: int) -> None:
        """All that backward needs goes through the saved-tensor hooks."""
        if not self._slots:
            self._run()
        held = self.cut.shares[share].held if self.cut else [*self.step.kept, -1]
        ctx.save_for_backward(*[self._slots[slot] for slot in held])
        ctx.set_materialize_grads(False)

    def apply(self) -> tuple[Tensor, ...]:
        link: list[Tensor] = []
        if self.cut:
            for at, share in reversed(list(enumerate(self.cut.shares))[1:]):
                inputs = [self._given[position] for position in share.given]
                link = [GradfuseSegment.apply(self, at, *inputs, *link)]
        return Gradfuse.apply(self, *self._given, *link)


class _Saved:
    """Unpacks each node's saved tensors once, when a segment first needs one of them."""

    def __init__(self, cut: Cut, nodes: Sequence[Any]) -> None:
        self._cut, self._nodes = cut, nodes
        self._unpacked: dict[int, dict[int, Tensor]] = {}

    def unpack(self, share: int) -> dict[int, Tensor]:
        if share not in self._unpacked:
            pairs = zip(self._cut.shares[share].held, self._nodes[share].saved_tensors, strict=True)
            self._unpacked[share] = dict(pairs)
        return self._unpacked[share]

    def take(self, slot: int) -> Tensor:
        return self.unpack(self._cut.holders[slot]).pop(slot)

    def release(self, share: int) -> None:
        self._unpacked.pop(share, None)


class _Chain:
    """One backward through a chain of nodes."""

    def __init__(self, root: Any, reached: frozenset[int]) -> None:
        self._cut, self._step, self._reached = root.cut, root.step, reached
        self.saved = _Saved(root.cut, [root, *root.later])
        self.saved.unpack(0)  # Autograd refuses here to run a graph that it has freed.
        self._run: BackwardRun | None = None
        self._sums: Accumulation | None = None
        # By the input's position, if backward has run all at once.
        self.gradients: dict[int, Tensor] = {}

    def start(self, root: Any, step: CompiledStep, cotangents: Sequence[Tensor]) -> None:
        saved, sums = self.saved, Accumulation(root.step, root.next_functions)
        if (weights := sums.choose_weights()) and (adding := step.adding_to(weights)):
            step, self._sums = adding, sums
        positions = {slot: at for at, slot in step.gradient_slots.items()}

        def fetch(slot: int) -> Tensor:
            return sums.begin_sum(positions[slot]) if slot in positions else saved.take(slot)

        self._run = BackwardRun(step, root.sizes, cotangents, fetch)

    def finish(self, index: int) -> tuple[dict[int, Tensor], list[Tensor]]:
        """A node's gradients, by the input's position, and that of its link if it has one."""
        share = self._cut.shares[index]
        if self._run:
            with self._sums.lock if self._sums else contextlib.nullcontext():
                self._run.finish(share.held)
                found = {at: self._run.take_gradient(at) for at in share.given}
        else:
            found = {at: self.gradients.pop(at) for at in share.given}
        self.saved.release(index)
        passed = self._reached - self._sums.added if self._sums else self._reached
        found = {at: each for at, each in found.items() if at in passed}
        if index + 1 == len(self._cut.shares):
            return found, []
        link: Any = _make_link(self._step)
        link.chain = self
        return found, [link]


def _make_link(step: CompiledStep) -> Tensor:
    return torch.empty(0, dtype=torch.float32, device=step.device)


class GradfuseSegment(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, index: int, *_: Tensor) -> Tensor:
        assert call.cut
        call.save(ctx, index)
        call.later.insert(0, ctx)
        ctx.index, ctx.given = index, call.cut.shares[index].given
        return _make_link(call.step)

    @staticmethod
    def backward(ctx: Any, link: Any) -> tuple[Tensor | None, ...]:
        if link is None:
            return (None,) * len(ctx.needs_input_grad)
        found, links = link.chain.finish(ctx.index)
        return None, None, *map(found.get, ctx.given), *links


def _choose_backward(step: CompiledStep, given: list[int]) -> CompiledStep:
    """The step whose backward takes cotangents for just these results."""
    if given == step.differentiated:
        return step
    for index in set(given).difference(step.differentiated):
        raise Error(
            f"{step.program.name}: result '{step.program.results[index].name}' got a cotangent, "
            "and the plan takes none for it: detach it, or name it in --of"
        )
    return step.without(tuple(at for at in step.differentiated if at not in given))


class Gradfuse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *_: Tensor) -> tuple[Tensor, ...]:
        call.save(ctx, 0)
        ctx.step, ctx.sizes, ctx.cut, ctx.later = call.step, call.sizes, call.cut, call.later
        ctx.reads, ctx.notes, ctx.evidence = call.reads, call.notes, call.evidence
        if not all(call.step.active):
            pairs = zip(call.results, call.step.active, strict=True)
            ctx.mark_non_differentiable(*[each for each, active in pairs if not active])
        return tuple(call.results)

    @staticmethod
    def backward(ctx: Any, *offered: Any) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("gradfuse has no second derivatives, so create_graph must be False")
        given = [at for at, each in enumerate(offered) if each is not None and ctx.step.active[at]]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        keys, notes = [each.key for each in ctx.reads], ctx.notes
        if not isinstance(notes, Tensor):
            check_reads(keys, notes)
            keys, notes = [], None
        step, cotangents = _choose_backward(ctx.step, given), [offered[at] for at in given]
        reached = frozenset().union(*[step.program.results[at].sources for at in given])
        evidence = ctx.evidence if ctx.evidence and _anomaly.is_checking() else None
        if ctx.evidence and not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.evidence = None

        def run_at_once(kept: list[Tensor]) -> dict[int, Tensor]:
            tensors, split = kept + cotangents, ctx.cut is not None
            if keys or _opaque.needs_dispatch(tensors):
                found = _opaque.backward(step, tensors, ctx.sizes, keys, notes, split)
            else:
                found = step.backward(tensors, ctx.sizes, split)
            gradients = dict(zip(step.wrt, found, strict=True))
            if evidence and _opaque.are_plain(cotangents):
                _anomaly.check_backward(step, evidence, cotangents, gradients)
            return gradients

        links: list[Tensor] = []
        if ctx.cut:
            chain = _Chain(ctx, reached)
            if keys or evidence or _opaque.needs_dispatch(cotangents):
                slots = [*step.kept, *step.saved_slots]
                chain.gradients = run_at_once(list(map(chain.saved.take, slots)))
            else:
                chain.start(ctx, step, cotangents)
            found, links = chain.finish(0)
        else:
            *inputs, block = ctx.saved_tensors
            kept = dict(zip(ctx.step.kept, inputs, strict=True))
            found = run_at_once([*(kept[at] for at in step.kept), block])
            found = {at: each for at, each in found.items() if at in reached}
        return None, *map(found.get, range(len(step.inputs))), *links
