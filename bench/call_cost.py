"""Prints the table of a warm call's cost that docs/python.md has.

    python bench/call_cost.py build/python [OTHER_BUILD/python ...]

Each folder holds a `tiledag` package, and gets a table. Their rounds are interleaved, each in a
process of its own, so that two builds can be compared on a machine that drifts.
"""

import argparse
import collections
import contextlib
import functools
import math
import multiprocessing
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from typing import Any

ELEMENTS = 256
# Short, so that some timings are undisturbed even on a busy machine. The least is reported.
SECONDS_OF_A_TIMING = 0.0005
TIMINGS_IN_A_ROUND = 10

#: For each row: eager's statement, and ours.
ROWS = {
    "`neg(a)`": ("torch.neg(a)", "td.neg(a)"),
    "`add(a, b)`": ("torch.add(a, b)", "td.add(a, b)"),
    "`add(a, b, out=c)`": ("torch.add(a, b, out=c)", "td.add(a, b, out=c)"),
    "`threshold_grad_v2_d(a, b, threshold=1.0)`": (
        "threshold_backward(a, b, threshold=1.0)",
        "td.threshold_grad_v2_d(a, b, threshold=1.0)",
    ),
    "fused `a + b`": ("a + b", "added(a, b)"),
    "fused `silu(a) * b * scale`": ("silu(a) * b * 0.5", "swiglu(a, b, 0.5)"),
    "fused method, `silu(a) * self.b * (1 - s)`": ("silu(a) * b * (1 - 0.5)", "layer.step(a, 0.5)"),
}


@functools.cache
def timers(folder: str) -> dict[tuple[str, str], tuple[timeit.Timer, int]]:
    """By row and column, each with its count of calls."""
    sys.path.insert(0, folder)
    import torch

    import tiledag as td

    class Layer:
        def __init__(self, b: Any) -> None:
            self.b = b

        @td.fuse
        def step(self, a: Any, s: float) -> Any:
            return td.silu(a) * self.b * (1 - s)

    shared = {
        "td": td,
        "torch": torch,
        "silu": torch.nn.functional.silu,
        "threshold_backward": torch.ops.aten.threshold_backward.default,
        "added": td.fuse(lambda a, b: a + b),
        "swiglu": td.fuse(lambda a, b, scale: td.silu(a) * b * scale),
    }
    made = {}
    for column in ("eager", "NumPy's arrays", "PyTorch's"):
        tensors = {name: torch.randn(ELEMENTS) for name in "abc"}
        arrays = {k: x.numpy() if column.startswith("NumPy") else x for k, x in tensors.items()}
        names = shared | arrays | {"layer": Layer(arrays["b"])}
        for row, statements in ROWS.items():
            timer = timeit.Timer(statements[column != "eager"], globals=names)
            timer.timeit(100)
            made[row, column] = timer, math.ceil(SECONDS_OF_A_TIMING * 100 / timer.timeit(100))
    return made


def nanoseconds(folder: str, cell: tuple[str, str]) -> float:
    timer, calls = timers(folder)[cell]
    return min(timer.repeat(TIMINGS_IN_A_ROUND, calls)) / calls * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    columns = "eager", "NumPy's arrays", "PyTorch's"
    cells = [(row, column) for row in ROWS for column in columns]
    times = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, context)) for x in options.folders}
        for cell in cells * options.rounds:
            for folder, worker in workers.items():
                times[folder, *cell].append(worker.submit(nanoseconds, folder, cell).result())

    for folder in options.folders:
        print(f"\n{folder}\n\n| call | {' | '.join(columns)} |\n|---|---|---|---|")
        for row in ROWS:
            eager, *ours = (min(times[folder, row, column]) for column in columns)
            shares = " | ".join(f"{each:.0f} ({each / eager:.2f})" for each in ours)
            print(f"| {row} | {eager:.0f} | {shares} |")


if __name__ == "__main__":
    main()
