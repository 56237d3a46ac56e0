"""What is timed in C++: the rooflines, and calls with no Python between them. See native.cpp."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_bool, c_double, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np

from arrays import Array, aligned_zeros
from timing import Batch

# Below this, a second thread costs the roofline more than it gains.
ROOFLINE_BYTES_PER_THREAD = 32 << 10


class _Stream(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64))


class Native:
    def __init__(self, build: Path, threads: int) -> None:
        self._threads = threads
        self._library = ctypes.CDLL(str(build / "libtiledag_bench.so"))
        for name, arguments in (
            ("threshold_grad", (c_void_p, c_void_p, c_void_p, c_int64, c_bool, c_int64)),
            ("roofline", (c_void_p, c_int64, c_int64, c_int, c_bool, c_int64)),
            ("fma_peak", (c_int64, c_int, c_int64)),
        ):
            function = getattr(self._library, f"tiledag_bench_{name}")
            function.restype, function.argtypes = c_double, arguments

    def threshold_grad(self, inputs: Sequence[Array], expected: Array, into: bool) -> Batch:
        """On contiguous f32."""
        output = np.zeros_like(expected)

        def batch(calls: int) -> float:
            addresses = (array.ctypes.data for array in (*inputs, output))
            time = self._library.tiledag_bench_threshold_grad
            return float(time(*addresses, output.size, into, calls))

        batch(1)
        if not np.array_equal(output, expected):
            raise SystemExit("a call from C++ gave another result than one from Python")
        return batch

    def fma_peak(self, multiply_adds: int) -> Batch:
        return functools.partial(self._library.tiledag_bench_fma_peak, multiply_adds, self._threads)

    def rooflines(
        self, read: Sequence[int], written: Sequence[int], updates: Sequence[int] = ()
    ) -> dict[str, Batch]:
        """Loops that move so many bytes. The first outputs lie on the inputs that are updated."""
        inputs = [aligned_zeros([size], np.dtype(np.uint8)) for size in read]
        outputs = [inputs[i] for i in updates]
        outputs += [aligned_zeros([size], np.dtype(np.uint8)) for size in written[len(updates) :]]
        arrays = inputs + outputs
        threads = max(
            1, min(self._threads, (sum(read) + sum(written)) // ROOFLINE_BYTES_PER_THREAD)
        )

        def batch(streaming: bool, calls: int) -> float:
            streams = (_Stream * len(arrays))(*(_Stream(a.ctypes.data, a.size) for a in arrays))
            time = self._library.tiledag_bench_roofline
            return float(time(streams, len(inputs), len(outputs), threads, streaming, calls))

        for streaming in (False, True):
            for array in outputs:
                array[:] = 0xFF
            for bit, array in enumerate(inputs):
                array[:] = 1 << bit
            batch(streaming, 1)
            if any((array == 0xFF).any() for array in outputs):
                raise SystemExit("the roofline did not write its bytes")
        return {
            "ordinary stores": functools.partial(batch, False),
            "streaming stores": functools.partial(batch, True),
        }
