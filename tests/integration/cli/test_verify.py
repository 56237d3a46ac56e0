import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/verifying.md").read_text()
SESSIONS = re.findall(r"^\$ tiledag (.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)

BELOW = """tiledag 1
graph "below"
input 0 "x" f16
var 0 "edge" f16
  %x: f16 = input 0
  %edge: f16 = var 0
  %y: boolean = compare.{} %x, %edge
output 0 "y" %y
end
"""


@pytest.mark.parametrize(("command", "printed"), SESSIONS, ids=range(len(SESSIONS)))
def test_the_walk_through_prints_what_it_says(tiledag, command, printed):
    tiledag.skip_without("LLVM")
    shutil.copy(ROOT / "examples/threshold_faults/threshold_grad.h", ".")
    done = tiledag.start(*shlex.split(command))
    assert done.stdout.decode() == printed
    assert done.returncode == (0 if printed.startswith("no difference") else 1)


def test_a_setting_goes_to_each_operator_that_takes_it(tiledag):
    Path("lt.tdg").write_text(BELOW.format("lt"))
    Path("le.tdg").write_text(BELOW.format("le").replace('"edge"', '"limit"'))
    done = tiledag.start("diff", "lt.tdg", "le.tdg", "f16:4", "--set", "limit=2.5", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (1, "different")
    assert report["witness"]["inputs"][0]["elements"] == ["2.5"]
    assert report["witness"]["vars"] == ["2.5"]
    assert "no 'other' to set" in tiledag.refusal(
        "diff", "lt.tdg", "le.tdg", "f16:4", "--set", "other=1"
    )


def test_library_operators_are_compared_at_their_settings(tiledag):
    words = ("diff", "hardtanh", "relu6", "f16:4", "--set", "max_val=6")
    assert tiledag(*words, "--set", "min_val=0").startswith("no difference, proved")
    assert tiledag.start(*words).returncode == 1


def test_check_is_quiet_on_a_library_operator(tiledag):
    report = json.loads(tiledag("check", "gelu", "f32:8", "--samples", "9000", "--json"))
    assert report["findings"] == []
    assert 0 < report["worst_error"]["ulps"] <= 8
    assert report["not_examined"]


def test_bad_input_is_refused(tiledag):
    assert "takes 2 inputs" in tiledag.refusal("check", "add", "f32:8")
    assert "cannot broadcast" in tiledag.refusal("diff", "add", "sub", "f32:8", "f32:3")
    assert "negative" in tiledag.refusal("check", "exp", "f32:8", "--samples", "-1")
