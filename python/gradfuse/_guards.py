"""Guards that Dynamo lacks or skips.

It takes a class's methods for constants, patched or not. It takes -0.0 for 0.0. And it does not
notice a module's first hook, or the first global one.
"""

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource, GlobalSource
from torch._guards import Guard, Source

GLOBAL_HOOKS = [
    f"_global_{phase}_{kind}"
    for phase in ("forward", "backward")
    for kind in ("pre_hooks", "hooks")
]
_OF_VALUES = "CONSTANT_MATCH", "EQUALS_MATCH"
_OF_OBJECTS = "TYPE_MATCH", "ID_MATCH", "CLASS_MATCH", "FUNCTION_MATCH", "NN_MODULE"


def has_global_hooks() -> bool:
    return any(map(vars(nn.modules.module).get, GLOBAL_HOOKS))


def add_source(output: Any, compute: Callable[[], Any]) -> Source:
    """Something for a trace to read and guard, which is computed anew for each call."""
    return CallFunctionNoArgsSource(GlobalSource(output.install_global("__gradfuse", compute)))


def _get_function(kind: type, name: str) -> Any:
    member = getattr(kind, name, None)
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def _has_zero(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_zero, value))
    return isinstance(value, float) and value == 0


class _Classes:
    """The methods that a trace has run. It keeps no class alive."""

    def __init__(self, kept: object) -> None:
        self._kept = kept
        self._methods: list[tuple[weakref.ref[type], str, weakref.ref[Any]]] = []
        self._of_tensors: list[tuple[str, Any]] = []
        self._is_hooked = has_global_hooks()

    def note(
        self, kinds: Collection[type], traced: Collection[types.CodeType], called: Collection[str]
    ) -> None:
        """An older PyTorch does not list what it has `traced`, so any method may have been."""
        self._of_tensors = [(name, getattr(Tensor, name, None)) for name in called]
        self._methods = [
            (weakref.ref(kind), name, weakref.ref(function))
            for kind in {base for each in kinds for base in each.__mro__}
            for name in {name for base in kind.__mro__ for name in vars(base)}
            if inspect.isfunction(function := _get_function(kind, name))
            and (not traced or function.__code__ in traced)
        ]

    def __call__(self) -> bool:
        for reference, name, function in self._methods:
            if (kind := reference()) is not None and _get_function(kind, name) is not function():
                return False
        for name, method in self._of_tensors:
            if getattr(Tensor, name, None) is not method:
                return False
        return has_global_hooks() == self._is_hooked


def get_traced_code() -> list[types.CodeType]:
    """What Dynamo has run for the trace that it is making."""
    return getattr(torch._guards.TracingContext.get(), "traced_code", [])


def _build(
    note: Callable[[set[type]], None], guards: Collection[Guard], builder: Any, own: Guard
) -> None:
    """Runs once the trace is complete. Its other guards say what it has read."""
    kinds = set()
    for guard in list(guards):
        name = guard.inner_create_fn().__name__
        if name == "EMPTY_NN_MODULE_HOOKS_DICT":
            builder.SEQUENCE_LENGTH(guard)
        elif name in _OF_VALUES + _OF_OBJECTS:
            value = builder.get(guard if hasattr(Source, "get_value") else guard.name)
            kinds.add(value if isinstance(value, type) else type(value))
            if (name in _OF_VALUES or isinstance(value, float)) and _has_zero(value):
                text = CallFunctionNoArgsSource(AttrSource(guard.originating_source, "__repr__"))
                text.make_guard(GuardBuilder.EQUALS_MATCH).create(builder)
    note(kinds)
    builder.CONSTANT_MATCH(own)


def add_guards(output: Any, kept: object) -> None:
    """For all that Dynamo has traced into `output` so far. `kept` lives as long as the trace."""
    graphs = [
        x.graph for x in [*output.tracers, *output.nn_modules.values()] if hasattr(x, "graph")
    ]
    nodes = (node for each in graphs for node in each.nodes)
    called = {str(node.target) for node in nodes if node.op == "call_method"}
    classes = _Classes(kept)
    note = functools.partial(classes.note, traced=set(get_traced_code()), called=called)
    build = functools.partial(_build, note, output.guards)
    install_guard(add_source(output, classes).make_guard(build))
