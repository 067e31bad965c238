"""Tuning of glibc's malloc for the buffers that simdjson allocates for each request."""

import ctypes
import platform

# Parameter numbers from <malloc.h>.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8

# Twice the maximum that glibc reaches by itself.
MMAP_THRESHOLD_BYTES = 64 * 2**20
TRIM_THRESHOLD_BYTES = 2 * MMAP_THRESHOLD_BYTES


def configure_malloc() -> None:
    """Let malloc reuse the parse buffers of bodies up to 8 MiB. Has no effect without glibc.

    simdjson reserves 8 bytes per byte of JSON. Above the mmap threshold, every request maps new
    pages, and the page faults add about 40% to the decoding time. Call this before any thread
    starts: an arena that already exists is still assigned to new threads.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # A thread's own arena unmaps its heaps regardless of the thresholds.
    mallopt(M_ARENA_MAX, 1)
    if mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES):  # An older glibc rejects the value.
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
