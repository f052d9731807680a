"""usage: grows_linearly.py KIND LENGTH

Checks that ten times the length gives about ten times the plan.
"""

import subprocess
import sys
from pathlib import Path


def measure(length):
    chain = [sys.executable, Path(__file__).with_name("chains.py"), sys.argv[1], str(length)]
    Path("chain.mlir").write_bytes(subprocess.check_output(chain))
    subprocess.check_call(["gradfuse-compile", "chain.mlir", "--grad", "-o", "chain.plan"])
    return Path("chain.plan").stat().st_size


# A plan of any length holds the device headers.
empty, short, long = measure(1), measure(int(sys.argv[2])), measure(10 * int(sys.argv[2]))
assert long - empty < 15 * (short - empty), (empty, short, long)
