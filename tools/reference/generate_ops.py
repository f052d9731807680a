#!/usr/bin/env python3
"""Writes the Python module gradfuse.ops from the TableGen records."""

import argparse
import re
import textwrap
from pathlib import Path

from generate import ROOT, Record, Records, get_instances, get_position, get_prose, load

HEADER = '''"""The ops of the gf dialect, for use in a function under `gradfuse.jit`.

`dtype` is the result's element type. A negative axis counts from the last.
Generated from TableGen. Do not edit.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from gradfuse import _emit
from gradfuse._emit import Operand
'''

# By an attribute's storage class: its Python type, and the function of _emit that spells it.
ATTRIBUTES = {
    "::mlir::IntegerAttr": ("int", "spell_integer"),
    "::mlir::FloatAttr": ("float", "spell_real"),
    "::mlir::UnitAttr": ("bool", "spell_flag"),
}
# The same by name, for the attributes that count the axes of the op's first operand.
AXES = {
    "axis": ("int", "spell_axis"),
    "axes": ("int | Sequence[int]", "spell_axes"),
    "permutation": ("Sequence[int]", "spell_axes"),
}
FIXED_ELEMENTS = {"GF_F32Tensor": "f32", "GF_I32Tensor": "i32", "GF_MaskTensor": "i1"}
# The operands that may be Python numbers, and that are promoted to one type as in PyTorch.
PEERS = ("lhs", "rhs", "on_true", "on_false")
# The ops whose rules leave part of the result's type to the caller.
NEEDS_SHAPE = {"reshape", "broadcast"}
NEEDS_DTYPE = {"cast"}
MAY_GIVE_F32 = {"linear", "matmul", "grouped_gemm", "grouped_linear", "moe_route_weights"}


def bind_operand(constraint: Record, name: str) -> tuple[str, str]:
    """Returns the parameter, and the items that it adds to the list of operands."""
    if "Variadic" in constraint["!superclasses"]:
        return f"{name}: Sequence[Tensor]", f"*(({name!r}, each) for each in {name})"
    if "Optional" in constraint["!superclasses"]:
        items = f"*([] if {name} is None else [({name!r}, {name})])"
        return f"{name}: Tensor | None = None", items
    hint = "Operand" if name in PEERS else "Tensor"
    return f"{name}: {hint}", f"({name!r}, {name})"


def bind_attribute(records: Records, op: Record, constraint: Record, name: str) -> tuple[str, str]:
    """Returns the parameter, and the expression that spells its value for the IR."""
    base = constraint
    while base.get("baseAttr") and "enum" not in base:
        base = records[base["baseAttr"]["def"]]
    default = constraint["defaultValue"]
    if "enum" in base:
        enumerants = records[base["enum"]["def"]]["enumerants"]
        cases = [records[case["def"]]["str"] for case in enumerants]
        hint = f"Literal{cases}"
        spelling = f"_emit.spell_choice({name}, {base['mnemonic']!r}, {cases})"
        default = default and repr(default.rpartition("::")[2])
    elif name in AXES:
        hint, speller = AXES[name]
        spelling = f"_emit.{speller}({name}, {op['arguments']['args'][0][1]})"
    else:
        hint, speller = ATTRIBUTES[base["storageType"].strip()]
        spelling = f"_emit.{speller}({name})"
    if default:
        return f"{name}: {hint} = {'False' if default == 'false' else default}", spelling
    if constraint["isOptional"]:
        return f"{name}: {hint} | None = None", f"None if {name} is None else {spelling}"
    return f"{name}: {hint}", spelling


def bind(records: Records, op: Record) -> str:
    name = op["opName"]
    if name == "constant":
        return "constant = _emit.constant\n"
    parameters: list[str] = []
    keywords: list[str] = []
    operands, attributes = [], []
    for reference, argument in op["arguments"]["args"]:
        constraint = records[reference["def"]]
        if "Attr" in constraint["!superclasses"]:
            parameter, spelling = bind_attribute(records, op, constraint, argument)
            attributes.append(f"{argument!r}: {spelling}")
        else:
            parameter, items = bind_operand(constraint, argument)
            operands.append(items)
        is_keyword = "Attr" in constraint["!superclasses"] and " = " in parameter
        # Python has no required parameter after an optional one, unless it is a keyword.
        is_keyword |= " = " not in parameter and any(" = " in each for each in parameters)
        (keywords if is_keyword else parameters).append(parameter)

    results = [(result, FIXED_ELEMENTS.get(of["def"])) for of, result in op["results"]["args"]]
    arguments = [
        repr(name),
        f"[{', '.join(operands)}]",
        f"{{{', '.join(attributes)}}}",
        str(results),
    ]
    if name in NEEDS_SHAPE:
        parameters.append("shape: Sequence[int | None]")
        arguments.append("shape=shape")
    if name in NEEDS_DTYPE:
        parameters.append("dtype: torch.dtype")
    if name in MAY_GIVE_F32:
        keywords.append("dtype: torch.dtype | None = None")
    if name in NEEDS_DTYPE | MAY_GIVE_F32:
        arguments.append("dtype=dtype")
    if get_position(op)[0] == "MatmulOps.td":
        arguments.append("is_product=True")

    values = [result for result, _ in results]
    returned = "Tensor" if len(values) == 1 else f"tuple[{', '.join('Tensor' for _ in values)}]"
    prose = re.sub(r"\s*```mlir.*?```", "", get_prose(op), flags=re.DOTALL)
    body = (
        f'r"""{op["summary"]}\n\n{prose}\n"""\n'
        f"[{', '.join(values)}] = _emit.emit({', '.join(arguments)})\n"
        f"return {', '.join(values)}\n"
    )
    signature = ", ".join(parameters + (["*", *keywords] if keywords else []))
    return f"@_emit.opaque\ndef {name}({signature}) -> {returned}:\n{textwrap.indent(body, '    ')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tblgen", required=True)
    parser.add_argument("-I", dest="includes", action="append", default=[])
    parser.add_argument("-o", dest="output", type=Path, required=True)
    options = parser.parse_args()

    records = load(options.tblgen, options.includes, sorted(ROOT.glob("dialect/Graph/*Ops.td")))
    ops = [op for op in get_instances(records, "GF_GraphOp") if op["isInPython"]]
    broadcasting = ["broadcast"] + [
        op["opName"] for op in ops if any(name in PEERS for _, name in op["arguments"]["args"])
    ]
    names = f"_PEERS = {PEERS}\n_BROADCASTING = {broadcasting}\n"
    names += f"__all__ = {sorted(op['opName'] for op in ops)}\n"
    options.output.write_text("\n\n".join([HEADER, names, *(bind(records, op) for op in ops)]))


if __name__ == "__main__":
    main()
