"""Keeps the pages of large CPU buffers from one step of training to the next.

PyTorch caches a GPU's memory, but leaves the CPU's to malloc. That maps each large gradient anew in
every step, at a fault for each page, and cannot put it where the saved values have just been. Here
all of them share one range of huge pages, which is as large as the most that is in use at once.
"""

import bisect
import collections
import contextlib
import ctypes
import math
import mmap
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 2 << 20
_LEAST_BYTES = _HUGE_PAGE_BYTES
# Linux's, which not every build of Python names.
_MAP_NORESERVE, _MADV_HUGEPAGE = 0x4000, 14
# What a trim gives back is faulted in again, so more of them would cost a step some percent.
_BYTES_BETWEEN_TRIMS = 1 << 30
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)


def _round_up(count: int) -> int:
    return -(-count // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES


class Pool:
    """Gives each buffer the first free range that is long enough."""

    def __init__(self, capacity: int) -> None:
        flags = mmap.MAP_PRIVATE | _MAP_NORESERVE
        self._memory = mmap.mmap(-1, capacity + _HUGE_PAGE_BYTES, flags)
        first = -torch.frombuffer(self._memory, dtype=torch.uint8).data_ptr() % _HUGE_PAGE_BYTES
        self._advise(_MADV_HUGEPAGE, first, first + capacity)
        # Sorted, and no two touch.
        self._free = [(first, first + capacity)]
        # A buffer may die at any time, also while the lock is held.
        self._returned: collections.deque[tuple[int, int]] = collections.deque()
        self._lock = threading.Lock()
        self._is_keeping, self._bytes_since_trim = True, 0

    def _advise(self, advice: int, start: int, stop: int) -> None:
        with contextlib.suppress(OSError):  # Not every kernel has each.
            self._memory.madvise(advice, start, stop - start)

    def _give_back(self, start: int, stop: int) -> None:
        if not self._is_keeping:
            self._advise(mmap.MADV_DONTNEED, start, stop)
        self._returned.append((start, stop))

    def _collect(self) -> None:
        while self._returned:
            start, stop = self._returned.pop()
            at = bisect.bisect(self._free, (start, stop))
            if at < len(self._free) and self._free[at][0] == stop:
                stop = self._free.pop(at)[1]
            if at and self._free[at - 1][1] == start:
                start = self._free.pop(at := at - 1)[0]
            self._free.insert(at, (start, stop))

    def _take(self, length: int) -> int | None:
        with self._lock:
            self._collect()
            for at, (start, stop) in enumerate(self._free):
                if stop - start >= length:
                    self._free[at : at + 1] = [(start + length, stop)] * (stop - start > length)
                    return start
        return None

    def _pace_heap(self, length: int) -> None:
        """The holes that PyTorch's own ops leave in malloc's heap are of no use to the pool."""
        self._bytes_since_trim += length
        if _trim_heap and self._bytes_since_trim >= _BYTES_BETWEEN_TRIMS:
            self._bytes_since_trim = 0
            _trim_heap(0)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor | None:
        length = math.prod(shape) * dtype.itemsize
        if length < _LEAST_BYTES or (start := self._take(_round_up(length))) is None:
            return None
        self._pace_heap(length)
        window = memoryview(self._memory)[start : start + length]
        weakref.finalize(window, self._give_back, start, start + _round_up(length)).atexit = False
        # To autograd, a view would not be a tensor of its own.
        return torch.frombuffer(window, dtype=dtype).resize_(shape)

    def close(self) -> None:
        """Returns the free pages to the system now, and the others as their buffers die."""
        self._is_keeping = False
        if self._lock.acquire(blocking=False):
            self._collect()
            for each in self._free:
                self._advise(mmap.MADV_DONTNEED, *each)
            self._lock.release()


class Lease:
    """Pages are kept for as long as this is alive."""

    def __init__(self) -> None:
        self.pool: Pool | None = None
        with contextlib.suppress(OSError):  # The address space may be limited.
            self.pool = Pool(_round_up(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE))
            weakref.finalize(self, self.pool.close).atexit = False

    def copy(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        pooled = self.pool.allocate(tensor.shape, dtype) if self.pool and tensor.is_cpu else None
        return tensor.to(dtype, copy=True) if pooled is None else pooled.copy_(tensor)

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """The programs that are called inside take from the pool, and so does their backward."""
        token = _is_in_use.set(True)
        try:
            yield
        finally:
            _is_in_use.reset(token)


_is_in_use = ContextVar("gradfuse_pages", default=False)
# By process, since a forked one may have inherited a lock that is held.
_leases: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()
_programs: weakref.WeakSet[object] = weakref.WeakSet()


def lease() -> Lease:
    return _leases.get(os.getpid()) or _leases.setdefault(os.getpid(), Lease())


def allocate(
    program: object, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if _is_in_use.get():
        _programs.add(program)
    held = _leases.get(os.getpid()) if program in _programs and device.type == "cpu" else None
    pooled = held.pool.allocate(shape, dtype) if held and held.pool else None
    return torch.empty(shape, dtype=dtype, device=device) if pooled is None else pooled
