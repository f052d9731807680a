"""A program compiled for one device and one set of gradients."""

import enum
import hashlib
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._profiler import _RecordFunctionFast
from torch.utils.dlpack import to_dlpack

from gradfuse import _anomaly, _native, _pages
from gradfuse._compiling import get_compiler, make_options
from gradfuse._devices import Place, open_device
from gradfuse._native import Error, Plan, Role, Segment
from gradfuse._segments import BackwardRun, Cut
from gradfuse._types import DTYPES, spell_dtype

# The least that a segment of backward must free or give, and the least gradient to add in place.
# Each costs the host some tens of microseconds, in which a GPU moves far more than a CPU.
_LEAST_BYTES = {"cpu": 2**18, "cuda": 2**24}
_MAX_CUTS = 64


class Gradient(enum.IntEnum):
    """What an argument gets."""

    NONE = 0
    # In the type that the program gives it.
    OWN = 1
    # In f32, and not rounded to 16 bits on its way through a cast of the argument.
    F32 = 2


class Options(NamedTuple):
    entry: str
    strict: bool
    tf32: bool
    least_memory: bool


class Result(NamedTuple):
    name: str
    # The positions of the arguments that its cotangent reaches.
    sources: frozenset[int]


class Program(NamedTuple):
    # IR, or a stored plan.
    source: bytes
    name: str
    arguments: tuple[str, ...]
    results: tuple[Result, ...]
    options: Options


def read_program(source: bytes, name: str, options: Options) -> Program:
    """From IR."""
    arguments, found = get_compiler().describe_entry(source, name, options.entry)
    results = tuple(Result(result, frozenset(sources)) for result, sources in found)
    return Program(source, name, tuple(arguments), results, options)


# A sum of terms, of which each is a factor and the symbols that it multiplies.
Size = list[tuple[int, list[int]]]


class Spec(NamedTuple):
    """A tensor of a signature."""

    name: str
    dtype: torch.dtype
    sizes: list[Size]


def _describe(program: Program, wanted: Sequence[Gradient], of: list[str]) -> dict[str, Any]:
    """The compiler's options that give the program its meaning."""
    named = dict(zip(program.arguments, wanted, strict=True))
    wrt = [name for name, gradient in named.items() if gradient]
    wide = [name for name in wrt if named[name] == Gradient.F32]
    return dict(program.options._asdict(), grad=bool(wrt), wrt=wrt, of=of, f32_gradients=wide)


def _make_plan(
    program: Program,
    wanted: Sequence[Gradient],
    of: list[str],
    missing: list[str],
    sums: Sequence[int],
    target: str,
) -> Plan:
    options = _describe(program, wanted, of)
    if not Plan.starts(program.source):
        added = [program.arguments[at] for at in sums]
        chosen = make_options(**options, target=target, without_cotangent=missing, accumulate=added)
        return get_compiler().compile(program.source, program.name, chosen)
    if missing:
        used = ",".join(name for name in of if name not in missing)
        raise Error(
            f"{program.name}: result '{missing[0]}' got no cotangent, and the plan's backward "
            f"needs one: make the plan with --of={used}"
        )
    plan = Plan.from_bytes(program.source)
    gradients = [name for name, _, _ in plan.describe(Role.GRADIENT)]
    for name in options["wrt"]:
        if f"grad.{name}" not in gradients:
            raise Error(
                f"{program.name}: '{name}' requires a gradient, and the plan has none for it: "
                "detach it, or make the plan with --grad and name it in --wrt"
            )
    return plan


def check_storage(tensor: Tensor, name: str) -> None:
    """FSDP frees a tensor's memory by shrinking its storage, and leaves its shape as it was."""
    if tensor.is_contiguous():
        span = tensor.numel()
    else:
        span = 1 + sum((n - 1) * by for n, by in zip(tensor.shape, tensor.stride(), strict=True))
    found = tensor.untyped_storage().nbytes()
    if span and found < (needed := (tensor.storage_offset() + span) * tensor.itemsize):
        raise Error(
            f"'{name}': expected a storage of at least {needed} bytes, found {found}. "
            "It has been freed, as FSDP does to a weight that it reshards."
        )


class CompiledStep:
    def __init__(
        self,
        program: Program,
        wanted: tuple[Gradient, ...],
        place: Place,
        missing: tuple[int, ...] = (),
        sums: tuple[int, ...] = (),
    ) -> None:
        """`missing` has the positions of the results for which backward gets no cotangent.

        `sums` has those of the arguments whose gradients it adds to tensors of the caller's.
        """
        self.program, self.wanted, self._place, self._missing = program, wanted, place, missing
        self._partial: dict[tuple[int, ...], CompiledStep] = {}
        self._adding: dict[tuple[int, ...], CompiledStep | None] = {}
        self._cuts: dict[tuple[int, ...], Cut] = {}
        # The threads that have run a backward that might add to a weight's gradient.
        self.threads: set[int] = set()
        self.device, _, self._staged = place
        self._on_gpu = self.device.type == "cuda"
        # For each result, whether it requires a gradient.
        self.active = [any(wanted[at] for at in each.sources) for each in program.results]
        of = [each.name for each, flag in zip(program.results, self.active, strict=True) if flag]
        opened = open_device(place)
        self.target: str = opened.target
        unused = [program.results[index].name for index in missing]
        self.plan = plan = _make_plan(program, wanted, of, unused, sums, self.target)
        # What the program means in each phase, to whatever reads it op by op.
        self.forward_options = _describe(program, [Gradient.NONE] * len(wanted), [])
        self.backward_options = _describe(program, wanted, [x for x in of if x not in unused])
        self._native = _native.Operator.load(opened, plan, self._staged, bool(sums))
        self.inputs, self.results, cotangents, self.gradients = (
            [Spec(name, DTYPES[type], sizes) for name, type, sizes in plan.describe(role)]
            for role in (Role.INPUT, Role.RESULT, Role.COTANGENT, Role.GRADIENT)
        )
        # The input and the axis of each `?`.
        self.dynamic_axes = [
            (index, axis)
            for index, spec in enumerate(self.inputs)
            for axis, size in enumerate(spec.sizes)
            if any(symbols for _, symbols in size)
        ]
        self.saved_words: list[tuple[str, int]] = self._native.saved_words
        self.kept: list[int] = self._native.kept_inputs
        self.differentiated = _find_primals(cotangents, self.results)
        self.wrt = _find_primals(self.gradients, self.inputs)
        slots = self._native.slots
        self.saved_slots = range(len(self.inputs), slots.first_gradient)
        self.gradient_slots = {at: slot for slot, at in enumerate(self.wrt, slots.first_gradient)}
        self.first_cotangent: int = slots.first_cotangent
        self._least_bytes = _LEAST_BYTES[self.device.type]
        # The inputs whose gradients are worth a second backward, which adds them in place.
        self.large_weights = [
            at
            for at, spec in zip(self.wrt, self.gradients, strict=True)
            if spec.dtype == torch.float32
            and _count_static_bytes(spec) >= self._least_bytes
            and not Plan.starts(program.source)
        ]
        self._input_names = [each.name for each in self.inputs]
        self._backward_names = [self.inputs[index].name for index in self.kept]
        self._backward_names += "the saved values", *(each.name for each in cotangents)
        # It may end up in a graph that is cached on disk, and another release may save more.
        identity = program, wanted, place, missing, sums, self.kept, self.saved_words
        self.key = hashlib.sha256(repr(identity).encode()).hexdigest()

    def without(self, missing: tuple[int, ...]) -> "CompiledStep":
        """The step whose backward follows this one's forward when these cotangents are missing."""
        if missing not in self._partial:
            step = CompiledStep(self.program, self.wanted, self._place, missing)
            if step.saved_words != self.saved_words or not set(step.kept) <= set(self.kept):
                raise Error(f"{self.program.name}: a backward needs values that were not saved")
            self._partial[missing] = step
        return self._partial[missing]

    def adding_to(self, sums: tuple[int, ...]) -> "CompiledStep | None":
        """The step whose backward adds these arguments' gradients, if it can follow our forward."""
        if sums not in self._adding:
            step = CompiledStep(self.program, self.wanted, self._place, self._missing, sums)
            fits = step._native.has_forward_of(self._native) and set(step.kept) <= set(self.kept)
            self._adding[sums] = step if fits else None
        return self._adding[sums]

    def cut(self, sizes: Sequence[int]) -> Cut:
        """The segments of backward, for what `get_sizes` gives."""
        key = tuple(sizes)
        if (cut := self._cuts.get(key)) is None:
            if len(self._cuts) >= _MAX_CUTS:
                self._cuts.clear()
            cut = self._cuts[key] = Cut(self, self._native.cut(key, self._least_bytes))
        return cut

    def cut_if_large(self, inputs: Sequence[Tensor]) -> Cut | None:
        if not self.gradients or not any(self.wanted):
            return None
        try:
            cut = self.cut(self.get_sizes(inputs))
        except (IndexError, Error):  # Forward says which input has the wrong shape.
            return None
        return cut if cut.bytes >= self._least_bytes else None

    def explain(self, sizes: Sequence[int]) -> str:
        """The text of `gradfuse-compile --explain`, for what `get_sizes` gives."""
        return self._native.explain(sizes)

    def count_launched_flops(self, sizes: Sequence[int]) -> tuple[int, int]:
        """Those of the kernels' products, in forward and in backward."""
        return self._native.count_flops(sizes)

    def count_saved_words(self, inputs: Sequence[Tensor]) -> list[int]:
        """The length of each tensor that a split forward saves."""
        return self._native.count_saved_words(list(map(int, self.get_sizes(inputs))))

    def _allocate(self, element: str, shape: list[int]) -> tuple[Tensor, object]:
        tensor = _pages.allocate(self, shape, DTYPES[element], self.device)
        return tensor, to_dlpack(tensor)

    def _export(self, tensors: Sequence[Tensor], names: Sequence[str]) -> list[object]:
        for each, name in zip(tensors, names, strict=True):
            check_storage(each, name)
        if self._staged:
            tensors = [each.contiguous() for each in tensors]
        # DLPack cannot say that a view is lazily negated.
        return [to_dlpack(each.resolve_neg() if each.is_neg() else each) for each in tensors]

    def _get_queue(self) -> tuple[int, bool]:
        """The stream, and whether to wait for the check of labels and indices."""
        if self._on_gpu:
            return torch.cuda.current_stream(self.device).cuda_stream, torch.is_anomaly_enabled()
        return 0, True

    def _call(self, phase: str, method: Callable[..., Any], *arguments: Any) -> list[Tensor]:
        stream, waits = self._get_queue()
        if not torch.autograd._profiler_enabled():
            return method(*arguments, (self._allocate, stream, waits, None))
        # The profiler hears of a GPU's kernels from the driver.
        annotate = None if self._on_gpu else _RecordFunctionFast
        with _RecordFunctionFast(f"{self.plan.name}.{phase}"):
            return method(*arguments, (self._allocate, stream, waits, annotate))

    def forward(self, inputs: Sequence[Tensor], split: bool = False) -> list[Tensor]:
        """Returns the results, and then the saved values: as one tensor, or `split` into theirs."""
        try:
            capsules = self._export(inputs, self._input_names)
            made = self._call("forward", self._native.forward, capsules, split)
        except (RuntimeError, BufferError):
            self._name_unfit_input(inputs)
            raise
        if _anomaly.is_checking():
            _anomaly.check_forward(self, inputs, made[: len(self.results)])
        return made

    def _name_unfit_input(self, inputs: Sequence[Tensor]) -> None:
        """Names an input that DLPack could not carry. Only a failed call pays for these tests."""
        for spec, each in zip(self.inputs, inputs, strict=True):
            subject = f"input '{spec.name}'"
            spell_dtype(each.dtype, subject)
            if each.device != self.device or each.layout != torch.strided:
                raise Error(
                    f"{subject}: expected a strided tensor on {self.device}, "
                    f"found a {each.layout} one on {each.device}"
                )

    def check_ranks(self, inputs: Sequence[Tensor]) -> None:
        for spec, each in zip(self.inputs, inputs, strict=True):
            if each.ndim != (rank := len(spec.sizes)):
                raise Error(f"input '{spec.name}': expected rank {rank}, found {each.ndim}")

    def get_sizes(self, inputs: Sequence[Tensor]) -> list[int]:
        """That of each `?`, which is all that backward needs of an input it does not read."""
        return [inputs[index].shape[axis] for index, axis in self.dynamic_axes]

    def backward(
        self, tensors: Sequence[Tensor], sizes: Sequence[int], split: bool = False
    ) -> list[Tensor]:
        """From the kept inputs, the saved values, the cotangents and `get_sizes`."""
        if split:
            saved = dict(zip([*self.kept, *self.saved_slots], tensors, strict=False))
            run = BackwardRun(self, sizes, tensors[len(saved) :], saved.__getitem__)
            return list(map(run.take_gradient, self.wrt))
        capsules = self._export(tensors, self._backward_names)
        return self._call("backward", self._native.backward, capsules, sizes)

    def run_segment(
        self, segment: Segment, tensors: Sequence[Tensor], sizes: Sequence[int]
    ) -> list[Tensor]:
        """From the tensors of the slots that it takes, gives those of the slots that it makes."""
        capsules = self._export(tensors, list(map(self._name_slot, segment.takes)))
        return self._call("backward", self._native.run_segment, segment, capsules, sizes)

    def _name_slot(self, slot: int) -> str:
        if slot < len(self.inputs):
            return self._input_names[slot]
        return "the saved values" if slot in self.saved_slots else "a gradient"


def _count_static_bytes(spec: Spec) -> int:
    """0 for a tensor with a dynamic size."""
    if any(symbols for size in spec.sizes for _, symbols in size):
        return 0
    return math.prod(sum(factor for factor, _ in size) for size in spec.sizes) * spec.dtype.itemsize


def _find_primals(gradients: list[Spec], primals: list[Spec]) -> list[int]:
    names = [f"grad.{primal.name}" for primal in primals]
    return [names.index(gradient.name) for gradient in gradients]


_steps: weakref.WeakValueDictionary[Hashable, CompiledStep] = weakref.WeakValueDictionary()


def get_step(program: Program, wanted: tuple[Gradient, ...], place: Place) -> CompiledStep:
    """Equal programs, such as those of a model's layers, share one compilation."""
    key = program, wanted, place
    return _steps.get(key) or _steps.setdefault(key, CompiledStep(*key))
