"""Runs a function through Dynamo, whose guards notice when anything that it reads has changed."""

import contextlib
import functools
import itertools
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.guards import CheckFunctionManager
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes, _pop_mode, _push_mode
from torch.utils.module_tracker import ModuleTracker

from gradfuse._amendments import Findings, begin_function, end_function
from gradfuse._emit import traced_device
from gradfuse._guards import GLOBAL_HOOKS, has_global_hooks
from gradfuse._native import Error
from gradfuse._origins import RANDOM_INPUT, Origin, choose_origin, point_at

# Compiles a graph, given its inputs as fake tensors and as they are in this call.
Compiler = Callable[[fx.GraphModule, list[Any], list[Any]], Callable[..., Any]]

# Dynamo's settings while it traces for us.
_SETTINGS = {
    # By default it trades these guards for speed.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_fsdp_guards": False,
    # A range for the profiler, at each call.
    "record_runtime_overhead": False,
    # Under DDP it would cut the graph at each bucket of parameters.
    "optimize_ddp": False,
    # The owner of a Capture limits its traces.
    "cache_size_limit": sys.maxsize,
    "accumulated_cache_size_limit": sys.maxsize,
    "suppress_errors": False,
    "disable": False,
}
# What maybe_mark_dynamic sets. That would stay on the caller's tensor.
_MARK = "_dynamo_weak_dynamic_indices"


class Setup(NamedTuple):
    """What only a call that makes a new trace needs."""

    compiler: Compiler
    # These tensors are traced with a symbol for each of these axes.
    dynamic: Sequence[tuple[Tensor, Sequence[int]]]
    device: torch.device | None


@dataclass(slots=True)
class _Call:
    set_up: Callable[[], Setup]
    findings: Findings
    # The caller's dispatch modes, innermost first. They see the compiled graph, and not Dynamo.
    modes: Sequence[Any] = ()
    # Of the trace that is being made.
    compiler: Any = None
    symbols: Any = None


_call: ContextVar[_Call | None] = ContextVar("gradfuse_call", default=None)


@torch.compiler.assume_constant_result
def is_capturing() -> bool:
    """While Dynamo traces: whether it does so for a Capture."""
    return _call.get() is not None


def _get_call() -> _Call:
    call = _call.get()
    assert call is not None
    return call


def _compile(graph: fx.GraphModule, actual: list[Any]) -> Callable[..., Any]:
    """The one backend. Dynamo keeps each that it has seen for ever."""
    fakes = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    call = _get_call()
    call.symbols = torch._guards.TracingContext.get().fake_mode.shape_env
    compiled = call.compiler(graph, fakes, actual)

    def run(*inputs: Any) -> Any:
        modes = _get_call().modes
        for mode in reversed(modes):
            _push_mode(mode)
        try:
            return compiled(*inputs)
        finally:
            for mode in modes:
                _pop_mode(getattr(mode, "_dispatch_key", None))

    return run


def _configure(**settings: object) -> Any:
    """An older PyTorch lacks some settings."""
    config = torch._dynamo.config
    return config.patch({name: to for name, to in settings.items() if hasattr(config, name)})


@contextlib.contextmanager
def _set_up(call: _Call) -> Iterator[None]:
    call.compiler, dynamic, device = call.set_up()
    marked = [(vars(each), axes) for each, axes in dynamic if _MARK not in vars(each)]
    for attributes, axes in marked:
        attributes.setdefault(_MARK, set()).update(axes)
    token = traced_device.set(device)
    try:
        yield
    finally:
        traced_device.reset(token)
        for attributes, _ in marked:
            attributes.pop(_MARK, None)


def _trace(convert: Callable[..., Any], finalizers: list[Any], *frame_and_cache: Any) -> Any:
    """Makes a new trace, and adds to `finalizers` those that Dynamo sets up for it."""
    # Else a newer trace could take over an older one's calls, and a checkpoint's second forward
    # would save other values than its first. This can only be set for the whole process.
    if set_lru_cache := getattr(torch._C._dynamo.eval_frame, "_set_lru_cache", None):
        set_lru_cache(False)
    registry = vars(weakref.finalize)["_registry"]
    with compile_lock, _configure(**_SETTINGS), _set_up(_get_call()):
        before = set(registry)
        try:
            return convert(*frame_and_cache)
        finally:
            if symbols := _get_call().symbols:
                # Fake tensors refer back to it through C++, where the collector cannot look.
                symbols.tracked_fakes = []
                symbols.fake_tensor_cache.clear()
            for finalizer, info in list(registry.items()):
                owner = getattr(getattr(info.func, "func", None), "__self__", None)
                if finalizer not in before and isinstance(owner, CheckFunctionManager):
                    finalizers.append(finalizer)


def _forget(code: types.CodeType, finalizers: list[Any]) -> None:
    """A guard on a class or a Python module keeps its trace until that dies, which is never."""
    torch._dynamo.eval_frame.reset_code(code)
    for each in finalizers:
        each.detach()
    # Its methods remember their results, and so each trace's fake tensors, without limit.
    for method in vars(ShapeEnv).values():
        if hasattr(method, "cache_clear"):
            method.cache_clear()


@torch.compiler.assume_constant_result
def _begin_function() -> None:
    begin_function(_get_call().findings)


def _enter(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not torch.compiler.is_dynamo_compiling():  # The user has turned Dynamo off.
        return function(*args, **kwargs)
    _begin_function()
    result = function(*args, **kwargs)
    end_function()
    return result


# Held while the tables of global hooks are swapped.
_hiding = threading.RLock()


@contextlib.contextmanager
def _hide_trackers() -> Iterator[None]:
    """FlopCounterMode's global hooks only note which module runs, and Dynamo refuses them."""
    scope = vars(nn.modules.module)
    hidden = {}
    for name in GLOBAL_HOOKS:
        table = scope[name]
        owners = {key: getattr(hook, "__self__", None) for key, hook in table.items()}
        if any(isinstance(each, ModuleTracker) for each in owners.values()):
            hidden[name] = table
            scope[name] = type(table)(
                (key, table[key]) for key in table if not isinstance(owners[key], ModuleTracker)
            )
    try:
        yield
    finally:
        scope.update(hidden)


def _find_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__


def _translate(error: Exception, origin: Origin) -> Exception:
    """Our own refusal if Dynamo has wrapped one, and else Dynamo's reason."""
    stack = getattr(error, "real_stack", None) or ()
    origin = choose_origin(((frame.filename, frame.lineno) for frame in stack), origin)
    is_ours = isinstance(error, torch._dynamo.exc.BackendCompilerFailed)
    for cause in itertools.islice(_find_causes(error), 8):
        if isinstance(cause, Error | TypeError):
            return cause if is_ours else type(cause)(point_at(origin, cause))
        if is_ours and cause is not error:
            return Error(point_at(origin, f"this cannot be fused: {cause}"))
    lines = (line.strip() for line in str(error).partition("from user code:")[0].splitlines())
    reason = "\n  ".join(x for x in lines if x and not x.startswith(("Hint:", "For more details")))
    if RANDOM_INPUT in reason:
        reason = (
            "a number from Python's random is only an operand to it. Draw it outside the fused "
            "function, and pass it in."
        )
    return Error(point_at(origin, f"PyTorch cannot trace this: {reason}"))


class Capture:
    """A cache of Dynamo's traces that dies with this object, and holds no function."""

    def __init__(self, name: str, origin: Origin, findings: Findings) -> None:
        self._name, self._origin = f"{name} at {origin[0]}:{origin[1]}", origin
        self._findings = findings

    @functools.cached_property
    def _entry(self) -> Callable[..., Any]:
        # Dynamo keeps its traces on a code object, and their graphs in that code's globals.
        code = _enter.__code__.replace(co_name=self._name)
        names = "__name__", "__builtins__", *code.co_names
        entry = types.FunctionType(code, {x: each for x, each in globals().items() if x in names})
        finalizers: list[Any] = []
        context = torch._dynamo.optimize(_compile, nopython=True)
        if convert := getattr(context, "callback", None):  # Dynamo calls it for each new trace.
            context.callback = functools.wraps(convert)(
                functools.partial(_trace, convert, finalizers)
            )
        compiled = context(entry)
        weakref.finalize(compiled, _forget, code, finalizers).atexit = False
        return compiled

    def run(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        set_up: Callable[[], Setup],
    ) -> Any:
        token = _call.set(call := _Call(set_up, self._findings))
        try:
            if not torch._C._len_torch_dispatch_stack() and not has_global_hooks():
                return self._entry(function, args, kwargs)
            in_make_fx = _configure(force_compile_during_fx_trace=True)
            lock = _hiding if has_global_hooks() else contextlib.nullcontext()
            with _disable_current_modes() as call.modes, lock, _hide_trackers(), in_make_fx:
                return self._entry(function, args, kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise _translate(error, self._origin) from error
        finally:
            _call.reset(token)
