"""Finds a kernel's main loop in its SASS."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Sass:
    registers: int
    lines: list[str]  # Instructions and labels, in order.

    def innermost_loop(self, opcode: str) -> list[str]:
        """The instructions of the shortest loop that has this opcode."""
        labels = {line[:-1]: i for i, line in enumerate(self.lines) if line.endswith(":")}
        loops = []
        for end, line in enumerate(self.lines):
            branch = re.search(r"BRA.*`\((\S+)\)", line)
            if branch:
                loop = self.lines[labels[branch[1]] : end + 1]
                if count(loop, opcode) > 0:
                    loops.append([line for line in loop if not line.endswith(":")])
        return min(loops, key=len)


def count(instructions: list[str], opcode: str) -> int:
    return sum(opcode in instruction for instruction in instructions)


def disassemble(nvdisasm: str, cubin: bytes, folder: Path) -> Sass:
    path = folder / "kernel.cubin"
    path.write_bytes(cubin)
    text = subprocess.run([nvdisasm, path], check=True, capture_output=True, text=True).stdout
    registers = re.search(r"EIATTR_REGCOUNT.*?\.word\s+index.*?\.word\s+(0x\w+)", text, re.S)
    if registers is None:
        raise SystemExit("nvdisasm's listing has no register count")
    code = text[text.index("\n.text.") :]
    found = re.findall(r"^(\.L_\w+:)|^\s+/\*[0-9a-f]+\*/\s+(.*;)", code, re.M)
    return Sass(int(registers[1], 16), [label or instruction for label, instruction in found])
