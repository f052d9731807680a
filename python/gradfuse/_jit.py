"""Programs that are traced from Python functions."""

import collections
import copy
import functools
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import torch
from torch import Tensor, fx
from torch._higher_order_ops import wrap
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves

from gradfuse._amendments import Findings, begin_function, end_function
from gradfuse._autograd import Runner, check_kind
from gradfuse._capture import Capture, Setup, is_capturing
from gradfuse._devices import find_autocast
from gradfuse._emit import traced_device
from gradfuse._explain import explain_calls
from gradfuse._function import Function, find_function
from gradfuse._lowering import Lowered, Request, faking, find_symbolic_axes, lower
from gradfuse._native import Error
from gradfuse._step import Options, Program

_SUSPICIOUS_TRACE_COUNT = 32
# So many traces are dropped all at once, which keeps a long run's memory flat.
_MAX_TRACES = 64

# The names of the arguments whose first axis varies, or for each name the axes that do.
Dynamic: TypeAlias = Sequence[str] | Mapping[str, int | Sequence[int]] | None
_Marked: TypeAlias = list[tuple[Tensor, Sequence[int]]]


def _read_dynamic(dynamic: Dynamic) -> dict[str, list[int]] | None:
    if dynamic is None:
        return None
    if not isinstance(dynamic, Mapping):
        return {name: [0] for name in ([dynamic] if isinstance(dynamic, str) else dynamic)}
    listed = {name: [x] if isinstance(x, int) else x for name, x in dynamic.items()}
    return {name: list(map(operator.index, axes)) for name, axes in listed.items()}


def _find_dynamic(tensors: dict[str, Tensor]) -> _Marked:
    """The first axis of the first tensor that is no parameter, and those that are as long."""
    rows = [x for x in tensors.values() if x.ndim and not isinstance(x, torch.nn.Parameter)]
    return [(each, [0]) for each in rows if each.shape[0] == rows[0].shape[0]]


@torch.compiler.assume_constant_result
def _note_device(device: torch.device) -> None:
    traced_device.set(device)


@torch.compiler.assume_constant_result
def _begin_function(handle: str) -> None:
    begin_function(find_function(handle)._findings)


def _describe(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, Tensor):
        return type(value), value
    return value.shape, value.stride(), value.requires_grad, find_autocast(value)


def _fuse_subgraph(handle: str, graph: Callable[..., Any]) -> Callable[..., Any]:
    function = find_function(handle)
    if graph is function._function:  # torch.compile broke its graph here, and ran no trace.
        return function
    return functools.partial(function._run_subgraph, graph)


@torch.compiler.disable
def _call_outside_graph(function: Function, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Traced(Function):
    def __init__(self, function: Callable[..., Any], dynamic: Dynamic, options: Options) -> None:
        called = function.forward if isinstance(function, torch.nn.Module) else function
        signature = inspect.signature(called)
        functools.update_wrapper(self, function, updated=())
        super().__init__(getattr(function, "__name__", type(function).__name__), signature)
        self._function, self._options = function, options
        code = getattr(called, "__code__", None)
        self._origin = (code.co_filename, code.co_firstlineno) if code else (self.__name__, 1)
        self._findings, self._trace_count = Findings(), 0
        self._capture = Capture(self.__name__, self._origin, self._findings)
        # Those that graphs of torch.compile call.
        self._runners: dict[Program, Runner] = {}

        names = list(signature.parameters)
        self._positional = [
            each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL
        ]
        if names[:1] == ["self"]:
            raise Error(f"{self.__name__} is a method: jit the bound method, or the module")
        self._dynamic = _read_dynamic(dynamic)
        for name in self._dynamic or ():
            if name not in names:
                raise Error(f"dynamic: expected one of {', '.join(names)}, found {name!r}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name, as a function does: its own, or else the wrapped function's."""
        name = getattr(self._function, "__qualname__", "")
        named: object = sys.modules[self.__module__]
        for part in name.split("."):
            named = getattr(named, part, named)
        return name if named is self else (_Traced, (self._function, self._dynamic, self._options))

    def __deepcopy__(self, memo: dict[int, Any]) -> Function:
        """A copy of a model shares a plain function, and gets its own module or bound method."""
        copied = copy.deepcopy(self._function, memo)
        return self if copied is self._function else _Traced(copied, self._dynamic, self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return self._run(args, kwargs)
        if is_capturing():
            return self._function(*args, **kwargs)
        if not hasattr(wrap, "dynamo_bypassing_wrapper"):  # An older PyTorch
            return _call_outside_graph(self, args, kwargs)
        # torch.compile traces the function with its own guards, and hands that part back.
        for each in args:
            if isinstance(each, Tensor):
                _note_device(each.device)
                break
        fuse = functools.partial(_fuse_subgraph, self._handle)
        _begin_function(self._handle)
        result = wrap.dynamo_bypassing_wrapper(fuse, self._function, *args, **kwargs)
        if torch.compiler.is_dynamo_compiling():  # After a graph break it may not be.
            end_function()
        return result

    def _name_tensors(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Tensor]:
        named = dict(zip(self._positional, args, strict=False))
        if kwargs or len(args) != len(self._positional):
            self.__signature__.bind(*args, **kwargs)
            named |= {f"arg{at}": args[at] for at in range(len(named), len(args))}
            named |= {
                x: kwargs[x] for x in [*self.__signature__.parameters, *kwargs] if x in kwargs
            }
        return {name: each for name, each in named.items() if isinstance(each, Tensor)}

    def _choose_dynamic(self, tensors: dict[str, Tensor]) -> _Marked:
        if self._dynamic is None:
            return _find_dynamic(tensors)
        marked: _Marked = []
        for name, axes in self._dynamic.items():
            if name in tensors and (rank := tensors[name].ndim):
                if not all(-rank <= axis < rank for axis in axes):
                    raise Error(f"dynamic: '{name}' has {rank} axes, and so not all of {axes}")
                marked.append((tensors[name], [axis % rank for axis in axes]))
        return marked

    def _make_request(
        self, tensors: dict[str, Tensor], dynamic: _Marked, inputs: Sequence[Any]
    ) -> Request:
        positions = {id(each): at for at, each in enumerate(inputs)}
        names = {positions[id(x)]: name for name, x in tensors.items() if id(x) in positions}
        varying = frozenset(
            (positions[id(x)], axis) for x, axes in dynamic if id(x) in positions for axis in axes
        )
        request = Request(self.__name__, self._origin, self._options, self._findings, names)
        return request._replace(dynamic=varying, is_exact=self._dynamic is not None)

    def _set_up(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Setup:
        tensors = self._name_tensors(args, kwargs)
        device = None
        for name, each in tensors.items():
            check_kind(each, name)
            device = device or each.device
        dynamic = self._choose_dynamic(tensors)

        def compile_graph(graph: fx.GraphModule, fakes: list[Any], actual: list[Any]) -> Any:
            host = lower(graph, fakes, self._make_request(tensors, dynamic, actual)).host
            self._trace_count += 1
            return host

        return Setup(compile_graph, dynamic, device)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        before = self._trace_count
        result = self._capture.run(self._function, args, kwargs, lambda: self._set_up(args, kwargs))
        if self._trace_count == _SUSPICIOUS_TRACE_COUNT != before:
            warnings.warn(
                f"{self.__name__} has been traced {_SUSPICIOUS_TRACE_COUNT} times. "
                "TORCH_LOGS=recompiles shows what has changed between the calls.",
                stacklevel=3,
            )
        if self._trace_count != before and self._trace_count % _MAX_TRACES == 0:
            self._capture = Capture(self.__name__, self._origin, self._findings)
        return result

    def _lower_only(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        use: Callable[[Lowered, list[Any]], str],
    ) -> str | None:
        """What `use` makes of a new trace and its fake inputs, if it has a graph. Nothing runs."""
        tensors, found = self._name_tensors(args, kwargs), []
        dynamic = self._choose_dynamic(tensors)
        device = next((each.device for each in tensors.values()), None)

        def compile_graph(graph: fx.GraphModule, fakes: list[Any], actual: list[Any]) -> Any:
            lowered = lower(graph, fakes, self._make_request(tensors, dynamic, actual))
            found.append(use(lowered, fakes))
            raise Error("this only ends the call")

        try:
            Capture(name, self._origin, self._findings).run(
                function, args, kwargs, lambda: Setup(compile_graph, dynamic, device)
            )
        except Error:
            if not found:
                raise
        return found[0] if found else None

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Each kernel with its lines of Python, and what is saved, for a call with these arguments.

        It compiles that call and does not run it, so it serves one that would run out of memory.
        """

        def describe(lowered: Lowered, fakes: list[Any]) -> str:
            with faking(fakes):
                lowered.host(*fakes)
            return explain_calls([each.first for each in lowered.runners])

        found = self._lower_only(self.__name__, self._function, args, kwargs, describe)
        return found or explain_calls([])

    def _run_subgraph(self, graph: fx.GraphModule, *inputs: Any) -> Any:
        """Runs the part of a graph of torch.compile that came from this function."""
        request = Request(self.__name__, self._origin, self._options, self._findings, {})
        if any(map(is_fake, inputs)):
            host, runners, _ = lower(graph, inputs, request)
            results = host(*inputs)
            for runner in runners:
                self._runners.setdefault(runner.program, runner).adopt(runner)
            return results

        # This backend runs the graph as it is, so its guards cannot be added to any more.
        hosts = graph.meta.setdefault("gradfuse", collections.OrderedDict())
        key = torch.is_grad_enabled(), *map(_describe, inputs)
        if key not in hosts:
            request = request._replace(dynamic=find_symbolic_axes(graph))
            hosts[key] = lower(graph, inputs, request).host
        host = hosts[key]
        if len(hosts) > _MAX_TRACES:
            hosts.popitem(last=False)
        return host(*inputs)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    dynamic: Dynamic = None,
    strict: bool = False,
    tf32: bool = False,
    least_memory: bool = False,
) -> Function: ...
@overload
def jit(
    *,
    dynamic: Dynamic = None,
    strict: bool = False,
    tf32: bool = False,
    least_memory: bool = False,
) -> Callable[[Callable[..., Any]], Function]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    dynamic: Dynamic = None,
    strict: bool = False,
    tf32: bool = False,
    least_memory: bool = False,
) -> Any:
    """Compiles a function or a module that is written with PyTorch and `gradfuse.ops`.

    `dynamic` says which axes vary without a new compilation: the first of each argument in a list,
    or those in a dict such as `{"x": [0, 1]}`. By default the first axis of the first tensor that
    is no `nn.Parameter` does, and any other axis does once its size has changed.
    The other options are those of gradfuse-compile.
    """
    options = Options("", strict, tf32, least_memory)
    decorate = functools.partial(_Traced, dynamic=dynamic, options=options)
    return decorate if function is None else decorate(function)


def _make_example(value: Any) -> Any:
    """Floats require gradients, so that the IR can be differentiated by any of them."""
    if not isinstance(value, Tensor):
        return value
    example = value.detach().requires_grad_(value.is_floating_point() and value.itemsize > 1)
    if isinstance(value, torch.nn.Parameter):
        return torch.nn.Parameter(example, example.requires_grad)
    return example


def _call_and_copy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Tensor]:
    """Makes each result one of the graph's, even if it is an argument, a view or a repeat."""
    for each in (*args, *kwargs.values()):
        if isinstance(each, Tensor):
            each.clone()  # Dynamo drops the arguments that no op reads.
    return [each.clone() for each in tree_leaves(function(*args, **kwargs))]


def trace(function: Function, /, *args: Any, **kwargs: Any) -> str:
    """The IR of a function under `jit` for these arguments, for `load`, the tools or C++.

    Tensors that the function reads from elsewhere follow its own arguments.
    """
    if not isinstance(function, _Traced):
        raise TypeError(f"expected a function under gradfuse.jit, found {function!r}")

    def read_source(lowered: Lowered, _: object) -> str:
        if not lowered.runners:
            raise Error(f"{function.__name__}: expected a function that returns tensors")
        return lowered.runners[0].program.source.decode()

    with torch.inference_mode(False), torch.enable_grad():
        args = tuple(map(_make_example, args))
        kwargs = {name: _make_example(each) for name, each in kwargs.items()}
        whole = functools.partial(_call_and_copy, function._function)
        source = function._lower_only("trace", whole, args, kwargs, read_source)
    if source is None:
        raise Error(f"{function.__name__}: expected at least one tensor among the arguments")
    return source
