"""A program compiled for one device and one set of gradients."""

import hashlib
import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from gradfuse import _native
from gradfuse._compiling import get_compiler
from gradfuse._devices import Place, open_device
from gradfuse._native import Error, Plan, Role
from gradfuse._types import DTYPES, spell_dtype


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


def _make_plan(
    program: Program, wrt: list[str], of: list[str], missing: list[str], target: str
) -> Plan:
    if not Plan.starts(program.source):
        return get_compiler().compile(
            target, program.source, program.name, wrt, of, missing, **program.options._asdict()
        )
    if missing:
        used = ",".join(name for name in of if name not in missing)
        raise Error(
            f"{program.name}: result '{missing[0]}' got no cotangent, and the plan's backward "
            f"needs one: make the plan with --of={used}"
        )
    plan = Plan.from_bytes(program.source)
    gradients = [name for name, _, _ in plan.describe(Role.GRADIENT)]
    for name in wrt:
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
        wanted: tuple[bool, ...],
        place: Place,
        missing: tuple[int, ...] = (),
    ) -> None:
        """`missing` has the positions of the results for which backward gets no cotangent."""
        self.program, self._wanted, self._place = program, wanted, place
        self._partial: dict[tuple[int, ...], CompiledStep] = {}
        self.device, _, self._staged = place
        self._on_gpu = self.device.type == "cuda"
        wrt = [name for name, flag in zip(program.arguments, wanted, strict=True) if flag]
        # For each result, whether it requires a gradient.
        self.active = [any(wanted[at] for at in each.sources) for each in program.results]
        of = [each.name for each, flag in zip(program.results, self.active, strict=True) if flag]
        opened = open_device(place)
        self.target: str = opened.target
        unused = [program.results[index].name for index in missing]
        plan = _make_plan(program, wrt, of, unused, self.target)
        self._native = _native.Operator.load(opened, plan, self._staged)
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
        self._input_names = [each.name for each in self.inputs]
        self._backward_names = [self.inputs[index].name for index in self.kept]
        self._backward_names += "the saved values", *(each.name for each in cotangents)
        # It may end up in a graph that is cached on disk, and another release may save more.
        identity = program, wanted, place, missing, self.kept, self.saved_words
        self.key = hashlib.sha256(repr(identity).encode()).hexdigest()

    def without(self, missing: tuple[int, ...]) -> "CompiledStep":
        """The step whose backward follows this one's forward when these cotangents are missing."""
        if missing not in self._partial:
            step = CompiledStep(self.program, self._wanted, self._place, missing)
            if step.saved_words != self.saved_words or not set(step.kept) <= set(self.kept):
                raise Error(f"{self.program.name}: a backward needs values that were not saved")
            self._partial[missing] = step
        return self._partial[missing]

    def _allocate(self, element: str, shape: list[int]) -> tuple[Tensor, object]:
        tensor = torch.empty(shape, dtype=DTYPES[element], device=self.device)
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

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the results, and then the saved values as one tensor."""
        try:
            capsules = self._export(inputs, self._input_names)
            return self._native.forward(capsules, self._allocate, *self._get_queue())
        except (RuntimeError, BufferError):
            self._explain(inputs)
            raise

    def _explain(self, inputs: Sequence[Tensor]) -> None:
        """Names an input that DLPack could not carry. Only a failed call pays for these tests."""
        for spec, each in zip(self.inputs, inputs, strict=True):
            subject = f"input '{spec.name}'"
            spell_dtype(each.dtype, subject)
            if each.device != self.device or each.layout != torch.strided:
                raise Error(
                    f"{subject}: expected a strided tensor on {self.device}, "
                    f"found a {each.layout} one on {each.device}"
                )

    def get_sizes(self, inputs: Sequence[Tensor]) -> list[int]:
        """That of each `?`, which is all that backward needs of an input it does not read."""
        return [inputs[index].shape[axis] for index, axis in self.dynamic_axes]

    def backward(self, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """From the kept inputs, the saved values, the cotangents and `get_sizes`."""
        capsules = self._export(tensors, self._backward_names)
        return self._native.backward(capsules, sizes, self._allocate, *self._get_queue())


def _find_primals(gradients: list[Spec], primals: list[Spec]) -> list[int]:
    names = [f"grad.{primal.name}" for primal in primals]
    return [names.index(gradient.name) for gradient in gradients]


_steps: weakref.WeakValueDictionary[Hashable, CompiledStep] = weakref.WeakValueDictionary()


def get_step(program: Program, wanted: tuple[bool, ...], place: Place) -> CompiledStep:
    """Equal programs, such as those of a model's layers, share one compilation."""
    key = program, wanted, place
    return _steps.get(key) or _steps.setdefault(key, CompiledStep(*key))
