"""Times contestants in interleaved rounds, so that a machine's drift touches all alike."""

import math
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

# Makes that many calls, and gives the seconds that they took.
Batch = Callable[[int], float]

FEWEST_CALLS = 2


def called_from_python(call: Callable[[], object]) -> Batch:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return time.perf_counter() - start

    return batch


@dataclass
class Timing:
    """For one call, in each round."""

    seconds: list[float] = field(default_factory=list)
    page_faults: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        if len(self.seconds) < 2:
            return 0
        lower, _, upper = statistics.quantiles(self.seconds, method="inclusive")
        return (upper - lower) / 2 / self.median


def settle() -> None:
    """Waits until the last runtime's threads have stopped spinning."""
    nap = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return
    raise SystemExit("threads are still spinning after a second; is OMP_WAIT_POLICY set?")


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _calls_per_turn(batch: Batch, turn_seconds: float) -> int:
    settle()
    batch(1)
    calls = 1
    while (seconds := batch(calls)) < turn_seconds / 4:
        calls *= 4
    return max(FEWEST_CALLS, math.ceil(calls * turn_seconds / seconds))


def race(batches: Mapping[str, Batch], rounds: int, turn_seconds: float) -> dict[str, Timing]:
    calls = {name: _calls_per_turn(batch, turn_seconds) for name, batch in batches.items()}
    timings = {name: Timing() for name in batches}
    names = list(batches)
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            settle()
            batches[name](math.ceil(calls[name] / 3))  # wakes its threads, and fills the caches
            faults = _page_faults()
            timings[name].seconds.append(batches[name](calls[name]) / calls[name])
            timings[name].page_faults.append((_page_faults() - faults) / calls[name])
    return timings
