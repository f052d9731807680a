"""Sets glibc's allocator for fair timing, and measures memory."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

LIBC = ctypes.CDLL("libc.so.6")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
NEVER = -1


def keep_pages() -> None:
    """By default each large tensor is mapped anew, and PyTorch loses half its time to faults."""
    LIBC.mallopt(M_MMAP_MAX, 0)
    LIBC.mallopt(M_TRIM_THRESHOLD, NEVER)


class MallInfo(ctypes.Structure):
    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in NAMES.split()]


def allocated_bytes() -> int:
    """What malloc has handed out, to any thread, and not had back."""
    LIBC.mallinfo2.restype = MallInfo
    info = LIBC.mallinfo2()
    return info.uordblks + info.hblkhd


def resident_bytes(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kib)


def peak_growth(*works: Callable[[], None]) -> int:
    """How far the process's resident memory rises above where it started."""
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident_bytes("VmRSS")
    for work in works:
        work()
    return resident_bytes("VmHWM") - before
