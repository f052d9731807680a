"""A GPU's call does not wait, so its bad value raises at a later call or at `poll`.

The package copies CPU tensors to the simulator and back, and the copy back would report the value.
So here tensors are handed over in the simulator's own memory, as CUDA tensors are.
"""

import ctypes
import types
from pathlib import Path

import pytest
import torch
from torch.utils.dlpack import to_dlpack

import gradfuse
from gradfuse import _native, _step, ops

CUDA = 2  # DLPack's number for the kind of device


class Head(ctypes.Structure):
    """How DLPack's tensor starts."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32))


@pytest.fixture
def loss(simulator, monkeypatch):
    """A function whose results stay on the device."""
    gradfuse._devices.open_device(gradfuse._devices.find_place(torch.ones(1)))
    driver = ctypes.CDLL(str(Path(gradfuse.__file__).with_name("simulator.so")))
    context, addresses = ctypes.c_void_p(), []
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(Head), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def upload(tensor):
        capsule, size = to_dlpack(tensor), ctypes.c_size_t(tensor.nbytes)
        head = open_capsule(capsule, b"dltensor").contents
        if tensor.nbytes:
            addresses.append(address := ctypes.c_void_p())
            assert driver.cuMemAlloc_v2(ctypes.byref(address), size) == 0
            assert driver.cuMemcpyHtoD_v2(address, ctypes.c_void_p(head.data), size) == 0
            head.data = address
        head.device = CUDA
        return capsule

    unstaged = types.SimpleNamespace(load=lambda *a: _native.Operator.load(*a[:2], False, a[3]))
    monkeypatch.setattr(_step, "_native", types.SimpleNamespace(Operator=unstaged))
    monkeypatch.setattr(_step, "_steps", {})
    monkeypatch.setattr(_step, "to_dlpack", upload)
    monkeypatch.setattr(_step.CompiledStep, "_get_queue", lambda _: (0, False))
    fused = gradfuse.jit(ops.cross_entropy)
    yield lambda label: fused(torch.ones(3, 8, requires_grad=True), torch.tensor([1, label, 2]))
    for each in addresses:
        driver.cuMemFree_v2(each)
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(0)


@pytest.mark.parametrize("later", ["poll", "call", "backward"])
def test_a_bad_label_raises_later_and_once(later, loss):
    loss(7)
    gradfuse.poll()
    bad = loss(77)
    with pytest.raises(gradfuse.Error, match=r"an earlier call.* found 77"):
        {"poll": gradfuse.poll, "call": lambda: loss(7), "backward": bad.backward}[later]()
    gradfuse.poll()
    loss(7)
