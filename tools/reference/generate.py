#!/usr/bin/env python3
"""Writes the reference pages of the ops and the passes from the TableGen records."""

import argparse
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
NOTICE = "<!-- Generated from TableGen by `ninja -C build gradfuse-docs`. Do not edit. -->"
TITLES = {
    "Checked": "Checked forms of trusted ops",
    "Custom": "Custom derivatives",
    "Index": "Indexing",
    "Matmul": "Matrix products",
    "Moe": "Mixture of experts",
}

Record = dict[str, Any]
Records = dict[str, Record]


def load(tblgen: str, includes: list[str], files: list[Path]) -> Records:
    source = "".join(f'include "{file.relative_to(ROOT)}"\n' for file in files)
    command = [tblgen, "--dump-json", *(f"-I{path}" for path in [ROOT, *includes])]
    done = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)
    records: Records = json.loads(done.stdout)
    return records


def get_position(record: Record) -> tuple[str, int]:
    file, _, line = record["!locs"][0].rpartition(":")
    return Path(file).name, int(line)


def get_instances(records: Records, base: str) -> list[Record]:
    return sorted((records[name] for name in records["!instanceof"][base]), key=get_position)


def get_prose(record: Record) -> str:
    return textwrap.dedent(record["description"]).strip()


def spell_argument(records: Records, constraint: str, name: str) -> str:
    record = records[constraint]
    if "Variadic" in record["!superclasses"]:
        return f"{name}..."
    is_optional = "Optional" in record["!superclasses"] or record.get("isOptional")
    return f"{name}?" if is_optional else name


def spell_signature(records: Records, op: Record) -> str:
    operands: list[str] = []
    attributes: list[str] = []
    for constraint, name in op["arguments"]["args"]:
        is_attribute = "Attr" in records[constraint["def"]]["!superclasses"]
        spelling = spell_argument(records, constraint["def"], name)
        (attributes if is_attribute else operands).append(spelling)
    text = f"{op['opName']}({', '.join(operands)})"
    return f"{text} {{{', '.join(attributes)}}}" if attributes else text


def write_dialect(records: Records, dialect: str) -> list[str]:
    prefix = records[dialect]["name"]
    families: dict[str, list[Record]] = {}
    for op in get_instances(records, "GF_Op"):
        family = get_position(op)[0].removesuffix("Ops.td")
        if op["opDialect"]["def"] == dialect:
            families.setdefault(TITLES.get(family, family), []).append(op)
    index = ["| Family | Ops |", "|---|---|"]
    sections = []
    for title, ops in families.items():
        links = " ".join(f"[`{op['opName']}`](#{prefix}{op['opName']})" for op in ops)
        index.append(f"| {title} | {links} |")
        sections.append(f"## {title}")
        for op in ops:
            sections.append(f"### {prefix}.{op['opName']}")
            sections.append(f"`{prefix}.{spell_signature(records, op)}`: {op['summary']}")
            sections.append(get_prose(op))
    guide = "[language.md](language.md) has the syntax and the rules that all ops share."
    return [get_prose(records[dialect]), guide, "\n".join(index), *sections]


def write_passes(records: Records) -> list[str]:
    blocks = [
        "# Passes",
        "Each pass runs alone, as `gradfuse-opt FILE.mlir --PASS[=OPTIONS]`, and checks that its "
        "input\nhas the form that it needs. The [tutorial](tutorial.md#stages) lists the stages, "
        "which run passes\nin order. Lists take commas, and options are separated by spaces:\n"
        '`--gf-append-backward="wrt=x,w of=loss"`.',
    ]
    for each in get_instances(records, "Pass"):
        blocks += [f"## {each['argument']}", f"{each['summary']}. It takes {each['needs']}."]
        blocks.append(get_prose(each))
        options = [records[option["def"]] for option in each["options"]]
        if options:
            rows = [f"| `{option['argument']}` | {option['description']} |" for option in options]
            blocks.append("\n".join(["| Option | Meaning |", "|---|---|", *rows]))
    return blocks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tblgen", default="llvm-tblgen")
    parser.add_argument("-I", dest="includes", action="append", default=[], help="MLIR's headers")
    parser.add_argument("--check", action="store_true", help="fail if a page is out of date")
    options = parser.parse_args()

    def read(pattern: str) -> Records:
        return load(options.tblgen, options.includes, sorted(ROOT.glob(pattern)))

    ops = read("dialect/*/*Ops.td")
    pages = {
        "docs/ops.md": ["# Ops", *write_dialect(ops, "Gf_Dialect")],
        "docs/kernel-ops.md": ["# The compiler's own ops", *write_dialect(ops, "Gfk_Dialect")],
        "docs/passes.md": write_passes(read("passes/Passes.td")),
    }
    for name, blocks in pages.items():
        text = re.sub(r" +\n", "\n", "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n")
        if not options.check:
            (ROOT / name).write_text(text)
        elif (ROOT / name).read_text() != text:
            print(f"{name} is out of date: run `ninja -C build gradfuse-docs`", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
