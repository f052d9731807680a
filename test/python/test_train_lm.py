import subprocess
import sys
from pathlib import Path

import gradfuse

ROOT = Path(__file__).resolve().parents[2]
# The package under test lies in BUILD/python/gradfuse.
TOOLS = Path(gradfuse.__file__).absolute().parents[2] / "bin"


def test_the_loss_follows_pytorchs_for_100_steps():
    script = ROOT / "examples/train_lm/beside_pytorch.py"
    text = ROOT / "test/runtime/data/frozen/0.1/moe.plan"  # Mostly source code; it never changes.
    command = [sys.executable, script, f"--bin={TOOLS}", f"--text={text}"]
    done = subprocess.run([*command, "--device=cpu"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n 100 " in done.stdout
