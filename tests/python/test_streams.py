"""DLPack's stream rules. The simulator runs streams that nothing orders newest first, and only when
they are waited for, so a missing order gives a stale value or a fault."""

import ctypes
import os
import sys
import types

import numpy as np
import pytest

import tiledag as td


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL(os.environ["TILEDAG_CUDA_DRIVER"])
        context = ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0

    def new_stream(self):
        stream, non_blocking = ctypes.c_void_p(), 1
        self.call("cuStreamCreate", ctypes.byref(stream), non_blocking)
        return types.SimpleNamespace(ptr=stream.value)

    def count(self, name):
        return self.library.tiledag_sim_call_count(name.encode())


class Producer:
    """Another library's GPU array, which notes the streams that consumers name."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack__(self, *, stream=None):  # as before DLPack 1.0
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class CupyArray(Producer):
    __module__ = "cupy"


@pytest.fixture
def driver(cuda):
    if "sim" not in os.environ["TILEDAG_CUDA_DRIVER"]:
        pytest.skip("it needs the simulator")
    return Driver()


@pytest.fixture
def cupy_stream(driver, monkeypatch):
    """Stands in for CuPy, which needs a real GPU, with one current stream."""
    stream = driver.new_stream()
    cuda = types.SimpleNamespace(get_current_stream=lambda device: stream)
    monkeypatch.setitem(
        sys.modules, "cupy", types.SimpleNamespace(cuda=cuda, from_dlpack=CupyArray)
    )
    return stream


def on_gpu(*values):
    return td.asarray(np.float32(values), device="cuda")


def test_a_call_runs_on_the_librarys_stream_and_does_not_wait(driver, cupy_stream):
    x = CupyArray(td.add(on_gpu(1, 2), 1))
    td.mul(x, 2)
    waits = driver.count("cuStreamSynchronize")
    y = td.mul(x, 2)
    assert driver.count("cuStreamSynchronize") == waits
    assert type(y) is CupyArray and x.streams == [cupy_stream.ptr] * 2
    # Another stream's consumer sees the result.
    assert td.asarray(Producer(y.tensor)).numpy().tolist() == [4, 6]


def test_operands_of_two_streams_are_ordered_both_ways(cupy_stream):
    ours = td.add(on_gpu(1, 2), 10)
    ones = CupyArray(on_gpu(1, 1))
    theirs = td.add(ones, 1)
    td.mul(theirs, ours, out=ours)
    assert ours.numpy().tolist() == [22, 24]


def test_a_library_with_no_stream_gets_finished_results(driver):
    x = Producer(on_gpu(1, 2))
    td.neg(x)
    waits = driver.count("cuStreamSynchronize")
    y = td.neg(x)
    assert driver.count("cuStreamSynchronize") > waits
    assert x.streams == [1, 1] and y.numpy().tolist() == [-1, -2]


def test_a_consumer_can_ask_for_no_order(driver):
    x, stream = on_gpu(1), driver.new_stream()
    before = driver.count("cuStreamWaitEvent")
    for unordered in (-1, 1, None):
        x.__dlpack__(stream=unordered)
    assert driver.count("cuStreamWaitEvent") == before
    x.__dlpack__(stream=stream.ptr)
    assert driver.count("cuStreamWaitEvent") == before + 1
