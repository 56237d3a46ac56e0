"""Checks and times one workload, for tiledag, the peers and the roofline."""

from collections.abc import Mapping
from dataclasses import dataclass

from peers import PEERS, Peer
from shim import Job, Shim
from timing import Timing, called_from_python, race
from workloads import WARM_CALL, Workload

CPP_CALLS = {"c++": False, "c++ into": True}


@dataclass
class Result:
    workload: Workload
    bytes: int
    roofline_stores: str
    timings: dict[str, Timing]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in PEERS if name in self.timings]
        return min(peers, key=lambda name: self.timings[name].median, default=None)

    def speed_against(self, name: str) -> float:
        return self.timings[name].median / self.timings["tiledag"].median


def measure(
    workload: Workload, shim: Shim, peers: Mapping[str, Peer], threads: int, rounds: int
) -> Result:
    inputs = workload.make_inputs()
    expected = workload.expected(inputs)
    job = Job(shim, workload, inputs, expected.shape)
    workload.check("tiledag", job.result(), expected)
    batches = {"tiledag": job.from_python()}
    for name, peer in peers.items():
        entry = peer.enter(workload, inputs)
        workload.check(name, entry.to_numpy(entry.call()), expected)
        batches[name] = called_from_python(entry.call)
    if workload is WARM_CALL:
        for name, into in CPP_CALLS.items():
            batches[name] = job.from_cpp(into)
        job.output.fill(0)
        batches["c++ into"](1)
        workload.check("tiledag's into", job.output, expected)
    rooflines = {"ordinary": job.roofline(threads, False), "streaming": job.roofline(threads, True)}

    timings = race(batches | rooflines, rounds)
    stores = min(rooflines, key=lambda name: timings[name].median)
    kept = {name: timings[name] for name in batches} | {"roofline": timings[stores]}
    return Result(workload, job.bytes, stores, kept)
