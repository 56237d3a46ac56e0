"""Whole models under torch.compile: the first call, the steady state and the peak memory.

Each runtime has a process of its own, which starts with empty caches.
"""

import contextlib
import math
import operator
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timing import Timing

#: The batch, and the length of a sequence or the side of an image.
SIZES = {"distilgpt2": (2, 128), "resnet18": (8, 224), "llama": (4, 256)}
MODES = ("inference", "training")
#: The largest distances from eager's output and gradients, as a share of their length. A rounding
#: can flip a ReLU, so that in bf16 even eager's gradients of ResNet are far from those in f32.
TOLERANCES = {"float32": (1e-4, 1e-2), "bfloat16": (0.1,)}
TURN_SECONDS = 0.2
HEAD = (
    "| model | first call: tiledag, Inductor | ratio | step: tiledag | speed over eager | "
    "over Inductor | peak memory | over eager's | distance from eager: output, gradients |\n"
    + "|---" * 9
    + "|"
)


@dataclass(frozen=True)
class Job:
    name: str
    mode: str
    dtype: str
    sizes: tuple[int, int]


class Worker:
    def __init__(self, runtime: str, job: Job, folder: Path) -> None:
        """Returns once the model has been compiled, and has run."""
        folder.mkdir(parents=True, exist_ok=True)
        # Inductor keeps its precompiled headers in the temporary folder.
        caches = ("TILEDAG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
        samples = folder / "samples.npz"
        script = Path(__file__).with_name("model_worker.py")
        arguments = [script, runtime, job.name, job.mode, job.dtype, *job.sizes, samples]
        self._process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | dict.fromkeys(caches, str(folder)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.first_call, self.peak_bytes = self._answer()
        self.samples = dict(np.load(samples))
        self.timing = Timing()

    def _answer(self) -> list[float]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit("a model's process failed")
        return [float(word) for word in line.split()]

    def seconds_for_each_of(self, steps: int) -> float:
        print(steps, file=self._process.stdin, flush=True)
        return self._answer()[0] / steps

    def close(self) -> None:
        self._process.communicate()


def distances(ours: Worker, eager: Worker) -> list[float]:
    return [
        float(np.linalg.norm(ours.samples[key] - expected) / np.linalg.norm(expected))
        for key, expected in eager.samples.items()
        if expected.size
    ]


def measure(job: Job, peers: Iterable[str], rounds: int, folder: Path) -> dict[str, Worker]:
    with contextlib.ExitStack() as stack:
        workers = {}
        for runtime in dict.fromkeys(["eager", "tiledag", *peers]):
            workers[runtime] = Worker(runtime, job, folder / runtime)
            stack.callback(workers[runtime].close)
        # Inductor's results are not checked, since its dropout draws other numbers.
        found = distances(workers["tiledag"], workers["eager"])
        if not all(map(operator.le, found, TOLERANCES[job.dtype])):
            raise SystemExit(f"{job}: tiledag is {found} from eager")

        order = list(workers.values())
        steps = {w: math.ceil(TURN_SECONDS / w.seconds_for_each_of(1)) for w in order}
        for _ in range(rounds):
            order.append(order.pop(0))
            for worker in order:
                worker.timing.seconds.append(worker.seconds_for_each_of(steps[worker]))
    return workers


def row(job: Job, workers: dict[str, Worker]) -> str:
    ours, eager, inductor = workers["tiledag"], workers["eager"], workers.get("inductor")
    cells = [
        f"{job.name} {job.mode}",
        f"{ours.first_call:.1f} s" + (f", {inductor.first_call:.1f} s" if inductor else ""),
        f"{ours.first_call / inductor.first_call:.2f}" if inductor else "",
        f"{ours.timing.median * 1e3:.0f} ms ±{ours.timing.spread:.0%}",
        f"{eager.timing.median / ours.timing.median:.2f}",
        f"{inductor.timing.median / ours.timing.median:.2f}" if inductor else "",
        f"{ours.peak_bytes / 2**20:.0f} MB",
        f"{ours.peak_bytes / eager.peak_bytes:.2f}",
        ", ".join(f"{distance:.0e}" for distance in distances(ours, eager)),
    ]
    return f"| {' | '.join(cells)} |"


def table(names: Sequence[str], dtype: str, peers: Sequence[str], rounds: int) -> Iterator[str]:
    """Gives each line as it is measured."""
    yield HEAD
    for job in (Job(name, mode, dtype, SIZES[name]) for name in names for mode in MODES):
        with tempfile.TemporaryDirectory() as folder:
            chosen = [peer for peer in peers if peer == "inductor"]
            yield row(job, measure(job, chosen, rounds, Path(folder)))
