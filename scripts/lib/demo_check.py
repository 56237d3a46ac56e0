"""Writes the demo's inputs, and checks its result, with nothing but Python's own library.

demo_check.py write GRAD.npy X.npy
demo_check.py check GRAD.npy X.npy DX.npy THRESHOLD
"""

import math
import random
import struct
import sys
from array import array
from pathlib import Path

COUNT = 1_000_003
FIRST_X = [-1, 0.5, 0.75, math.nan, math.inf, -math.inf]
NPY_START = b"\x93NUMPY\x01\x00"


def save(path: str, values: list[float]) -> None:
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({len(values)},)}}"
    text = header.ljust(117).encode() + b"\n"
    elements = array("f", values).tobytes()
    Path(path).write_bytes(NPY_START + struct.pack("<H", len(text)) + text + elements)


def load(path: str) -> list[float]:
    data = Path(path).read_bytes()
    (length,) = struct.unpack_from("<H", data, len(NPY_START))
    return list(array("f", data[len(NPY_START) + 2 + length :]))


def write(grad_path: str, x_path: str) -> None:
    random.seed(0)
    save(grad_path, [random.uniform(1, 9) for _ in range(COUNT)])
    save(x_path, FIRST_X + [random.uniform(-2, 2) for _ in range(COUNT - len(FIRST_X))])


def check(grad_path: str, x_path: str, dx_path: str, threshold: str) -> None:
    grad, x, dx = load(grad_path), load(x_path), load(dx_path)
    for name, values in (("grad", grad), ("x", x), ("dx", dx)):
        print(f"{name:4}", *(f"{value:7.3f}" for value in values[: len(FIRST_X)]), "...")
    limit = float(threshold)
    if dx != [0 if value <= limit else gradient for gradient, value in zip(grad, x, strict=True)]:
        sys.exit("WRONG: the result differs from Python's")
    print(f"All {len(dx):,} elements equal `0 if x <= {threshold} else grad`.")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(*sys.argv[2:])
    else:
        check(*sys.argv[2:])
