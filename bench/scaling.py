"""How the count of kernels, memory and time grow with sizes and with graphs."""

import ctypes
import functools
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tiledag as td
from arrays import Array
from timing import Batch, called_from_python, race
from workload import M
from workloads.views import periodic_heat, rope_of_pairs

SIZES = 1000
LONGEST = 4096
_MEMORY = np.zeros(LONGEST * LONGEST, np.float32)


def _dense(*shape: int) -> Array:
    return _MEMORY[: math.prod(shape)].reshape(shape)


def _added(a: Any, b: Any) -> Any:
    return a + b


LAYOUTS: dict[str, tuple[Callable[..., Any], Callable[[int, int], list[Array]]]] = {
    "dense": (_added, lambda m, n: [_dense(m, n), _dense(m, n)]),
    "a row broadcast": (_added, lambda m, n: [_dense(m, n), _dense(n)]),
    "a column broadcast": (_added, lambda m, n: [_dense(m, n), _dense(m, 1)]),
    "transposed": (_added, lambda m, n: [_dense(m, n), _dense(n, m).T]),
    "sum over axis 0": (lambda a: td.sum(a, 0), lambda m, n: [_dense(m, n)]),
    "sum over axis 1": (lambda a: td.sum(a, 1), lambda m, n: [_dense(m, n)]),
    "rope of pairs": (rope_of_pairs, lambda m, n: [_dense(m, n // 2 * 2), *[_dense(n // 2)] * 2]),
    "heat stencil, by roll": (periodic_heat, lambda m, n: [_dense(m, n)]),
    "softmax": (lambda a: td.softmax(a, 1), lambda m, n: [_dense(m, n)]),
}


def _kernel_count(formula: Callable[..., Any], operands: Callable[[int, int], list[Array]]) -> int:
    factor = 2 + secrets.randbelow(M)  # so that no cache has any of its kernels
    function = td.fuse(lambda *arrays: formula(*arrays) * factor)
    extents = np.exp(np.random.default_rng(0).uniform(np.log(65), np.log(LONGEST), (SIZES, 2)))
    before = td.stats()["compiles"]
    for rows, columns in extents.round().astype(int).tolist():
        function(*operands(rows, columns))
    return td.stats()["compiles"] - before


class _Heap(ctypes.Structure):
    """glibc's mallinfo2. Its eighth member counts the bytes in use."""

    _fields_ = (("members", ctypes.c_size_t * 10),)


def _bytes_beside_the_output() -> int:
    """The most that the heap holds during a fused call, as another thread sees it."""
    heap = ctypes.CDLL(None).mallinfo2
    heap.restype = _Heap
    function = td.fuse(lambda a, b: td.softmax(td.gelu(a + b), -1) * b)
    operands = _dense(LONGEST, LONGEST), _dense(LONGEST, LONGEST).T
    output = np.empty_like(operands[0])
    call = threading.Thread(target=functools.partial(function, *operands, out=output))
    most = before = int(heap().members[7])
    call.start()
    while call.is_alive():
        most = max(most, heap().members[7])
        time.sleep(0.001)
    return most - before


def _growth(batch_for: Callable[[int], Batch], size: int) -> float:
    batches = {"few": batch_for(size), "many": batch_for(10 * size)}
    few, many = race(batches, rounds=7, turn_seconds=0.1).values()
    return many.median / few.median


def _adding(elements: int) -> Batch:
    x = np.ones(elements, np.float32)
    return called_from_python(functools.partial(td.add, x, x))


def summary() -> Iterator[str]:
    counts = (f"{name} {_kernel_count(*layout)}" for name, layout in LAYOUTS.items())
    yield f"Kernels for {SIZES} random sizes of one layout: {', '.join(counts)}."
    yield (
        f"The first call of a fused softmax on {_MEMORY.nbytes // M} MB takes"
        f" {_bytes_beside_the_output() / M:.1f} MB beside its output, its compiler's included."
    )
    yield f"10 times the elements take {_growth(_adding, 16 * M):.1f} times the time."
