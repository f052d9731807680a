"""A guard that Dynamo lacks: what an `autograd.Function`'s backward reads from outside it.

Eager reads that when backward runs, and a trace reads it when forward does. So each call notes
it, and backward refuses if it has changed since.
"""

import inspect
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from gradfuse._native import Error

# How many containers, attributes and calls are followed from a name.
_DEPTH = 4

# A graph names a read by its key. The trace that found the read keeps it alive.
_reads: weakref.WeakValueDictionary[str, "LateRead"] = weakref.WeakValueDictionary()


def _is_torchs(value: Any) -> bool:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    is_code = inspect.ismodule(value) or inspect.isroutine(value)
    return is_code and str(name).partition(".")[0] in ("torch", "gradfuse")


def _summarise(value: Any, names: Collection[str], depth: int) -> Any:
    """Equal for two states unless code that uses `names` could tell them apart."""
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, torch.Tensor) or depth == 0 or _is_torchs(value):
        return id(value)
    if isinstance(value, list | tuple):
        return [_summarise(each, names, depth - 1) for each in value]
    if isinstance(value, dict):
        return {key: _summarise(each, names, depth - 1) for key, each in value.items()}
    if inspect.isfunction(value):
        return _summarise(_get_outside(value), names, depth)
    found = {name: inspect.getattr_static(value, name, None) for name in names}
    if isinstance(value, torch.nn.Module):
        found |= {x: getattr(value, x, None) for x, each in found.items() if each is None}
    return id(value), _summarise(found, names, depth)


def _get_outside(function: Any) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    outside = {name: scope[name] for name in code.co_names if name in scope}
    return outside | {name: cell.cell_contents for name, cell in cells}


class LateRead:
    def __init__(
        self,
        subject: str,
        owner: Any,
        names: Collection[str],
        pick: Callable[[Any], Any] = lambda owner: owner,
    ) -> None:
        """It is what `pick` gives for `owner`, which is held weakly if it can be."""
        self._subject, self._names, self._pick = subject, names, pick
        try:
            self._get_owner: Callable[[], Any] = weakref.ref(owner)
        except TypeError:
            self._get_owner = lambda: owner
        self.identity, self.key = (subject, id(owner), *names), uuid.uuid4().hex
        _reads[self.key] = self

    def note(self) -> int:
        """A hash of its state, or 0 once its owner is gone."""
        owner = self._get_owner()
        if owner is None:
            return 0
        return hash(repr(_summarise(self._pick(owner), self._names, _DEPTH)))

    def check(self, noted: int) -> None:
        if self.note() not in (noted, 0):
            raise Error(
                f"{self._subject}, which has changed since the fused function's forward read it "
                "for backward. Set it before forward."
            )


class AutocastRead(LateRead):
    """A backward is traced as if it were called outside autocast."""

    def check(self, noted: int) -> None:
        if torch._C._is_any_autocast_enabled():
            raise Error(f"{self._subject}, and is fused as it is without: call backward outside it")


def find_late_reads(backward: Any, names: Collection[str]) -> Iterator[LateRead]:
    """`names` are those in all the code that `backward` runs."""
    subject = f"{backward.__qualname__} reads"
    for name, value in _get_outside(backward).items():
        if not _is_torchs(value):
            pick = lambda function, name=name: _get_outside(function).get(name)  # noqa: E731
            yield LateRead(f"{subject} '{name}'", backward, names, pick)
    if {"is_autocast_enabled", "get_autocast_dtype"}.intersection(names):
        yield AutocastRead(f"{subject} the state of autocast", backward, ())


def note_reads(keys: Sequence[str]) -> list[int]:
    return [_reads[key].note() if key in _reads else 0 for key in keys]


def check_reads(keys: Sequence[str], notes: Sequence[int]) -> None:
    for key, noted in zip(keys, notes, strict=True):
        if key in _reads:
            _reads[key].check(noted)
