"""The package's own caches stay bounded, and any thread may fill them."""

import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tiledag as td
from tiledag._base import _programs

X = np.float32([1, 2])


def test_a_function_takes_its_programs_with_it():
    gc.collect()
    before = len(_programs._shared)
    functions = [td.fuse(lambda x, k=k: x * (k + 0.125)) for k in range(3)]
    assert [f(X)[0] for f in functions] == [0.125, 1.125, 2.125]
    assert len(_programs._shared) == before + 3
    del functions
    gc.collect()
    assert len(_programs._shared) == before


def test_a_function_keeps_only_its_last_512_constants():
    f, alive = td.fuse(lambda x, setting: -x), weakref.WeakSet()
    for i in range(600):
        alive.add(setting := frozenset([i]))
        f(X, setting)
    assert len(alive) == 512


def test_the_programs_of_a_graph_are_bounded(tmp_path):
    td.fuse(lambda *arrays: sum(arrays)).save(tmp_path / "f.tdg", *[X] * 7)
    loaded = td.load(tmp_path / "f.tdg")
    for axis in range(100):
        with pytest.raises(td.Error):
            loaded(*[X] * 7, axes=axis)
    assert 0 < loaded._program_for.cache_info().currsize <= 64
    program = loaded._program_for((), False)
    for inputs in itertools.chain(*(itertools.combinations(range(7), n) for n in (3, 4))):
        _programs.backward_of(program, [0], inputs)
    assert 0 < len(program.backward) <= 64


def test_threads_trace_and_call_one_function_while_its_state_changes():
    class Settings:
        scale = 2

    f = td.fuse(lambda x, n, _: x * Settings.scale + n if hasattr(Settings, "scale") else x)
    backward = td.vjp(f)

    def work(n):
        for step in range(25):
            setattr(Settings, f"unused_{n}_{step}", None)
            assert f(X, n, str(step)).tolist() == [2 + n, 4 + n]
            assert backward(X, X, n, str(step))[0].tolist() == [2, 4]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_a_value_that_changes_during_a_trace_is_not_remembered():
    """As another thread could change it: after the guards are taken, and before it is read."""
    scale = 2

    def plain(x):
        return x * scale

    def interfere(frame, event, _):
        nonlocal scale
        if frame.f_code is plain.__code__:
            scale = 3 if event == "call" else scale

    f = td.fuse(plain)
    sys.setprofile(interfere)
    try:
        assert f(X)[0] == 3
    finally:
        sys.setprofile(None)
    scale = 2
    assert f(X)[0] == 2
