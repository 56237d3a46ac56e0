"""scripts/gpu-check gets one visit to a GPU, so nothing that a check does may cost the others."""

import importlib.util
import json
import sys
import time
from pathlib import Path

import pytest

WORKER = """
import os, signal, sys, time
names = sys.argv[1].split(",")
if sys.argv[2] == "--list":
    print("a banner", *(f"@item {name}" for name in names), sep="\\n")
for name in (names[int(number)] for number in sys.argv[3:]):
    print("working on", name, flush=True)
    if name == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "hang":
        time.sleep(100)
    if name == "silence":
        sys.exit(0)
    print("@failed a fault" if name == "fault" else "@passed", flush=True)
    if name in ("fault", "report"):
        sys.exit(1 if name == "fault" else 2)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location(
        "shards", Path(__file__).parents[3] / "tools/gpu_check/shards.py"
    )
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "shards", module)
    spec.loader.exec_module(module)

    def run(names, *, processes, seconds=60, item_seconds=60):
        worker = [sys.executable, "-S", "-c", WORKER, names]
        items, said = module.items_of(worker, time.monotonic() + 60)
        assert said == "a banner"
        deadline = time.monotonic() + seconds
        module.Shards(tmp_path / "step", deadline, item_seconds, print).run(
            worker, items, processes
        )
        results = map(json.loads, (tmp_path / "step.jsonl").read_text().splitlines())
        return {result["name"]: f"{result['outcome']} {result['detail']}" for result in results}

    return run


def test_a_fault_a_crash_or_a_hang_costs_one_item(run, tmp_path):
    assert run("a,fault,crash,b,hang,silence,c,d", processes=2, item_seconds=2) == {
        **dict.fromkeys("abcd", "passed "),
        "fault": "failed a fault",
        "crash": "failed its process died: Killed: working on crash",
        "hang": "failed it ran out of time: working on hang",
        "silence": "failed its process ended with no answer: working on silence",
    }
    assert "== crash: failed\nworking on crash\n" in (tmp_path / "step.log").read_text()


def test_what_the_deadline_cuts_off_is_named(run):
    assert run("a,hang,b", processes=1, seconds=2) == {
        "a": "passed ",
        **dict.fromkeys(["hang", "b"], "unreached the step ran out of time"),
    }


def test_a_bad_exit_after_the_last_answer_is_a_failure(run):
    assert run("report", processes=1) == {
        "report": "passed ",
        "the end of a process": "failed its process exited with the status 2",
    }
