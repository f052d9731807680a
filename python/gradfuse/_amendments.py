"""Where Dynamo knowingly differs from eager, it is amended while it traces a function under jit."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable

from gradfuse._guards import add_guards, add_source, get_traced_code
from gradfuse._late_reads import LateRead, find_late_reads
from gradfuse._native import Error


class Findings:
    """What a function's traces have shown of its `autograd.Function`s, and their graphs do not."""

    def __init__(self) -> None:
        self.reads: weakref.WeakValueDictionary[object, LateRead] = weakref.WeakValueDictionary()
        # Whether one calls set_materialize_grads.
        self.is_lazy = False

    def add_read(self, read: LateRead) -> LateRead:
        """Gives the same read of an earlier trace instead, if there is one."""
        known = self.reads.get(read.identity)
        self.reads[read.identity] = kept = known if known and known.note() else read
        return kept


@contextlib.contextmanager
def outside_autocast() -> Iterator[None]:
    """The state in which backward is called."""
    with torch.autocast("cpu", torch.bfloat16, False), torch.autocast("cuda", torch.float16, False):
        yield


def _get_constant(tx: Any, wrapper: Any, argument: Any) -> Any:
    if isinstance(argument, variables.SymNodeVariable):
        return argument.evaluate_expr(tx.output)
    if isinstance(argument, variables.TupleVariable) and not argument.is_python_constant():
        items = [_get_constant(tx, wrapper, each) for each in argument.items]
        kind = argument.python_type()
        return getattr(kind, "_make", kind)(items)
    if argument.is_python_constant() or (
        isinstance(argument, variables.UserDefinedObjectVariable) and argument.source
    ):
        return argument.guard_as_python_constant()
    raise Error(
        f"{wrapper.__qualname__} is under functools.lru_cache, so it takes only constants and "
        f"objects from outside the fused function, and found a {argument.python_type().__name__}"
    )


def _call_cached(original: Callable[..., Any], self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo would skip an `lru_cache`. Instead each call asks the cache, and guards its answer."""
    wrapper = self.wrapper_obj
    if not hasattr(wrapper, "cache_info") or str(wrapper.__module__).partition(".")[0] == "torch":
        return original(self, tx, args, kwargs)
    bound: list[Any] = getattr(self, "self_args", list)()
    if self.source and not bound:
        install_guard(self.source.make_guard(GuardBuilder.ID_MATCH))
    constant = functools.partial(_get_constant, tx, wrapper)
    given = {name: constant(each) for name, each in kwargs.items()}
    ask = functools.partial(wrapper, *map(constant, [*bound, *args]), **given)
    return VariableBuilder(tx, add_source(tx.output, ask))(ask())


def _read_class(original: Callable[..., Any], self: Any, tx: Any, name: str) -> Any:
    """Dynamo cannot read the data of an `autograd.Function`'s class."""
    value = inspect.getattr_static(self.fn_cls, name, _read_class)
    if self.source is None or hasattr(value, "__get__"):
        return original(self, tx, name)
    return VariableBuilder(tx, AttrSource(self.source, name))(value)


def _find_mutable(held: Any) -> Iterator[Any]:
    """The sources of the objects from outside the trace that a value is or holds."""
    kinds = variables.UserDefinedObjectVariable, variables.ListVariable, variables.ConstDictVariable
    if isinstance(held, kinds) and held.source:
        yield held.source
    elif isinstance(held, variables.BaseListVariable | variables.ConstDictVariable):
        for each in held.items.values() if isinstance(held.items, dict) else held.items:
            yield from _find_mutable(each)


class _Amendments(contextlib.ExitStack):
    def __init__(self, findings: Findings) -> None:
        super().__init__()
        self._findings = findings
        self.reads: list[LateRead] = []
        table: list[tuple[Any, str, Callable[..., Any]]] = [
            (variables.functions.WrapperUserFunctionVariable, "call_function", _call_cached),
            (variables.misc.AutogradFunctionVariable, "tp_getattro_impl", _read_class),
            (AutogradFunctionApplyVariable, "trace_backward_graph", self._trace_backward),
            # It would not guard a class that it finds in a closure.
            (variables.builder, "is_from_closure_source", lambda *_: False),
        ]
        for kind, name, amended in table:
            if original := getattr(kind, name, None):
                self.enter_context(mock.patch.object(kind, name, _wrap(amended, original)))

    def _trace_backward(self, original: Any, call: Any, tx: Any, ctx: Any, *args: Any) -> Any:
        """Dynamo traces a backward at once, in the state of its forward."""
        start = len(get_traced_code())
        with outside_autocast():
            traced = original(call, tx, ctx, *args)
        names = sorted({name for code in get_traced_code()[start:] for name in code.co_names})
        backward = inspect.unwrap(getattr(call.bwd_fn, "__func__", call.bwd_fn))
        reads = list(find_late_reads(backward, names))
        for name, held in tx.output.side_effects.store_attr_mutations.get(ctx, {}).items():
            for source in _find_mutable(held) if name in names else ():
                install_guard(source.make_guard(GuardBuilder.ID_MATCH))
                owner = tx.output.resolve_source_value(source)
                reads.append(LateRead(f"{backward.__qualname__} reads 'ctx.{name}'", owner, names))
        findings = self._findings
        self.reads += map(findings.add_read, reads)
        findings.is_lazy |= any("set_materialize_grads" in x.co_names for x in get_traced_code())
        return traced


def _wrap(amended: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: amended(original, *args, **kwargs)


# Dynamo traces under a lock, so this is one thread's. It is a stack, since such functions nest.
_open: list[_Amendments] = []


def begin_function(findings: Findings) -> None:
    """For Dynamo to run when it comes to a function under jit."""
    _open.append(amendments := _Amendments(findings))
    amendments.callback(_open.pop)
    InstructionTranslator.current_tx().output.add_cleanup_hook(amendments.close)


@torch.compiler.assume_constant_result
def end_function() -> None:
    if _open:  # Else torch.compile has broken its graph at the function.
        with _open[-1] as amendments:
            add_guards(InstructionTranslator.current_tx().output, amendments.reads)
