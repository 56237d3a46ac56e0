"""Each command, on a graph that takes a size from a Var."""

from pathlib import Path

import numpy as np
import pytest

import graphs

COMMANDS = [
    ["explain", "OP"],
    ["emit", "graph", "OP"],
    ["check", "OP", "--samples", "500"],
    ["diff", "OP", "OP"],
]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda words: words[0])
def test_the_var_of_a_size_must_be_set_and_no_other(tiledag, command):
    words = [graphs.tail() if word == "OP" else word for word in command]
    assert "tail: a size comes from start" in tiledag.refusal(*words, "f32:8")
    done = tiledag.start(*words, "f32:8", "--set", "start=3")
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_plan_the_report_and_the_result_have_the_size_that_was_set(tiledag):
    words = ["explain", graphs.tail(), "f32:8", "--set", "start=-3"]
    assert "-> y f32[3]" in tiledag(*words)
    tiledag(*words, "--html", "report.html")
    assert "slice [0]: f32[3]" in Path("report.html").read_text()
    x = np.arange(8, dtype=np.float32)
    settings = ["--set", "start=5", "--set", "scale=2"]
    assert tiledag.on_arrays(graphs.tail(), x, words=settings).tolist() == [10, 12, 14]
