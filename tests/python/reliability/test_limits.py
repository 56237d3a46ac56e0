"""What is past a limit is refused within a second of CPU time, in an address space of 1 GB."""

import json

PRELUDE = """
import json, resource, time
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
import numpy as np
import tiledag as td

one = np.ones((), np.float32)

def ones(*shape):
    return np.broadcast_to(one, shape)

def chain(nodes):
    def total(x):
        y = x
        for _ in range(nodes - 1):
            y = y + x
        return y
    return td.fuse(total)

def tangled():
    strides = 4 * np.random.default_rng(0).integers(2**40, 2**40 + 2**37, 16)
    return np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (2,) * 16, strides)

def refusal(source):
    start = time.process_time()
    try:
        eval(source)
    except td.Error as error:
        return str(error), time.process_time() - start
"""

PAST_A_LIMIT = {
    "td.neg(ones(*[1] * 17))": "at most 16 axes",
    "td.fuse(lambda *xs: sum(xs))(*[one] * 64)": "at most 64 tensor",
    "td.fuse(lambda *xs: sum(xs))(*[one] * 100_000)": "at most 64 tensor",
    "td.fuse(lambda x: (x + 1,) * 64)(one)": "at most 64 tensor",
    "td.fuse(lambda *xs: sum(xs))(one, *[0.5] * 257)": "at most 256 Vars",
    "chain(20_001)(one)": "at most 20000 nodes",
    "chain(10**12)(one)": "at most 20000 nodes",
    "td.load('/dev/zero')": "limit of 16777216 bytes",
    "td.add(ones(2**32, 1), ones(2**32))": "overflows",
    "td.add(ones(20_000, 1), ones(20_000))": "out of memory",
    "td.neg(ones(*[2] * 16), out=tangled())": "may overlap",
}


def test_what_is_past_a_limit_is_refused_at_once(run_python, build):
    is_optimised = "BUILD_TYPE:STRING=Release" in (build / "CMakeCache.txt").read_text()
    script = f"{PRELUDE}\nprint(json.dumps([refusal(source) for source in {list(PAST_A_LIMIT)}]))"
    refusals = json.loads(run_python(script, OPENBLAS_NUM_THREADS="1"))
    for (source, reason), (message, seconds) in zip(PAST_A_LIMIT.items(), refusals, strict=True):
        assert reason in message, source
        assert seconds < (1 if is_optimised else 10), source


def test_what_is_at_a_limit_runs(run_python):
    script = f"""{PRELUDE}
total = td.fuse(lambda *xs: sum(xs))
print(td.neg(ones(*[1] * 16)).ndim, total(*[one] * 63), total(one, *[0.5] * 256))"""
    assert (
        run_python(script, OPENBLAS_NUM_THREADS="1", TILEDAG_NUM_THREADS="1") == "16 63.0 129.0\n"
    )
