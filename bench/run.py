"""Runs tiledag beside PyTorch eager, Inductor, XLA and the roofline. scripts/bench starts it."""

import argparse
import ctypes
import os
import platform
import sys
from pathlib import Path

PEER_NAMES = ("eager", "inductor", "xla")
FIRST_CALL = "first-call"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"such as 8, 18, 18c, exp, threshold_grad or {FIRST_CALL} (default: all)",
    )
    parser.add_argument(
        "--peers", default=",".join(PEER_NAMES), help="none, or some of %(default)s (the default)"
    )
    parser.add_argument("--rounds", type=int, default=11, help="default: %(default)s")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--output", type=Path, help="a folder; default: bench-results in the build")
    parser.add_argument("--no-chart", action="store_true")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    asked = set(arguments.peers.split(",")) - {"none"}
    if not asked.issubset(PEER_NAMES):
        parser.error(f"--peers takes none, or some of {','.join(PEER_NAMES)}")
    arguments.peers = [name for name in PEER_NAMES if name in asked]
    cores = len(os.sched_getaffinity(0))
    arguments.threads = cores if arguments.threads is None else arguments.threads
    if not 1 <= arguments.threads <= cores or arguments.rounds < 1:
        parser.error(f"--threads is from 1 to {cores}, and --rounds is at least 1")
    return arguments


def prepare_process(threads: int, build: Path) -> None:
    """Must come before any runtime is loaded, since they read all this once."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["TILEDAG_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["TILEDAG_CACHE_DIR"] = str(build / "bench-cache")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(sys.prefix, "inductor-cache")))
    # OpenMP's threads keep spinning between one call and the next, but not for its usual 200 ms.
    os.environ["KMP_BLOCKTIME"] = "5"
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)

    # With one heap that never shrinks, nobody pays page faults for a new output. From <malloc.h>:
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    mallopt = ctypes.CDLL(None).mallopt
    if not all((mallopt(trim_threshold, -1), mallopt(mmap_max, 0), mallopt(arena_max, 1))):
        raise SystemExit("cannot keep the allocator warm")


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> None:
    arguments = parse_arguments()
    build, threads = arguments.build.resolve(), arguments.threads
    prepare_process(threads, build)

    import first_call
    import report
    from measure import measure
    from peers import PEERS, Xla
    from shim import Shim
    from workloads import WORKLOADS, select

    words = arguments.workloads
    workloads = select([word for word in words if word != FIRST_CALL]) if words else WORKLOADS
    lines = []

    def show(text: str) -> None:
        lines.append(text)
        print(text, flush=True)

    machine = f"{processor_name()}, {threads} thread{'s' * (threads > 1)}"
    show(f"{machine}, {arguments.rounds} rounds")
    peers = {name: PEERS[name](threads) for name in arguments.peers}
    versions = {name: peer.version for name, peer in peers.items()}
    show("".join(f"{report.TITLES[name]}: {version}. " for name, version in versions.items()))
    shim = Shim(build)  # after the peers, which may need a newer C++ library than the system's

    table = report.Table(arguments.peers)
    results = []
    if workloads:
        show(table.head())
    for workload in workloads:
        results.append(measure(workload, shim, peers, threads, arguments.rounds))
        show(table.row(results[-1]))
    show("")
    for line in report.summary(results):
        show(f"- {line}")

    calls = first_call.FirstCalls()
    if not words or FIRST_CALL in words:
        xla = peers.get("xla")
        calls = first_call.measure(build, xla if isinstance(xla, Xla) else None)
        for line in report.first_call_summary(calls):
            show(f"- {line}")

    output = arguments.output or build / "bench-results"
    output.mkdir(parents=True, exist_ok=True)
    (output / "results.md").write_text("\n".join(lines) + "\n")
    setting = {"machine": machine, "threads": threads, "peers": versions}
    report.write_json(output / "results.json", setting, results, calls)
    (output / "chart.png").unlink(missing_ok=True)
    if results and not arguments.no_chart:
        report.write_chart(output / "chart.png", machine, results)
    print(f"\nThe results are in {output}")


if __name__ == "__main__":
    main()
