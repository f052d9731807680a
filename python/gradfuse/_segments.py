"""A backward that runs a segment at a time, and holds each tensor no longer than it must.

A *slot* numbers a tensor that backward touches: the inputs come first, then the saved values, the
gradients, the cotangents, and the values that pass from one segment to a later one.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from gradfuse._native import Segment

if TYPE_CHECKING:
    from gradfuse._step import CompiledStep


class Share(NamedTuple):
    """What one node of autograd answers for."""

    # The slots of the inputs and saved values that it keeps for backward.
    held: list[int]
    # The positions of the inputs whose gradients it gives.
    given: list[int]


class Cut:
    """A step's backward at some sizes."""

    def __init__(self, step: "CompiledStep", segments: list[Segment]) -> None:
        self.segments = segments
        self.bytes = sum(each.bytes for each in segments)
        # For each slot, the last segment that touches it.
        self.ends = {slot: at for at, each in enumerate(segments) for slot in each.ends}

        # A hook may change a weight once it has the gradient, so that waits for the last read.
        due = {
            at: max(self.ends[slot], self.ends.get(at, 0))
            for at, slot in step.gradient_slots.items()
            if step.wanted[at]
        }
        # Autograd would record no node after the last that gives a gradient.
        last = max(due.values(), default=0)
        self.shares = [Share([], []) for _ in range(last + 1)]
        for at, segment in due.items():
            self.shares[segment].given.append(at)
        # For each kept input and saved value, the share that holds it.
        self.holders = {
            slot: due.get(slot, min(self.ends.get(slot, 0), last))
            for slot in [*step.kept, *step.saved_slots]
        }
        for slot, holder in self.holders.items():
            self.shares[holder].held.append(slot)


class BackwardRun:
    def __init__(
        self,
        step: "CompiledStep",
        sizes: Sequence[int],
        cotangents: Sequence[Tensor],
        fetch: Callable[[int], Tensor],
    ) -> None:
        """`fetch` gives a kept input, a saved value or a sum to add to, once for each slot."""
        self._step, self._sizes, self._fetch = step, sizes, fetch
        self._cut, self._done = step.cut(sizes), 0
        numbered = enumerate(cotangents, step.first_cotangent)
        self._live = {slot: each for slot, each in numbered if slot in self._cut.ends}
        self._gradient_slots = set(step.gradient_slots.values())

    def finish(self, slots: Iterable[int]) -> None:
        """Runs until no segment is left that touches any of `slots`."""
        until = max((self._cut.ends.get(slot, -1) for slot in slots), default=-1)
        while self._done <= until:
            self._run(self._cut.segments[self._done])
            self._done += 1

    def _run(self, segment: Segment) -> None:
        live, takes = self._live, segment.takes
        live.update({slot: self._fetch(slot) for slot in takes if slot not in live})
        made = self._step.run_segment(segment, [live[slot] for slot in takes], self._sizes)
        live.update(zip(segment.makes, made, strict=True))
        for slot in segment.ends:
            if slot not in self._gradient_slots:
                del live[slot]

    def take_gradient(self, position: int) -> Tensor:
        """No reference stays here, so that autograd need not copy it."""
        slot = self._step.gradient_slots[position]
        self.finish([slot])
        return self._live.pop(slot)
