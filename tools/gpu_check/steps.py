"""Builds tiledag, checks it on a GPU, and times it there. docs/cuda.md describes the steps.

The machine needs a C++20 compiler, CMake, and a Python ($PYTHON) that has PyTorch, nanobind and
pytest. NVRTC may be PyTorch's. It needs no LLVM, GoogleTest or network.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from shards import Command, Item, Result, Shards, items_of, output_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build-gpu"
#: In their order, each with its share of the time that is left when it starts.
STEPS = {"check": 4, "python": 3, "bench": 6, "sanitize": 1}
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
MOST_FAILURES_SHOWN = 20


def package_folders(name: str) -> list[Path]:
    spec = find_spec(name)
    return list(map(Path, spec.submodule_search_locations or ())) if spec else []


def borrow_headers() -> list[str]:
    """CMake's options for the fmt and DLPack that PyTorch carries, since none can be fetched."""
    folder = BUILD / "headers"
    for include in (torch / "include" for torch in package_folders("torch")):
        if (include / "fmt/format.h").exists() and (include / "ATen/dlpack.h").exists():
            shutil.copytree(include / "fmt", folder / "fmt", dirs_exist_ok=True)
            (folder / "dlpack").mkdir(exist_ok=True)
            shutil.copy2(include / "ATen/dlpack.h", folder / "dlpack")
            return [f"-DTILEDAG_HEADERS_DIR={folder}"]
    return []


def set_environment(rehearse: bool) -> None:
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    os.environ["PATH"] += f":{sysconfig.get_path('scripts')}:{cuda / 'bin'}"
    # PyTorch loads its own NVRTC. With the same one everywhere, the steps share their kernels.
    for nvidia in package_folders("nvidia"):
        for nvrtc in sorted(nvidia.glob("*/lib/libnvrtc.so.*"))[:1]:
            os.environ.setdefault("TILEDAG_NVRTC", str(nvrtc))
    if rehearse:
        os.environ["TILEDAG_CUDA_DRIVER"] = str(BUILD / "libtiledag_cuda_sim.so")
    os.environ.update(
        PYTHONPATH=str(BUILD / "python"),
        PYTHONDONTWRITEBYTECODE="1",
        TILEDAG_CACHE_DIR=str(BUILD / "kernel-cache"),
        TORCHINDUCTOR_CACHE_DIR=str(BUILD / "inductor-cache"),
        # The processes already fill the cores.
        TORCHINDUCTOR_COMPILE_THREADS="1",
        OMP_NUM_THREADS="1",
    )


def mixed(items: Sequence[Item], one_in: int, first: tuple[str, ...] = ()) -> list[Item]:
    """Those whose names start so, then a sample of the rest. It is shuffled, so that a run which
    is cut short has seen some of every kind."""
    rest = [item for item in items if not item.name.startswith(first)]
    random.Random(0).shuffle(rest)
    return [item for item in items if item.name.startswith(first)] + rest[::one_in]


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.rehearse: bool = options.rehearse
        self.out: Path = options.out
        self.end = time.monotonic() + options.seconds
        self.cores = len(os.sched_getaffinity(0))
        self.summary: list[str] = []
        self.has_failed = False
        self.checker: Command = [BUILD / "gpu_check"]
        self.bench: Command = [sys.executable, HERE / "bench/run.py", BUILD]
        if self.rehearse:
            self.bench = [*self.bench, "--rehearse"]
        self.stop_peers: Callable[[float], None] = lambda deadline: None

    def do(self, name: str, step: Callable[[float], tuple[bool | None, str]], share: float) -> None:
        """A step gives whether it passed, or None if it was skipped, and a remark."""
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        try:
            passed, remark = step(start + (self.end - start) * share)
        except (OSError, subprocess.SubprocessError, LookupError) as error:
            passed, remark = False, str(error)
        self.has_failed |= passed is False
        outcome = {True: "passed", False: "FAILED", None: "skipped"}[passed]
        self.summary.append(f"{name:9}{outcome:8}{time.monotonic() - start:4.0f} s  {remark}")
        print(self.summary[-1], flush=True)
        (self.out / "summary.txt").write_text("\n".join(self.summary) + "\n")

    def items(self, worker: Command, deadline: float, *, is_quiet: bool = False) -> list[Item]:
        items, said = items_of(worker, deadline)
        if said and not (items and is_quiet):
            print(said[-3000:], flush=True)
        if not items:
            raise LookupError(f"nothing could be listed: {said.rpartition(chr(10))[2]}")
        return [item for item in items if self.options.only in item.name]

    def shards(self, name: str, deadline: float, item_seconds: float) -> Shards:
        """They show the first failures, and their progress."""

        def show(result: Result) -> None:
            if result.outcome == "failed" and shards.counts()["failed"] <= MOST_FAILURES_SHOWN:
                print(f"FAILED {result.name}: {result.detail[:300]}", flush=True)
            elif result.outcome == "passed" and len(shards.results) % 500 == 0:
                print(f"{len(shards.results)} done", flush=True)

        shards = Shards(self.out / name, deadline, item_seconds, show)
        return shards

    @staticmethod
    def verdict(*all_shards: Shards, must_finish: bool = True) -> tuple[bool | None, str]:
        counts = Counter(result.outcome for shards in all_shards for result in shards.results)
        remark = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        if counts["failed"] or (counts["unreached"] and (must_finish or not counts["passed"])):
            return False, remark
        return (True if counts["passed"] else None), remark or "nothing has that in its name"

    def build(self, deadline: float) -> tuple[bool | None, str]:
        options = [
            *("-DCMAKE_BUILD_TYPE=Release", "-DTILEDAG_LLVM=OFF", "-DTILEDAG_CLI=OFF"),
            *("-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON", f"-DPython_EXECUTABLE={sys.executable}"),
            *borrow_headers(),
        ]
        if not (BUILD / "CMakeCache.txt").exists():
            options += ["-GNinja"] * bool(shutil.which("ninja"))
            options += ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] * bool(shutil.which("ccache"))
        targets = ["gpu_check", "gpu_check_formulas", *["tiledag_cuda_sim"] * self.rehearse]
        make: Command = ["cmake", "--build", BUILD, "--parallel", str(self.cores), "--target"]
        log = (self.out / "build.log").open("w")

        def succeeds(command: Command) -> bool:
            lines, problem = output_of(command, deadline)
            print(*lines, problem, sep="\n", file=log, flush=True)
            if problem:
                print(*lines[-30:], problem, sep="\n", flush=True)
            return not problem

        with log:
            if not succeeds(["cmake", "-S", ROOT, "-B", BUILD, "--no-warn-unused-cli", *options]):
                return False, "CMake could not configure it"
            if succeeds([*make, *targets, "tiledag_python"]):
                return True, ""
            if succeeds([*make, *targets]):
                return False, "all but the Python package was built"
        return False, "see build.log"

    def start_peers(self) -> None:
        """Inductor compiles the benchmark's peers into its cache, beside the first steps."""
        shards = Shards(self.out / "peers", self.end, 240, lambda result: None)
        worker = [*self.bench, "--only-compile-peers"]

        def work() -> None:
            with contextlib.suppress(LookupError):  # the benchmark will say why
                # The model is last, and takes longest.
                items = self.items(worker, self.end, is_quiet=True)[::-1]
                shards.run(worker, items, max(self.cores * 3 // 8, 1))

        thread = threading.Thread(target=work)
        thread.start()

        def stop(deadline: float) -> None:
            shards.deadline = deadline
            thread.join()

        self.stop_peers = stop

    def sample_of_checks(self, deadline: float, one_in: int, *, is_quiet: bool) -> list[Item]:
        items = self.items(self.checker, deadline, is_quiet=is_quiet)
        if one_in == 1:
            return mixed(items, 1, ("runtime: ", "large: "))  # the slowest start first
        items = [item for item in items if item.name != "large: more than 2^32 elements"]
        return mixed(items, 1 if self.options.only else one_in, ("runtime: ",))

    def check(self, deadline: float) -> tuple[bool | None, str]:
        items = self.sample_of_checks(deadline, 20 if self.rehearse else 1, is_quiet=False)
        shards = self.shards("check", deadline, item_seconds=90)
        shards.run(self.checker, items, self.cores)
        passed, remark = self.verdict(shards)
        if passed and not self.rehearse and not self.options.only:
            forced = {name for result in shards.results for name in result.detail.split(",")}
            (schedules,), _ = output_of([*self.checker, "--schedules"], self.end)
            if missed := set(schedules.split(",")) - forced:
                return False, f"{remark}; no check ran under {', '.join(sorted(missed))}"
        return passed, remark

    def python(self, deadline: float) -> tuple[bool | None, str]:
        worker = [sys.executable, HERE / "pytest_worker.py", f"--build={BUILD}"]
        worker += ["--gpu"] * (not self.rehearse)
        one_in = 5 if self.rehearse and not self.options.only else 1
        first = ("arrays/test_gpu_libraries",)
        items = mixed(self.items(worker, deadline, is_quiet=True), one_in, first)
        shards = self.shards("python", deadline, item_seconds=90)
        shards.run(worker, items, self.cores)
        reasons = {result.detail for result in shards.results if result.outcome == "skipped"}
        for reason in sorted(reasons):
            print(reason)
        return self.verdict(shards)

    def benchmark(self, deadline: float) -> tuple[bool | None, str]:
        items = self.items(self.bench, deadline)
        # Nothing else may use the GPU or the cores now. What Inductor has not compiled by then, it
        # compiles in its turn.
        self.stop_peers(time.monotonic() + (deadline - time.monotonic()) / 4)
        width = max((len(item.name) for item in items), default=0)

        def show(result: Result) -> None:
            outcome = "" if result.outcome == "passed" else f"  {result.outcome.upper()}: "
            print(f"{result.name:{width}}{outcome}{result.detail[:300]}", flush=True)

        print(f"{'':{width}}  tiledag     copy    eager inductor  spread   GB/s  of copy  x peer")
        times = self.out / "bench.json"
        times.unlink(missing_ok=True)
        shards = Shards(self.out / "bench", deadline, 120, show)
        shards.run([*self.bench, "--json", times], items, 1)
        return self.verdict(shards)

    def sanitize(self, deadline: float) -> tuple[bool | None, str]:
        """The kernels are in the cache by now. Each tool gets as far as the time allows."""
        sanitizer = shutil.which("compute-sanitizer")
        if self.rehearse:
            return None, "the simulator has made these checks itself"
        if not sanitizer:
            return None, "compute-sanitizer was not found"
        items = self.sample_of_checks(deadline, 4, is_quiet=True)
        deadline = min(deadline, time.monotonic() + 60)
        all_shards, threads = [], []
        for tool in SANITIZERS:
            # Some calls of the driver are meant to fail, such as asking whether it is capturing.
            options = ["--tool", tool, "--error-exitcode", "2", "--report-api-errors", "no"]
            all_shards.append(self.shards(tool, deadline, item_seconds=60))
            work = ([sanitizer, *options, *self.checker], items, max(self.cores // 4, 1))
            threads.append(threading.Thread(target=all_shards[-1].run, args=work))
            threads[-1].start()
        for thread in threads:
            thread.join()
        passed, remark = self.verdict(*all_shards, must_finish=False)
        # A process that was cut off has had no exit status in which to report.
        if reporting := [tool for tool in SANITIZERS if has_reports(self.out / f"{tool}.log")]:
            return False, f"{remark}; see the reports in {'.log, '.join(reporting)}.log"
        return passed, remark


def has_reports(log: Path) -> bool:
    """A sanitizer's report names the place, in a line such as "=========     at kernel+0x70"."""
    return any(
        line.startswith("=========") and " at " in line for line in log.read_text().splitlines()
    )


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)}; by default, all")
    parser.add_argument(
        "--rehearse", action="store_true", help="a sample, on the simulator and PyTorch's CPU"
    )
    parser.add_argument("--out", type=Path, default=BUILD / "results", help="for logs and results")
    parser.add_argument("--only", default="", help="only what has this text in its name")
    parser.add_argument(
        "--seconds", type=float, help="when to end: by default 570, or 3600 in a rehearsal"
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"a step is one of {', '.join(STEPS)}, but {min(unknown)!r} was given")
    options.seconds = options.seconds or (3600 if options.rehearse else 570)
    options.out.mkdir(parents=True, exist_ok=True)
    set_environment(options.rehearse)

    run = Run(options)
    chosen = [name for name in STEPS if name in (options.steps or STEPS)]
    steps = {"check": run.check, "python": run.python, "bench": run.benchmark}
    try:
        if "bench" in chosen:
            run.start_peers()
        run.do("build", run.build, 0.75)
        # A step that fails does not stop the next: time on a GPU is scarce.
        for place, name in enumerate(chosen if (BUILD / "gpu_check").exists() else ()):
            share = STEPS[name] / sum(STEPS[later] for later in chosen[place:])
            run.do(name, steps.get(name, run.sanitize), share)
    finally:
        run.stop_peers(0)
    print("", *run.summary, sep="\n")
    if options.rehearse:
        print("This was a rehearsal on the simulator. Nothing ran on a GPU.")
    print(f"The logs are in {options.out}.")
    return int(run.has_failed)


if __name__ == "__main__":
    sys.exit(main())
