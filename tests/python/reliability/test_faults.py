"""Memory that runs out is a td.Error, and the next call works.

tests/reliability/faults has the library's.
"""

import numpy as np
import pytest

import tiledag as td


def test_an_output_too_large_for_the_device(device):
    # More than any address space, or than any GPU has but not more than it can launch.
    side = 2**24 if device == "cpu" else 2**21
    column = td.asarray(np.zeros((side, 1), np.int8), device=device)
    row = td.asarray(np.zeros((1, side), np.int8), device=device)
    with pytest.raises(td.Error, match="out of memory"):
        td.add(column, row)
    assert td.add(td.asarray([1.0], device=device), 1).numpy().tolist() == [2]


def test_a_limit_on_the_address_space(run_python):
    source = """
import resource
from pathlib import Path
import numpy as np
import tiledag as td

x = np.ones(2**24, np.float32)
Path("large.tdg").write_text("#" * 2**23)
td.neg(x[:8])
usual = resource.getrlimit(resource.RLIMIT_AS)
mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**20, usual[1]))
for call in (lambda: td.neg(x), lambda: td.load("large.tdg")):
    try:
        call()
    except td.Error as error:
        print(str(error).split(":")[0])
resource.setrlimit(resource.RLIMIT_AS, usual)
print(td.neg(x)[-1])
"""
    # Large blocks then go back to the system, and leave no room in the heap.
    printed = run_python(source, MALLOC_MMAP_THRESHOLD_="131072")
    assert printed.splitlines() == ["out of memory", "out of memory", "-1.0"]
