"""What a test needs of PyTorch, CuPy and JAX on a GPU, in one form for all three.

None of them runs on the simulated driver, so each has a stand-in there. The simulator runs streams
that nothing orders newest first, and only when they are waited for. So all work lags there, and a
missing order gives a stale value or a fault.
"""

import contextlib
import ctypes
import os
import sys
import types

import numpy as np
import torch

import tiledag as td
from tiledag import _core
from tiledag._arrays import _torch
from tiledag._base._dtypes import long_name

LAG_CYCLES = 500_000_000  # about a quarter of a second


class Torch:
    def upload(self, values):
        return torch.as_tensor(values, device="cuda")

    def download(self, array):
        return array.detach().cpu().numpy()

    def from_dlpack(self, tensor):
        return torch.from_dlpack(tensor)

    def copy(self, array):
        return array.clone()

    @contextlib.contextmanager
    def side_stream(self):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            yield
        torch.cuda.synchronize()

    def lag(self):
        """Holds up the current stream."""
        torch.cuda._sleep(LAG_CYCLES)

    def is_busy(self):
        return not torch.cuda.current_stream().query()

    def wait(self):
        torch.cuda.current_stream().synchronize()

    def capture(self, work):
        """Gives what `work` returns, and a function that replays it on the current stream."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = work()
        return result, graph.replay

    def allocations_of(self, work):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        work()
        return torch.cuda.memory_stats()["allocation.all.allocated"] - before


class Cupy:
    def __init__(self, cupy):
        self.cupy = cupy
        self.upload, self.download = cupy.asarray, cupy.asnumpy
        self.from_dlpack, self.copy = cupy.from_dlpack, cupy.copy
        # A stream must outlive what was allocated on it.
        self.streams = []

    def new_stream(self):
        self.cupy.cuda.Device().synchronize()
        self.streams.append(self.cupy.cuda.Stream(non_blocking=True))
        return self.streams[-1]

    @contextlib.contextmanager
    def side_stream(self):
        with self.new_stream():
            yield
            self.wait()

    def lag(self):
        source = f"""extern "C" __global__ void lag() {{
            for (const long long start = clock64(); clock64() - start < {LAG_CYCLES};) {{}}
        }}"""
        self.spin = getattr(self, "spin", None) or self.cupy.RawKernel(source, "lag")
        self.spin((1,), (1,), ())

    def is_busy(self):
        return not self.cupy.cuda.get_current_stream().done

    def wait(self):
        self.cupy.cuda.get_current_stream().synchronize()

    def capture(self, work):
        with self.new_stream() as stream:
            stream.begin_capture()
            result = work()
            graph = stream.end_capture()
        return result, lambda: graph.launch(self.cupy.cuda.get_current_stream())

    def allocations_of(self, work):
        sizes, pool = [], self.cupy.get_default_memory_pool()
        with self.cupy.cuda.using_allocator(lambda size: sizes.append(size) or pool.malloc(size)):
            work()
        return len(sizes)


class Jax:
    """It has no current stream, and so no capture."""

    def __init__(self, jax, monkeypatch):
        self.jax, self.monkeypatch = jax, monkeypatch
        self.upload, self.download = jax.numpy.asarray, np.asarray
        self.from_dlpack, self.copy = jax.numpy.from_dlpack, jax.numpy.copy

    side_stream = staticmethod(contextlib.nullcontext)

    def lag(self):
        x = self.jax.numpy.ones((8192, 8192))
        for _ in range(40):
            x = x @ x

    def wait(self):
        """Each call of tiledag's has ended when it returns."""

    def allocations_of(self, work):
        sizes, empty = [], self.jax.numpy.empty
        counting = lambda size, *a, **k: sizes.append(size) or empty(size, *a, **k)  # noqa: E731
        self.monkeypatch.setattr(self.jax.numpy, "empty", counting)
        work()
        return len(sizes)


class Simulator:
    """The simulated driver, as another library would call it."""

    def __init__(self):
        self.library = ctypes.CDLL(os.environ["TILEDAG_CUDA_DRIVER"])
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*map(ctypes.c_void_p, arguments)) == 0

    def make(self, name, *arguments):
        """For a function whose first parameter is its result."""
        result = ctypes.c_void_p()
        self.call(name, ctypes.addressof(result), *arguments)
        return result.value

    def new_stream(self):
        return self.make("cuStreamCreate", 1)  # not ordered with the default stream

    def order(self, earlier, later):
        if earlier != later:
            event = self.make("cuEventCreate", 0)
            self.call("cuEventRecord", event, earlier)
            self.call("cuStreamWaitEvent", later, event, 0)

    def count(self, name):
        return self.library.tiledag_sim_call_count(name.encode())


def on_stream(tensor, stream, order=-1):
    """The same memory, as a Tensor whose calls run on that stream."""
    return _core.tensor_of_capsule(tensor.__dlpack__(stream=order), stream, None, False)


class StandIn:
    """The streams and the allocator of a library. Its memory is never freed."""

    def __init__(self):
        self.driver = Simulator()
        self.stream = self.driver.new_stream()
        self.pool = []

    @contextlib.contextmanager
    def side_stream(self):
        self.driver.call("cuCtxSynchronize")
        outer, self.stream = self.stream, self.driver.new_stream()
        yield
        self.stream = outer
        self.driver.call("cuCtxSynchronize")

    def lag(self):
        pass

    def is_busy(self):
        return self.driver.library.cuStreamQuery(ctypes.c_void_p(self.stream)) != 0

    def wait(self):
        self.driver.call("cuStreamSynchronize", self.stream)

    def capture(self, work):
        captured = ctypes.c_void_p()
        with self.side_stream():
            self.driver.call("cuStreamBeginCapture_v2", self.stream, 2)  # relaxed, for `upload`
            result = work()
            self.driver.call("cuStreamEndCapture", self.stream, ctypes.addressof(captured))
        graph = self.driver.make("cuGraphInstantiateWithFlags", captured.value, 0)
        return result, lambda: self.driver.call("cuGraphLaunch", graph, self.stream)

    def allocations_of(self, work):
        before = len(self.pool)
        work()
        return len(self.pool) - before


class DLPackStandIn(StandIn):
    def __init__(self, name):
        super().__init__()
        library = self

        class Array:
            __module__ = name

            def __init__(self, tensor):
                self.tensor, self.ndim = tensor, tensor.ndim

            def __dlpack__(self, *, stream, max_version=None):
                library.driver.order(library.stream, stream)
                return self.tensor.__dlpack__(stream=-1, max_version=max_version)

            def __dlpack_device__(self):
                return self.tensor.__dlpack_device__()

        self.Array = Array

    def upload(self, values):
        self.pool.append(td.asarray(values, device="cuda"))
        return self.Array(self.pool[-1])

    def empty(self, count, dtype):
        return self.upload(np.full(count, 0xFF, dtype))

    def download(self, array):
        return on_stream(array.tensor, self.stream).numpy()

    def copy(self, array):
        return self.Array(td.add(on_stream(array.tensor, self.stream), 0))


class CupyStandIn(DLPackStandIn):
    def __init__(self, monkeypatch):
        super().__init__("cupy")
        cuda = types.SimpleNamespace(
            get_current_stream=lambda device: types.SimpleNamespace(ptr=self.stream),
            Device=contextlib.nullcontext,
        )
        cupy = types.SimpleNamespace(cuda=cuda, empty=self.empty, from_dlpack=self.from_dlpack)
        monkeypatch.setitem(sys.modules, "cupy", cupy)

    def from_dlpack(self, tensor):
        return self.Array(on_stream(tensor, self.stream, order=self.stream))


class JaxStandIn(DLPackStandIn):
    """As XLA does, it computes on one stream, and names another to those whose arrays it takes."""

    def __init__(self, monkeypatch):
        super().__init__("jax")
        self.named_stream = self.driver.new_stream()
        source = "lambda tensor, stream: tensor.__dlpack__(stream=stream)"
        self.ask_for_capsule = eval(source, {"__name__": "jax._src.dlpack"})
        jax = types.SimpleNamespace(
            numpy=types.SimpleNamespace(empty=self.empty),
            local_devices=lambda backend: [types.SimpleNamespace(local_hardware_id=0)],
            ensure_compile_time_eval=contextlib.nullcontext,
            default_device=contextlib.nullcontext,
            from_dlpack=self.from_dlpack,
        )
        monkeypatch.setitem(sys.modules, "jax", jax)

    def from_dlpack(self, tensor):
        capsule = self.ask_for_capsule(tensor, self.named_stream)
        self.driver.order(self.named_stream, self.stream)
        return self.Array(_core.tensor_of_capsule(capsule, self.stream, None, False))


class DLTensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint64), ("device_type", ctypes.c_int32))


Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(DLTensorStart))
CurrentStream = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p)
)


class ExchangeApi(ctypes.Structure):
    """DLPack's table of functions, through which tiledag reads PyTorch's tensors."""

    _fields_ = (
        ("header_and_unused", ctypes.c_void_p * 5),
        ("describe", Describe),
        ("current_stream", CurrentStream),
    )


CAPSULE_NAME = b"dlpack_exchange_api"


def replace_exchange_api():
    """With a copy that a stand-in can change. tiledag looks it up once, so this must come first."""
    get, new = ctypes.pythonapi["PyCapsule_GetPointer"], ctypes.pythonapi["PyCapsule_New"]
    get.restype, new.restype = ctypes.c_void_p, ctypes.py_object
    address = get(ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__), CAPSULE_NAME)
    original = ExchangeApi.from_address(address)
    copy = ExchangeApi.from_buffer_copy(original)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((copy, CAPSULE_NAME)))
    torch.Tensor.__dlpack_c_exchange_api__ = new(ctypes.byref(copy), CAPSULE_NAME, None)
    return original, copy


class TorchStandIn(StandIn):
    """PyTorch's own tensors and autograd, in pinned memory that tiledag is told is the GPU's.

    PyTorch's operators would run on the host at once, so a test must not apply any to them.
    """

    original_api, api = (None, None) if torch.cuda.is_available() else replace_exchange_api()

    def __init__(self, monkeypatch):
        super().__init__()
        self.counter = td.asarray(np.array(1), device="cuda")
        self.callbacks = Describe(self.describe), CurrentStream(self.current_stream)
        self.api.describe, self.api.current_stream = self.callbacks
        monkeypatch.setattr(_torch, "empty", self.empty)
        monkeypatch.setattr(_torch, "random_bits", self.random_bits)

    def close(self):
        self.api.describe = self.original_api.describe
        self.api.current_stream = self.original_api.current_stream

    def describe(self, tensor, described):
        status = self.original_api.describe(tensor, described)
        for start, size, address in self.pool:
            if 0 <= (offset := described[0].data - start) < size:
                described[0].data, described[0].device_type = address + offset, 2
        return status

    def current_stream(self, device_type, device, stream):
        stream[0] = self.stream
        return 0

    def empty(self, dtype, shape, strides, device):
        assert device == "cuda:0"
        dtype = getattr(torch, long_name(dtype))
        size = max(int(np.prod(shape)), 1) * dtype.itemsize
        start = self.driver.make("cuMemHostAlloc", size, 0)
        self.pool.append((start, size, self.driver.make("cuMemHostGetDevicePointer_v2", start, 0)))
        memory = torch.frombuffer((ctypes.c_char * size).from_address(start), dtype=dtype)
        return memory.as_strided(shape, strides).detach()

    def random_bits(self, device):
        if device == "cpu":
            return torch.randint(2**63 - 1, ())
        bits, counter = self.empty("i64", (), (), device), on_stream(self.counter, self.stream)
        return td.add(td.mul(counter, 0x5851F42D4C957F2D, out=counter), 0, out=bits)

    def upload(self, values):
        values = torch.as_tensor(values)
        name = td.asarray(values).dtype.name
        return self.empty(name, values.shape, values.stride(), "cuda:0").copy_(values)

    def download(self, array):
        self.wait()
        return array.detach().numpy().copy()
