"""DLPack's stream rules, by the calls that the simulated driver sees. test_gpu_libraries.py has
what a user sees of them."""

import numpy as np
import pytest

import tiledag as td
from gpu_libraries import Simulator, on_stream


class Producer:
    """Another library's GPU array, which notes the streams that consumers name."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack__(self, *, stream=None):  # as before DLPack 1.0
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.fixture
def driver(is_simulated):
    if not is_simulated:
        pytest.skip("it needs the simulator")
    return Simulator()


def on_gpu(*values):
    return td.asarray(np.float32(values), device="cuda")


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
    capsule = x.__dlpack__(stream=stream)
    assert driver.count("cuStreamWaitEvent") == before + 1
    del capsule
    assert driver.count("cuStreamWaitEvent") == before + 2


@pytest.mark.parametrize("fate", ["freed", "overwritten"])
def test_what_a_consumer_lets_go_of_waits_for_its_reads(driver, fate):
    result, stream = td.neg(on_gpu(1, 2)), driver.new_stream()
    read = td.mul(on_stream(result, stream, order=stream), 2)
    if fate == "freed":
        del result
    else:
        td.mul(result, 0, out=result)
    driver.call("cuStreamSynchronize", 0)
    assert read.numpy().tolist() == [-2, -4]


def test_a_view_of_a_library_with_no_stream_waits_before_it_lets_go(driver):
    stream = driver.new_stream()
    theirs = td.neg(on_stream(on_gpu(1, 2), stream, order=stream))
    driver.call("cuCtxSynchronize")
    producer = Producer(theirs)
    producer.__dlpack__ = lambda stream, tensor=theirs: tensor.__dlpack__(stream=-1)
    read = td.mul(td.asarray(producer), 2)
    del producer, theirs
    driver.call("cuStreamSynchronize", stream)
    assert read.numpy().tolist() == [-2, -4]
