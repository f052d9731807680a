"""Checks and times gradfuse's kernels on a GPU host that has no MLIR and no network."""
