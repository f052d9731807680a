"""Which of gradfuse's devices serves the tensors on one of PyTorch's."""

import functools
import os
from pathlib import Path

import torch

from gradfuse._native import Device, Error


def _read_simulation() -> bool:
    choice = os.environ.get("GRADFUSE_DEVICE") or "auto"
    if choice not in ("auto", "sim"):
        raise Error(f"GRADFUSE_DEVICE: expected auto or sim, found {choice!r}")
    return choice == "sim"


# Whether CPU tensors go to the GPU simulator.
simulating = _read_simulation()


@functools.cache
def open_device(device: torch.device, simulated: bool) -> Device:
    if simulated:
        # Once the simulator is loaded, PyTorch would take it for the driver. It looks only once.
        torch.cuda.is_available()
        return Device.cuda(0, str(Path(__file__).with_name("simulator.so")))
    if device.type == "cpu":
        return Device.cpu(torch.get_num_threads())
    if device.type == "cuda" and torch.version.cuda:
        return Device.cuda(device.index, "libcuda.so.1")
    raise Error(f"expected tensors on the CPU or on an NVIDIA GPU, found them on {device}")
