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

import jax

import tiledag as td
from arrays import as_tuple
from peers import Peer
from timing import Timing
from workload import Checker, Operand, Workload
from workloads import select
from workloads.threshold_grad import THRESHOLD_GRAD

PROCESSES = 3
# A runtime's first kernel also pays for starting its compiler, so this one is counted apart.
STARTER = Workload("starter", THRESHOLD_GRAD, [Operand("i8", (64, 64)), Operand("i8", (64, 1))])
ELEMENTWISE = [*map(str, range(1, 16)), "17", "exp", "log", "tanh", "erf", "sin"]
KERNELS = [workload.shrunk() for workload in select(ELEMENTWISE)]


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


def _in_new_process(cache: str) -> list[tuple[float, int]]:
    environment = os.environ | {"TILEDAG_CACHE_DIR": cache, "TILEDAG_CACHE": "1"}
    output = subprocess.check_output([sys.executable, __file__], env=environment)
    return [(seconds, compiles) for seconds, compiles in json.loads(output)]


def _time_peer(peer: Peer, workload: Workload) -> float:
    entry = peer.enter(workload.formula, workload.make_inputs())
    assert entry
    start = time.perf_counter()
    entry.call()
    return time.perf_counter() - start


def measure(xla: Peer | None) -> FirstCalls:
    calls = FirstCalls()
    if xla:
        _time_peer(xla, STARTER)
    for _ in range(PROCESSES):
        with tempfile.TemporaryDirectory() as cache:
            cold, cached = _in_new_process(cache), _in_new_process(cache)
        if any(compiles for _, compiles in cached):
            raise SystemExit("a kernel was compiled again, though it was in the disk cache")
        jax.clear_caches()
        for workload, (cold_seconds, compiles), (cached_seconds, _) in zip(
            [STARTER, *KERNELS], cold, cached, strict=True
        ):
            if compiles == 0:
                continue  # it shares the code of an earlier one
            calls.add(workload.key, "compiled", cold_seconds)
            calls.add(workload.key, "cached", cached_seconds)
            if xla and workload is not STARTER:
                calls.add(workload.key, "xla", _time_peer(xla, workload))
    return calls


def _time_first_call(workload: Workload) -> tuple[float, int]:
    inputs = workload.make_inputs()
    checker = Checker(str(workload), workload.formula, inputs)
    compiles = td.stats()["compiles"]
    start = time.perf_counter()
    results = workload.formula.tiledag(*inputs)
    seconds = time.perf_counter() - start
    checker.check("tiledag", as_tuple(results))
    return seconds, td.stats()["compiles"] - compiles


if __name__ == "__main__":
    json.dump([_time_first_call(each) for each in [STARTER, *KERNELS]], sys.stdout)
