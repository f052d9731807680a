"""What `gradfuse-compile --explain` prints, for the programs of a traced graph."""

import collections
import dataclasses
import weakref
from collections.abc import Sequence

from torch import Tensor

from gradfuse._autograd import Runner
from gradfuse._late_reads import LateRead
from gradfuse._sizes import get_example
from gradfuse._step import CompiledStep, Program


@dataclasses.dataclass
class FirstCall:
    """It keeps no tensor or kernel alive."""

    step: weakref.ref[CompiledStep] | None = None
    sizes: tuple[int, ...] = ()


class Site(Runner):
    """The runner for one place in a graph, which notes its first call."""

    def __init__(self, program: Program, reads: Sequence[LateRead]) -> None:
        super().__init__(program, reads=reads)
        self.first = FirstCall()

    def run(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = super().run(*tensors)
        if self.first.step is None:
            step = self.find_step(tensors)
            self.first.sizes = tuple(map(get_example, step.get_sizes(tensors)))
            self.first.step = weakref.ref(step)
        return results


def explain_calls(calls: Sequence[FirstCall]) -> str:
    """Equal calls, such as those of a model's layers, are explained once."""
    counts = collections.Counter((step, x.sizes) for x in calls if (step := x.step and x.step()))
    if not counts:
        return "There is no compiled program.\n"
    texts = [step.explain(sizes) for step, sizes in counts]
    if len(calls) == 1:
        return texts[0]
    return "\n".join(
        f"Program {at} of {len(texts)}, which runs {'once' if n == 1 else f'{n} times'}: {text}"
        for at, (text, n) in enumerate(zip(texts, counts.values(), strict=True), 1)
    )
