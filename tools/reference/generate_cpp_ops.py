#!/usr/bin/env python3
"""Writes gradfuse/Ops.h, the ops of the C++ graph builder, and their source from TableGen."""

import argparse
import re
from dataclasses import dataclass, field
from pathlib import Path

from generate import ROOT, Record, Records, get_instances, get_prose, load
from generate_ops import AXES, FIXED_ELEMENTS, MAY_GIVE_F32, NEEDS_DTYPE, NEEDS_SHAPE, PEERS

HEADER = """// The ops of the gf dialect. A negative axis counts from the last.
// Generated from TableGen. Do not edit.
#pragma once

#include "gradfuse/Value.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace gradfuse::ops {
"""
SOURCE = """// Generated from TableGen. Do not edit.
#include "gradfuse/Ops.h"

#include "lib/Graph/OpCall.h"

namespace gradfuse::ops {

using detail::OpCall;
"""
FOOTER = "} // namespace gradfuse::ops\n"

# By an attribute's storage class.
ATTRIBUTES = {
    "::mlir::IntegerAttr": "int64_t",
    "::mlir::FloatAttr": "double",
    "::mlir::UnitAttr": "bool",
    "::mlir::DenseI64ArrayAttr": "std::vector<int64_t>",
}


def to_pascal(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def to_camel(name: str) -> str:
    return name[0] + to_pascal(name)[1:]


def write_struct(name: str, members: list[str]) -> str:
    return f"struct {name} {{\n" + "".join(f"  {member};\n" for member in members) + "};\n"


def get_cases(records: Records, attribute: Record) -> list[str]:
    return [records[case["def"]]["str"] for case in records[attribute["enum"]["def"]]["enumerants"]]


def write_enum(records: Records, attribute: Record) -> tuple[str, str]:
    """Returns the enum, and the function that spells its cases for the IR."""
    mnemonic, cases = attribute["mnemonic"], get_cases(records, attribute)
    name = to_pascal(mnemonic)
    lines = [
        f"static OpCall::Choice spell({name} value) {{",
        "  switch (value) {",
        *(
            f'  case {name}::{to_pascal(case)}: return {{"{mnemonic}", "{case}"}};'
            for case in cases
        ),
        "  }",
        f'  return {{"{mnemonic}", ""}};',
        "}\n",
    ]
    listed = ", ".join(map(to_pascal, cases))
    return f"enum class {name} : uint8_t {{ {listed} }};\n", "\n".join(lines)


@dataclass
class Function:
    """What an op needs becomes a parameter, and what it may have a member of its options."""

    parameters: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    enums: dict[str, Record] = field(default_factory=dict)

    def add_operand(self, constraint: Record, name: str) -> None:
        variable = to_camel(name)
        add = f'call.operands.push_back({{"{name}", '
        if "Variadic" in constraint["!superclasses"]:
            self.parameters.append(f"const std::vector<Value> &{variable}")
            self.statements.append(f"for (const Value &each : {variable}) {add}each}});")
        elif "Optional" in constraint["!superclasses"]:
            self.options.append(f"std::optional<Value> {variable} = {{}}")
            self.statements.append(f"if (options.{variable}) {add}*options.{variable}}});")
        elif name in PEERS:
            self.parameters.append(f"const Operand &{variable}")
            self.statements.append(f"{add}{variable}.value, true}});")
        else:
            self.parameters.append(f"const Value &{variable}")
            self.statements.append(f"{add}{variable}}});")

    def add_attribute(self, records: Records, constraint: Record, name: str) -> None:
        base = constraint
        while base.get("baseAttr") and "enum" not in base:
            base = records[base["baseAttr"]["def"]]
        variable, default = to_camel(name), constraint["defaultValue"]
        convert = "call.countAxes({})" if name in AXES else "{}"
        if "enum" in base:
            self.enums[base["mnemonic"]] = base
            kind, convert = to_pascal(base["mnemonic"]), "spell({})"
            default = default and f"{kind}::{to_pascal(default.rpartition('::')[2])}"
        else:
            kind = ATTRIBUTES[base["storageType"].strip()]
        condition = ""
        if default:
            self.options.append(f"{kind} {variable} = {default}")
            variable = f"options.{variable}"
        elif constraint["isOptional"]:
            self.options.append(f"std::optional<{kind}> {variable} = {{}}")
            condition, variable = f"if (options.{variable}) ", f"*options.{variable}"
        else:
            self.parameters.append(
                f"const {kind} &{variable}" if "<" in kind else f"{kind} {variable}"
            )
        value = convert.format(variable)
        self.statements.append(f'{condition}call.attributes.emplace_back("{name}", {value});')

    def add_results(self, op: Record) -> None:
        for constraint, _ in op["results"]["args"]:
            fixed = FIXED_ELEMENTS.get(constraint["def"])
            elements = f"DType::{fixed.upper()}" if fixed else ""
            self.statements.append(f"call.results.push_back({{{elements}}});")
        if op["opName"] in NEEDS_SHAPE:
            self.parameters.append("const Shape &shape")
            self.statements.append("call.results[0].shape = shape;")
        if op["opName"] in NEEDS_DTYPE:
            self.parameters.append("DType type")
            self.statements.append("call.results[0].elements = type;")
        if op["opName"] in MAY_GIVE_F32:
            self.options.append("std::optional<DType> type = {}")
            self.statements.append("if (options.type) call.results[0].elements = options.type;")


def write_comment(op: Record) -> str:
    prose = re.sub(r"\s*```mlir.*?```", "", get_prose(op), flags=re.DOTALL)
    return "".join(
        f"/// {line}".rstrip() + "\n" for line in [op["summary"], "", *prose.split("\n")]
    )


def write_op(op: Record, function: Function) -> tuple[str, str]:
    """Returns the declarations, and the definition."""
    name, types = op["opName"], ""
    defaults = {"Where where": "Where::current()"}
    if function.options:
        types += write_struct(f"{to_pascal(name)}Options", function.options)
        defaults = {f"const {to_pascal(name)}Options &options": "{}", **defaults}
    results = [to_camel(result) for _, result in op["results"]["args"]]
    returned = "Value" if len(results) == 1 else f"{to_pascal(name)}Results"
    if len(results) > 1:
        types += write_struct(returned, [f"Value {result}" for result in results])

    start = f"{returned} {to_camel(name)}("
    declared = function.parameters + [f"{each} = {value}" for each, value in defaults.items()]
    body = [
        f'OpCall call{{"gf.{name}", where}};',
        *function.statements,
        "const std::vector<Value> made = call.add();",
        f"return {{{', '.join(f'made[{at}]' for at in range(len(results)))}}};",
    ]
    return (
        f"{types}{write_comment(op)}{start}{', '.join(declared)});\n",
        f"{start}{', '.join([*function.parameters, *defaults])}) {{\n"
        + "".join(f"  {line}\n" for line in body)
        + "}\n",
    )


def write_all(records: Records) -> list[tuple[str, str]]:
    enums: dict[str, Record] = {}
    written = []
    for op in get_instances(records, "GF_GraphOp"):
        # A constant has no operand to find its graph by, so it is a method of Graph.
        if not op["isInPython"] or op["opName"] == "constant":
            continue
        function = Function(enums=enums)
        for reference, name in op["arguments"]["args"]:
            constraint = records[reference["def"]]
            if "Attr" in constraint["!superclasses"]:
                function.add_attribute(records, constraint, name)
            else:
                function.add_operand(constraint, name)
        function.add_results(op)
        written.append(write_op(op, function))
    return [write_enum(records, each) for each in enums.values()] + written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tblgen", required=True)
    parser.add_argument("-I", dest="includes", action="append", default=[])
    parser.add_argument("--header", type=Path, required=True)
    parser.add_argument("--source", type=Path, required=True)
    options = parser.parse_args()

    records = load(options.tblgen, options.includes, sorted(ROOT.glob("dialect/Graph/*Ops.td")))
    declarations, definitions = zip(*write_all(records), strict=True)
    options.header.parent.mkdir(parents=True, exist_ok=True)
    options.header.write_text("\n".join([HEADER, *declarations, FOOTER]))
    options.source.write_text("\n".join([SOURCE, *definitions, FOOTER]))


if __name__ == "__main__":
    main()
