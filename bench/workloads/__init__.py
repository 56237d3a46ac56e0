"""What is measured. Each other module of this folder has the WORKLOADS of one family."""

import importlib
import pkgutil
import re
from collections.abc import Sequence

from workload import Workload


def _order(workload: Workload) -> tuple[bool, int, str]:
    number = re.match(r"\d+", workload.key)
    return (number is None, int(number[0]) if number else 0, workload.key)


WORKLOADS: list[Workload] = sorted(
    (
        workload
        for module in pkgutil.iter_modules(__path__)
        for workload in importlib.import_module(f"{__name__}.{module.name}").WORKLOADS
    ),
    key=_order,
)


def select(words: Sequence[str]) -> list[Workload]:
    """Each word is a key, a key without its letter, or a formula's name."""

    def names(workload: Workload) -> set[str]:
        return {workload.key, re.sub(r"(?<=\d)[a-z]$", "", workload.key), workload.formula.name}

    for word in words:
        if not any(word in names(workload) for workload in WORKLOADS):
            keys = " ".join(workload.key for workload in WORKLOADS)
            raise SystemExit(f"there is no workload {word}; they are {keys}")
    return [workload for workload in WORKLOADS if names(workload).intersection(words)]
