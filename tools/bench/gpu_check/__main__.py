"""Checks and times gradfuse's kernels on a GPU. Pack here, copy the folder over, and run there."""

import argparse
import sys
from pathlib import Path

from workloads import ROOT

from gpu_check import pack, run


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    packing = commands.add_parser("pack", help="make the folder; needs a build of gradfuse")
    packing.add_argument("folder", type=Path)
    packing.add_argument("--build", type=Path, default=ROOT / "build")
    packing.add_argument("--targets", nargs="+", default=["sm_90a", "sm_80", "sm_89"])
    packing.add_argument("--small", action="store_true", help="sizes that suit the simulator")

    running = commands.add_parser("run", help="what the folder's own `run` does")
    running.add_argument("folder", type=Path)
    running.add_argument("--out", type=Path, help="for the results (default: FOLDER/results)")
    running.add_argument("--seconds", type=float, default=460, help="stop after so long")
    running.add_argument("--stages", nargs="+", choices=run.STAGES, default=list(run.STAGES))
    running.add_argument("--only", default="", help="only the cases whose name holds this")
    running.add_argument("--build", type=Path, help="use this build, and not the folder's source")
    running.add_argument("--driver", default="libcuda.so.1", help="or the simulator's library")

    options = parser.parse_args()
    if options.command == "run":
        return run.main(options)
    if options.folder.exists() and any(options.folder.iterdir()):
        parser.error(f"{options.folder} is not empty")
    pack.main(options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
