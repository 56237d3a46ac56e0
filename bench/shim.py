"""tiledag and the roofline, through the C functions of shim.cpp."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np

from timing import Batch, called_from_python
from workloads import DTYPES, Array, Workload, aligned_zeros

# Below this, a second thread costs the roofline more than it gains.
ROOFLINE_BYTES_PER_THREAD = 32 << 10


class _Operand(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_char_p),
        ("rank", c_int64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class _Stream(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64))


def _operand(array: Array, dtype: str) -> _Operand:
    dims = c_int64 * array.ndim
    strides = dims(*(stride // array.itemsize for stride in array.strides))
    return _Operand(array.ctypes.data, dtype.encode(), array.ndim, dims(*array.shape), strides)


class Shim:
    def __init__(self, build: Path) -> None:
        self.library = library = ctypes.CDLL(str(build / "libtiledag_bench.so"))
        seconds = POINTER(c_double)
        for name, result, arguments in (
            ("error", c_char_p, ()),
            ("compiles", c_int64, ()),
            ("bind", c_void_p, (c_char_p, POINTER(_Operand), c_int64)),
            ("release", None, (c_void_p,)),
            ("call", c_bool, (c_void_p,)),
            ("fetch", c_bool, (c_void_p,)),
            ("time", c_bool, (c_void_p, c_bool, c_int64, seconds)),
            ("roofline", c_bool, (POINTER(_Stream), c_int64, c_int, c_bool, c_int64, seconds)),
        ):
            function = getattr(library, f"tiledag_bench_{name}")
            function.restype, function.argtypes = result, arguments

    def require(self, succeeded: object) -> None:
        if not succeeded:
            raise SystemExit(self.library.tiledag_bench_error().decode())

    def compiles(self) -> int:
        return int(self.library.tiledag_bench_compiles())


class Job:
    """A workload with its arrays."""

    def __init__(
        self, shim: Shim, workload: Workload, inputs: Sequence[Array], shape: Sequence[int]
    ) -> None:
        self._shim = shim
        self._library = shim.library
        self._inputs = inputs
        self.output = aligned_zeros(shape, DTYPES[workload.dtype])
        self._arrays = [*inputs, self.output]
        self.bytes = sum(array.nbytes for array in self._arrays)
        operands = [_operand(array, workload.dtype) for array in self._arrays]
        self._handle = self._library.tiledag_bench_bind(
            workload.formula.name.encode(), (_Operand * len(operands))(*operands), len(inputs)
        )
        shim.require(self._handle)

    def __del__(self) -> None:
        self._library.tiledag_bench_release(self._handle)

    def result(self) -> Array:
        self._shim.require(self._library.tiledag_bench_fetch(self._handle))
        return self.output

    def from_python(self) -> Batch:
        """Like the peers, each call starts in Python and allocates its result."""
        call = functools.partial(self._library.tiledag_bench_call, c_void_p(self._handle))
        return called_from_python(call)

    def from_cpp(self, into: bool) -> Batch:
        def batch(calls: int) -> float:
            seconds = c_double()
            self._shim.require(self._library.tiledag_bench_time(self._handle, into, calls, seconds))
            return seconds.value

        return batch

    def roofline(self, threads: int, streaming: bool) -> Batch:
        each = [_Stream(array.ctypes.data, array.nbytes) for array in self._arrays]
        streams = (_Stream * len(each))(*each)
        threads = max(1, min(threads, self.bytes // ROOFLINE_BYTES_PER_THREAD))

        def batch(calls: int) -> float:
            seconds = c_double()
            self._shim.require(
                self._library.tiledag_bench_roofline(
                    streams, len(self._inputs), threads, streaming, calls, seconds
                )
            )
            return seconds.value

        self._check_roofline(batch)
        return batch

    def _check_roofline(self, batch: Batch) -> None:
        written = self.output.reshape(-1).view(np.uint8)
        expected = np.zeros_like(written)
        for array in self._inputs:
            if array.nbytes == written.size == max(a.nbytes for a in self._arrays):
                expected ^= array.ravel("K").view(np.uint8)
        written[:] = 0xFF
        batch(1)
        if not np.array_equal(written, expected):
            raise SystemExit("the roofline did not move its bytes")
