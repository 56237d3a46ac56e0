"""Runs a list of items in several processes, so that a fault, a crash or a hang costs one item.

A worker is a command. With `--list` it prints "@item NAME" for each of its items. With
`--run NUMBER...` it runs those in order, and after each prints "@passed", "@skipped" or "@failed",
and any detail. After a failure it may exit, since a GPU's fault spoils its whole process. Whatever
it has not answered then goes to a new process.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

Command = Sequence[str | Path]


class Process:
    """A command whose output is read with a time limit. Its own children end with it."""

    def __init__(self, command: Command) -> None:
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._unread = b""
        self._is_late = False

    def lines(self, deadline: Callable[[], float]) -> Iterator[str]:
        """Until the output ends, or time.monotonic() passes the deadline, which may move."""
        assert self._child.stdout
        pipe = self._child.stdout.fileno()
        while (left := deadline() - time.monotonic()) > 0:
            if select.select([pipe], [], [], min(left, 0.5))[0]:
                chunk = os.read(pipe, 1 << 16)
            elif self._child.poll() is None:
                continue
            else:  # it has ended, and a child of its own holds the pipe
                chunk = b""
            *whole, self._unread = (self._unread + (chunk or b"\n")).split(b"\n")
            yield from (line.decode(errors="replace") for line in whole if line)
            if not chunk:
                return
        self._is_late = True

    def end(self) -> str:
        """What went wrong with the process, or nothing."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(0 if self._is_late else 5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
            self._child.wait(5)
        if self._is_late:
            return "it ran out of time"
        status = self._child.returncode
        if status is None or status < 0:
            return f"its process died: {signal.strsignal(-(status or -signal.SIGKILL))}"
        return f"its process exited with the status {status}" if status else ""


def output_of(command: Command, deadline: float) -> tuple[list[str], str]:
    """Its lines, and what went wrong with it."""
    process = Process(command)
    try:
        return list(process.lines(lambda: deadline)), process.end()
    except BaseException:
        process.end()
        raise


@dataclass(frozen=True)
class Item:
    number: int
    name: str


def items_of(worker: Command, deadline: float) -> tuple[list[Item], str]:
    """And all else that it printed. If it fails, there are none."""
    lines, problem = output_of([*worker, "--list"], deadline)
    names = [line.removeprefix("@item ") for line in lines if line.startswith("@item ")]
    said = "\n".join(filter(None, [*(x for x in lines if not x.startswith("@item ")), problem]))
    return ([] if problem else [Item(*each) for each in enumerate(names)]), said


@dataclass(frozen=True)
class Result:
    name: str
    outcome: str  # passed, skipped, failed or unreached
    detail: str
    seconds: float


class Shards:
    """Writes each result to STEM.jsonl as it comes, and all that the workers print to STEM.log."""

    def __init__(
        self, stem: Path, deadline: float, item_seconds: float, show: Callable[[Result], None]
    ) -> None:
        self.results: list[Result] = []
        #: No process runs past it. Another thread may bring it forward.
        self.deadline = deadline
        self._item_seconds, self._show = item_seconds, show
        self._log, self._jsonl = (Path(f"{stem}.{kind}") for kind in ("log", "jsonl"))
        self._lock = threading.Lock()
        for path in (self._log, self._jsonl):
            path.write_text("")

    def run(self, worker: Command, items: Sequence[Item], processes: int) -> None:
        with ThreadPoolExecutor(processes) as pool:
            shards = [deque(items[first::processes]) for first in range(processes)]
            try:
                list(pool.map(lambda shard: self._run_shard(worker, shard), shards))
            except BaseException:  # such as an interrupt
                self.deadline = 0
                raise

    def counts(self) -> Counter[str]:
        return Counter(result.outcome for result in self.results)

    def _run_shard(self, worker: Command, pending: deque[Item]) -> None:
        while pending and time.monotonic() < self.deadline:
            self._run_process(worker, pending)
        for item in pending:
            self._record(Result(item.name, "unreached", "the step ran out of time", 0), [])

    def _run_process(self, worker: Command, pending: deque[Item]) -> None:
        process = Process([*worker, "--run", *(str(item.number) for item in pending)])
        start, printed, outcome = time.monotonic(), [], ""

        def record(name: str, outcome: str, detail: str) -> None:
            nonlocal start, printed
            self._record(Result(name, outcome, detail, round(time.monotonic() - start, 2)), printed)
            start, printed = time.monotonic(), []

        for line in process.lines(lambda: min(self.deadline, start + self._item_seconds)):
            # Another thread of the worker may have left a line unfinished.
            before, _, answer = line.partition("@")
            word, _, detail = answer.partition(" ")
            if word in ("passed", "skipped", "failed") and pending:
                outcome = word
                printed += filter(None, [before])
                record(pending.popleft().name, outcome, detail)
            else:
                printed.append(line)
        is_cut_off = time.monotonic() >= self.deadline
        problem = process.end()
        gave_up = outcome == "failed" and problem == "its process exited with the status 1"
        if is_cut_off or gave_up:
            with self._lock, self._log.open("a") as log:
                log.writelines(f"{line}\n" for line in printed)
        elif pending:
            reason = problem or "its process ended with no answer"
            record(pending.popleft().name, "failed", ": ".join([reason, *printed[-1:]]))
        elif problem:  # a sanitizer reports in this way
            record("the end of a process", "failed", ": ".join([problem, *printed[-1:]]))

    def _record(self, result: Result, printed: list[str]) -> None:
        with self._lock:
            self.results.append(result)
            with self._jsonl.open("a") as file:
                print(json.dumps(asdict(result)), file=file)
            if printed or result.outcome == "failed":
                with self._log.open("a") as log:
                    print(f"== {result.name}: {result.outcome}", *printed, sep="\n", file=log)
            self._show(result)
