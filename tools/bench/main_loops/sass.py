"""Finds a kernel's main loop and its epilogue in its SASS."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

BRANCH = re.compile(r"BRA.*`\((\S+)\)")
LAST_WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0"
# What only a whole tile's epilogue does all of: TMA, arithmetic, shuffles and a row's stores.
WORK = re.compile(r"UTMA|STS|LDSM|MUFU|SHFL|F2FP|FADD|FMUL|FFMA|FMNMX|STG\.E ")


@dataclass
class Sass:
    registers: int
    lines: list[str]  # Instructions and labels, in order.

    def labels(self) -> dict[str, int]:
        return {line[:-1]: i for i, line in enumerate(self.lines) if line.endswith(":")}

    def epilogue_length(self) -> int:
        """The instructions from a tile's last wait for wgmma to the next tile.

        It follows the shortest of the paths that do the most work, which is that of a whole tile.
        So it leaves out the stores where a group ends, and the accumulators of an empty group.
        """
        labels = self.labels()
        (start,) = (i for i, line in enumerate(self.lines) if LAST_WAIT in line)
        best = {len(self.lines): (0, 0)}  # From each line on: the work, and minus the length.
        for i in range(len(self.lines) - 1, start, -1):
            line = self.lines[i]
            branch = BRANCH.search(line)
            target = labels[branch[1]] if branch else i + 1
            if start < target <= i and count(self.lines[target:i], "STSM") and "@" in line:
                raise SystemExit("the epilogue is a loop, whose turns cannot be counted")
            ways = [best[target] if target > i and "EXIT" not in line else (0, 0)]
            if line.startswith("@") or re.search(r"BRA(\.\w+)* !?U?[PR]", line):
                ways.append(best[i + 1])
            work, length = max(ways)
            best[i] = work + bool(WORK.search(line)), length - (not line.endswith(":"))
        return -best[start + 1][1]

    def innermost_loop(self, opcode: str) -> list[str]:
        """The instructions of the shortest loop that has this opcode."""
        labels = self.labels()
        loops = []
        for end, line in enumerate(self.lines):
            branch = BRANCH.search(line)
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
