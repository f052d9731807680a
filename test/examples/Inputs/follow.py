"""usage: follow.py PAGE PROGRAM

Saves a page's MLIR block as PROGRAM, and runs the commands of its console blocks. The lines after a
command must occur in its output, in order, with any text in place of `...`.
"""

import re
import subprocess
import sys
from pathlib import Path

page = Path(sys.argv[1]).read_text()
Path(sys.argv[2]).write_text(re.search(r"```mlir\n(.*?)```", page, re.DOTALL)[1])

for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
    for line in block.splitlines():
        if line.startswith("$ "):
            command = line[2:]
            done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{command}: {done.stderr}"
            output = iter(done.stdout.splitlines())
            print(command)
            continue
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        assert any(re.fullmatch(pattern, each.strip()) for each in output), f"{command}: {line}"
