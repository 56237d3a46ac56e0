"""Arrays of more than 2^32 elements that take little memory."""

import math
import mmap
from pathlib import Path

import numpy as np
import pytest

ROWS, COLUMNS = 2**16 + 5, 2**16 + 19
COUNT = ROWS * COLUMNS
# On both sides of each limit of 32 bits.
PLACES = np.array([0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, COUNT - 1])
MAP_NORESERVE = 0x4000


def untouched(shape, dtype):
    """Zeros. Only the pages that are written take memory, and all others are one in the cache."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        memory.madvise(mmap.MADV_HUGEPAGE)
    except OSError as error:
        pytest.skip(f"cannot map {size} bytes in huge pages: {error}")
    return np.frombuffer(memory, dtype).reshape(shape)


def marked(dtype="u1"):
    """[ROWS, COLUMNS] of zeros, but for 1, 2, 3 and so on at PLACES."""
    x = untouched((COUNT,), dtype)
    x[PLACES] = np.arange(1, len(PLACES) + 1)
    return x.reshape(ROWS, COLUMNS)


def need_memory(size):
    available = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    for limit in map(
        Path("/sys/fs/cgroup").joinpath, ["memory.max", "memory/memory.limit_in_bytes"]
    ):
        if limit.exists() and limit.read_text().strip().isdigit():
            available = min(available, int(limit.read_text()))
    if available < size + 3 * 2**30:
        pytest.skip(f"it needs {size} bytes of memory, and some to spare")


def output(*shape):
    """Bytes that are all to be written. They start as 255, which no test expects everywhere."""
    need_memory(math.prod(shape))
    out = untouched(shape, "u1")
    out.fill(255)
    return out


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 100, shape, "u1")


def assert_rows(actual, expected_rows):
    """Compares every element, a few rows at a time. `expected_rows` is given a slice of them."""
    step = max(1, 2**18 // math.prod(actual.shape[1:]))
    for first in range(0, len(actual), step):
        rows = slice(first, first + step)
        assert np.array_equal(actual[rows], expected_rows(rows)), f"rows from {first}"


def schedule_of(function, *arguments):
    return function.inspect("plan", *arguments).split("schedule:")[1].splitlines()[0].strip()
