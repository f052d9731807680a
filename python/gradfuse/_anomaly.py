"""Under `torch.autograd.detect_anomaly`, names the op that made a NaN."""

import linecache
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from gradfuse._compiling import get_compiler, make_options
from gradfuse._devices import open_device
from gradfuse._native import Error, Plan
from gradfuse._types import is_float

if TYPE_CHECKING:
    from gradfuse._step import CompiledStep

_CASES = "GRADFUSE_NAN_CASES"


def is_checking() -> bool:
    return torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()


def keep_inputs(step: "CompiledStep", inputs: Sequence[Tensor]) -> list[Tensor]:
    """The caller is free to change those that backward does not read, so they are copied."""
    kept = set(step.kept)
    return [x.detach() if at in kept else x.detach().clone() for at, x in enumerate(inputs)]


def check_forward(
    step: "CompiledStep", inputs: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    outputs = {spec.name: each for spec, each in zip(step.results, results, strict=True)}
    named = dict(zip(step.program.arguments, inputs, strict=True))
    _check(step, step.forward_options, named, outputs)


def check_backward(
    step: "CompiledStep",
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    gradients: Mapping[int, Tensor],
) -> None:
    """`gradients` are by the input's position."""
    names = step.program.arguments
    named = dict(zip(names, inputs, strict=True))
    for at, cotangent in zip(step.differentiated, cotangents, strict=True):
        named[f"grad.{step.results[at].name}"] = cotangent
    outputs = {f"grad.{names[at]}": each for at, each in gradients.items() if step.wanted[at]}
    _check(step, step.backward_options, named, outputs)


def _export(tensors: Mapping[str, Tensor]) -> dict[str, object]:
    return {
        name: to_dlpack(each.detach().cpu().resolve_neg().contiguous())
        for name, each in tensors.items()
    }


def _check(
    step: "CompiledStep",
    options: Mapping[str, Any],
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
) -> None:
    bad = {name: x for name, x in outputs.items() if is_float(x.dtype) and x.isnan().any()}
    if not bad:
        return
    program, capsules = step.program, _export(inputs)
    cpu = open_device((torch.device("cpu"), torch.get_num_threads(), False))
    remarks, is_ours = get_compiler().find_nan(
        program.source, program.name, make_options(**options), cpu, capsules, _export(bad)
    )
    lines = [f"{step.plan.name} gave a NaN"]
    for text, file, line in remarks:
        lines.append(text)
        if code := linecache.getline(file, line).strip():
            lines.append(f"    {code}")
    if folder := os.environ.get(_CASES):
        lines.append(_save_case(Path(folder), step, options, capsules))
    elif is_ours:
        lines.append(f"To save the case for the report, run again with {_CASES}=FOLDER")
    raise Error("\n".join(lines))


def _save_case(
    parent: Path, step: "CompiledStep", options: Mapping[str, Any], inputs: dict[str, object]
) -> str:
    """Gives a line for the error, which a failure to save must not replace."""
    source = step.program.source
    program = "program.plan" if Plan.starts(source) else "program.mlir"
    flags = [f"--device={'cpu' if step.target == 'cpu' else 'cuda'}"]
    for name in ("entry", "grad", "wrt", "of", "strict", "tf32", "least_memory"):
        flag, value = f"--{name.replace('_', '-')}", options[name]
        text = ",".join(value) if isinstance(value, list) else value
        flags += [flag] if value is True else [f"{flag}={text}"] if value else []
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="nan-", dir=parent))
        (folder / "program.plan").write_bytes(step.plan.to_bytes())
        (folder / program).write_bytes(source)
        get_compiler().save_tensors(str(tensors := folder / "inputs.safetensors"), inputs)
    except (OSError, Error) as error:
        return f"{_CASES}: the case could not be saved: {error}"
    command = ["gradfuse-run", str(folder / program), *flags, f"--inputs={tensors}", "--find-nan"]
    return f"The case is saved. To run it: {shlex.join(command)}"
