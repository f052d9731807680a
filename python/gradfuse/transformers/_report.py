"""Which of a model's modules are fused, and why the others are not."""

import collections
import re
from typing import NamedTuple

from torch import nn

from gradfuse.transformers import _parts
from gradfuse.transformers._apply import find_candidates

_OTHER = "other"


class Entry(NamedTuple):
    # As in `named_modules`.
    name: str
    # "experts", "mlp", "norm", "attention" or "head", or "other" for any other with parameters.
    kind: str
    fused: bool
    # Why it is not fused.
    reason: str


class Report(tuple[Entry, ...]):
    """It prints as a table, in which layers that agree share a line."""

    def __str__(self) -> str:
        counts = collections.Counter(
            (re.sub(r"\b\d+\b", "*", name), kind, "fused" if fused else f"PyTorch: {reason}")
            for name, kind, fused, reason in self
        )
        width = max((len(name) for name, _, _ in counts), default=0)
        return "\n".join(
            f"{count:4} {kind:9} {name:{width}}  {' '.join(outcome.split())}"
            for (name, kind, outcome), count in counts.items()
        )

    __repr__ = __str__


def _is_inside(name: str, outer: set[str]) -> bool:
    while name:
        if (name := name.rpartition(".")[0]) in outer:
            return True
    return False


def report(model: nn.Module) -> Report:
    """What each module did in its latest call that needed gradients or had labels."""
    candidates = {each.module: each for each in find_candidates(model)}
    entries: list[Entry] = []
    # The modules that account for all that they hold.
    whole: set[str] = set()
    for name, module in model.named_modules():
        if _is_inside(name, whole):
            continue
        if module not in candidates:
            if next(module.parameters(recurse=False), None) is not None:
                entries.append(Entry(name, _OTHER, False, "it is of no kind that is fused"))
            continue
        _, _, kind, reason = candidates[module]
        if reason is None and (record := _parts.find_record(module)):
            reason = record.reason
            if reason is None:
                reason = "it has had no call with gradients or labels outside torch.compile"
        elif reason is None:
            reason = "apply has skipped it, or has not seen it"
        entries.append(Entry(name, kind, not reason, reason))
        if kind == "mlp" and not reason:
            whole.add(name)
    return Report(entries)
