"""The Python tests that use CUDA, as a worker of shards.py. Other options go to pytest."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

import pytest

TESTS = Path(__file__).parents[2] / "tests/python"


def uses_cuda(item: Any) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "cuda" in item.fixturenames or parameters.get("device") == "cuda"


class Worker:
    def __init__(self, numbers: list[int] | None) -> None:
        self.numbers = numbers
        self.answers = os.fdopen(os.dup(1), "w", buffering=1)  # which pytest does not capture
        self.broken_files: list[Any] = []
        self.reports: list[Any] = []

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.broken_files.append(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        # A file that could not be imported is an item too, so that it is reported.
        items = [*filter(uses_cuda, session.items), *self.broken_files]
        if self.numbers is None:
            for item in items:
                print("@item", item.nodeid.rpartition("python/")[2], file=self.answers)
        for item in (items[number] for number in self.numbers or ()):
            self.reports = []
            if isinstance(item, pytest.Item):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            self.answer(self.reports or [item])
        session.testsfailed = 0
        return True

    def answer(self, reports: list[Any]) -> None:
        if failed := [report for report in reports if report.failed]:
            text = failed[0].longreprtext
            reasons = re.findall(r"^E +(.+)", text, re.MULTILINE) or text.splitlines()
            print(text, failed[0].capstderr, f"@failed {reasons[0]}", sep="\n", file=self.answers)
            os._exit(1)
        skips = [report.longrepr[2] for report in reports if report.skipped]
        print(f"@skipped {skips[0]}" if skips else "@passed", file=self.answers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--run", type=int, nargs="+")
    options, rest = parser.parse_known_args()
    files = [
        str(path)
        for path in sorted(TESTS.rglob("test_*.py"))
        if re.search(r"def test_\w+\([^)]*\b(cuda|device|driver|library)\b", path.read_text())
    ]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    quiet = ["-qq", "--tb=short", "--no-summary", "-p", "no:cacheprovider", "-p", "no:logging"]
    return int(pytest.main([*files, *quiet, *rest], plugins=[Worker(options.run)]))


if __name__ == "__main__":
    sys.exit(main())
