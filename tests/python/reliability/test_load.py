"""Threads, fork and shutdown. Each test has a process of its own, with no disk cache."""

import functools

import pytest

PRELUDE = """
import itertools, multiprocessing, os, sys, threading, time
import numpy as np, tiledag as td

x = np.arange(6, dtype=np.float32)
large = np.ones(1 << 20, np.float32)

def adds(number, array=x):
    return np.array_equal(td.fuse(lambda a: a + number)(array), array + number)

def for_ever(work):
    def repeat():
        for number in itertools.count(1):
            work(number)
    threading.Thread(target=repeat, daemon=True).start()
"""


@pytest.fixture
def run(run_python):
    fresh = functools.partial(run_python, TILEDAG_CACHE="0", TILEDAG_NUM_THREADS="4")
    return lambda source, **environment: fresh(PRELUDE + source, **environment).split()


def test_32_threads_compile_each_kernel_once(run, device):
    source = """
from concurrent.futures import ThreadPoolExecutor
shared = td.fuse(lambda a, n: a * n + 1)
start = threading.Barrier(32)

def work(n):
    start.wait()
    a = td.asarray(x.reshape(2, 3), device=os.environ["DEVICE"])
    found = shared(a, float(n)), td.relu(a), td.sum(a, 1), td.fuse(lambda b: b - 2)(a)
    expected = x * n + 1, x, [3, 12], x - 2
    return all(np.array_equal(f.numpy().ravel(), e) for f, e in zip(found, expected))

with ThreadPoolExecutor(start.parties) as pool:
    print(all(pool.map(work, range(start.parties))), td.stats()["compiles"])
"""
    assert run(source, DEVICE=device) == ["True", "4"]


def test_a_pool_of_forked_workers_while_threads_compile_and_launch(run):
    source = """
def check(number):
    return adds(newest[0]) and adds(-number) and adds(1, large)

newest = [0]
def compile_next(number):
    newest[0] = number
    adds(number)
adds(1, large)
for_ever(compile_next)
for_ever(lambda _: td.exp(large))
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    print(*pool.map_async(check, range(8), chunksize=1).get(timeout=240))
"""
    assert run(source) == ["True"] * 8


def test_data_loader_workers(run):
    pytest.importorskip("torch")
    source = """
import torch
scaled = td.fuse(lambda a, n: a * n)

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, i):
        noise = td.dropout(large[:64], 0.5).tobytes().hex()
        return td.sum(scaled(torch.from_numpy(large), float(i))).item(), adds(-i), noise

Samples()[1]
for_ever(adds)
loader = torch.utils.data.DataLoader(
    Samples(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=240
)
sums, rights, noises = zip(*loader)
print(*(int(s) >> 20 for s in sums), all(rights), len(set(noises)))
"""
    assert run(source) == ["0", "1", "2", "3", "True", "4"]


def test_a_child_does_not_wait_for_the_parents_openmp_threads(run):
    pytest.importorskip("torch")
    source = """
import torch
def on_torchs_threads():
    td._core.borrow_torch_threads(2)  # as a graph of torch.compile does
    return adds(1, large)

on_torchs_threads()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(on_torchs_threads).get(timeout=240))
"""
    assert run(source) == ["True"]


def test_cuda_in_a_forked_child_is_a_clear_error(run, cuda):
    source = """
on_gpu = td.asarray(x, device="cuda")
def use():
    try:
        td.relu(on_gpu)
    except td.Error as error:
        return "spawn" in str(error) and adds(1)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(use).get(timeout=240), td.relu(on_gpu).numpy()[5])
"""
    assert run(source) == ["True", "5.0"]


DAEMONS = {
    "launching": "for_ever(lambda _: td.exp(large))",
    "compiling": "for_ever(adds)",
    "tracing": "for_ever(lambda n: td.fuse(lambda a: time.sleep(0.01) or a + 1)(x))",
    "inspecting": "for_ever(lambda _: td.exp.inspect('assembly', x))",
}


@pytest.mark.parametrize("daemon", DAEMONS.values(), ids=DAEMONS)
def test_shutdown_with_daemon_threads(run, daemon):
    source = f"""
class Lingers:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)  # in the middle of the shutdown, the others get their turn at the GIL

sys.modules["lingers"] = Lingers()
{daemon}
{daemon}
time.sleep(0.1)
print("done")
"""
    assert run(source) == ["done"]


def test_flush_to_zero_changes_no_number_and_no_result(run):
    pytest.importorskip("torch")
    source = """
import torch
tiny = np.array([1, 2], np.int32).view(np.float32)
assert torch.set_flush_denormal(True)
found = td.add(tiny, tiny[0]), td.fuse(lambda a: a + 2.0**-149)(tiny), td.exp(np.float32([-103]))
print(*np.concatenate(found).view(np.int32), (tiny + tiny).view(np.int32)[0])
"""
    assert run(source) == ["2", "3", "2", "3", "1", "0"]


def test_ever_new_functions_take_bounded_memory(run):
    source = """
import gc
def resident_kib():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 10

def work():
    for _ in range(3000):
        td.fuse(lambda a, n: a + n)(x, 1)
    return resident_kib()

print(work(), work())
"""
    before, after = map(int, run(source))
    assert after - before < 1024
