import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("script", "ranks"), [("ranks", 2), ("ranks", 4), ("model_ranks", 2)])
def test_ranks_match_one_process(script, ranks):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*torchrun, *loopback, Path(__file__).with_name(f"{script}.py")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("matches") == ranks
