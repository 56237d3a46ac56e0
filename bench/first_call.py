"""The time of a new elementwise kernel's first call: compiled, from the disk cache, and in XLA.

As a program, this is the new process in which tiledag is timed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from peers import Xla
from shim import Job, Shim
from timing import Timing
from workloads import THRESHOLD_GRAD, WORKLOADS, Workload

PROCESSES = 3
# A runtime's first kernel also pays for starting its compiler, so this one is counted apart.
STARTER = Workload("starter", THRESHOLD_GRAD, "i8", [(64, 64), (64, 1)])
KERNELS = [workload.shrunk() for workload in WORKLOADS if workload.formula.elementwise]


@dataclass
class FirstCalls:
    """By the workload's key, and then by compiled, cached or xla."""

    kernels: dict[str, dict[str, Timing]] = field(default_factory=dict)

    def add(self, key: str, how: str, seconds: float) -> None:
        self.kernels.setdefault(key, {}).setdefault(how, Timing()).seconds.append(seconds)

    def pooled(self, how: str) -> Timing | None:
        timings = [kernel.get(how) for key, kernel in self.kernels.items() if key != STARTER.key]
        seconds = [each for timing in timings if timing for each in timing.seconds]
        return Timing(seconds) if seconds else None


def _in_new_process(build: Path, cache: str) -> list[tuple[float, int]]:
    environment = os.environ | {"TILEDAG_CACHE_DIR": cache, "TILEDAG_CACHE": "1"}
    output = subprocess.check_output([sys.executable, __file__, build], env=environment)
    return [(seconds, compiles) for seconds, compiles in json.loads(output)]


def measure(build: Path, xla: Xla | None) -> FirstCalls:
    calls = FirstCalls()
    if xla:
        xla.first_call_seconds(STARTER)
    for _ in range(PROCESSES):
        with tempfile.TemporaryDirectory() as cache:
            cold, cached = _in_new_process(build, cache), _in_new_process(build, cache)
        if any(compiles for _, compiles in cached):
            raise SystemExit("a kernel was compiled again, though it was in the disk cache")
        if xla:
            xla.jax.clear_caches()
        for workload, (cold_seconds, compiles), (cached_seconds, _) in zip(
            [STARTER, *KERNELS], cold, cached, strict=True
        ):
            if compiles == 0:
                continue  # it shares the code of an earlier one
            calls.add(workload.key, "compiled", cold_seconds)
            calls.add(workload.key, "cached", cached_seconds)
            if xla and workload is not STARTER:
                calls.add(workload.key, "xla", xla.first_call_seconds(workload))
    return calls


def _time_first_call(shim: Shim, workload: Workload) -> tuple[float, int]:
    inputs = workload.make_inputs()
    expected = workload.expected(inputs)
    job = Job(shim, workload, inputs, expected.shape)
    compiles = shim.compiles()
    start = time.perf_counter()
    result = job.result()
    seconds = time.perf_counter() - start
    workload.check("tiledag", result, expected)
    return seconds, shim.compiles() - compiles


if __name__ == "__main__":
    loaded = Shim(Path(sys.argv[1]))
    json.dump([_time_first_call(loaded, each) for each in [STARTER, *KERNELS]], sys.stdout)
