"""As much of NVRTC and of the driver API as it takes to compile and run one kernel."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

DYNAMIC_SHARED_LIMIT, BFLOAT16, SWIZZLE_128 = 8, 9, 3  # From cuda.h.
Argument = c_uint32 | c_uint64 | ctypes.Array[ctypes.c_char]


def call(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    if status := getattr(library, name)(*arguments):
        raise SystemExit(f"{name} failed with status {status}")


def compile_cubin(source: bytes, target: str) -> bytes:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvrtc = ctypes.CDLL(str(next(toolkit.glob("lib*/libnvrtc.so.*"), "libnvrtc.so")))
    # NVRTC's cache would call into the driver, which here is the simulator.
    flags = [f"-arch={target}".encode(), b"-std=c++20", b"-lineinfo", b"--no-cache"]
    options = (c_char_p * len(flags))(*flags)
    program, size = c_void_p(), c_size_t()
    call(nvrtc, "nvrtcCreateProgram", byref(program), source, b"kernel.cu", 0, None, None)
    call(nvrtc, "nvrtcCompileProgram", program, len(options), options)
    call(nvrtc, "nvrtcGetCUBINSize", program, byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call(nvrtc, "nvrtcGetCUBIN", program, cubin)
    return cubin.raw


class Driver:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        context = c_void_p()
        call(self.library, "cuInit", 0)
        call(self.library, "cuDevicePrimaryCtxRetain", byref(context), 0)
        call(self.library, "cuCtxSetCurrent", context)

    def upload(self, data: bytes) -> c_uint64:
        address, size = c_uint64(), c_size_t(len(data))
        call(self.library, "cuMemAlloc_v2", byref(address), size)
        call(self.library, "cuMemcpyHtoD_v2", address, data, size)
        return address

    def tensor_map(self, base: c_uint64, rows: int, columns: int, box_rows: int) -> Argument:
        """For boxes of 64 columns of a dense bf16 matrix."""
        room = ctypes.create_string_buffer(192)
        encoded = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 64)
        shape, strides = (c_uint64 * 2)(columns, rows), (c_uint64 * 1)(2 * columns)
        box, steps = (c_uint32 * 2)(64, box_rows), (c_uint32 * 2)(1, 1)
        layout = (BFLOAT16, 2, base, shape, strides, box, steps, 0, SWIZZLE_128, 0, 0)
        call(self.library, "cuTensorMapEncodeTiled", encoded, *layout)
        return encoded

    def run_block(
        self, ptx: str, name: str, threads: int, shared: int, arguments: Sequence[Argument]
    ) -> None:
        module, function = c_void_p(), c_void_p()
        call(self.library, "cuModuleLoadData", byref(module), ptx.encode())
        call(self.library, "cuModuleGetFunction", byref(function), module, name.encode())
        call(self.library, "cuFuncSetAttribute", function, DYNAMIC_SHARED_LIMIT, shared)
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = (1, 1, 1, threads, 1, 1, shared)
        call(self.library, "cuLaunchKernel", function, *shape, None, pointers, None)
        call(self.library, "cuCtxSynchronize")
