"""PyTorch eager, Inductor and XLA, each at its best. Each is imported only if it is used."""

import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from workloads import DTYPES, RMS_EPSILON, Array, Workload


@dataclass
class Entry:
    """A peer's way to run one workload. A call ends when its result is ready."""

    call: Callable[[], Any]
    to_numpy: Callable[[Any], Array]


class Eager:
    def __init__(self, threads: int) -> None:
        import torch

        self.torch = torch
        self.version = f"PyTorch {torch.__version__}"
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)

    def formula(self, name: str) -> Any:
        torch = self.torch
        threshold_backward = torch.ops.aten.threshold_backward.default
        formulas: dict[str, Callable[..., Any]] = {
            "threshold_grad": lambda grad, x: threshold_backward(grad, x, 1),
            "sum_axis_0": lambda x: x.sum(0),
            "sum_axis_1": lambda x: x.sum(1),
            "rms_norm": lambda x, weight: torch.rms_norm(x, weight.shape, weight, RMS_EPSILON),
            "softmax": lambda x: x.softmax(-1),
        }
        return formulas.get(name) or getattr(torch, name)

    def enter(self, workload: Workload, inputs: Sequence[Array]) -> Entry:
        torch = self.torch
        function = self.formula(workload.formula.name)
        if workload.dtype != "bf16":
            tensors = [torch.from_numpy(array) for array in inputs]
            return Entry(functools.partial(function, *tensors), lambda result: result.numpy())
        tensors = [torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) for array in inputs]
        return Entry(
            functools.partial(function, *tensors),
            lambda result: result.view(torch.int16).numpy().view(DTYPES["bf16"]),
        )


class Inductor(Eager):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        from torch._inductor import config, cpu_vec_isa

        config.compile_threads = 1  # idle workers would share the cores with what is timed
        # conda-forge's PyTorch has SLEEF in a library apart. Inductor links neither its kernels to
        # that, nor the probe for vector instructions that it runs in another process.
        sleef = Path(sys.prefix, "lib", "libsleef.so.3")
        if sleef.exists():
            ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        with mock.patch.dict(os.environ, {"LD_PRELOAD": str(sleef)} if sleef.exists() else {}):
            instruction_set = cpu_vec_isa.pick_vec_isa()
        if not instruction_set:
            raise SystemExit("Inductor cannot build vector code here, so it would be no fair peer")
        self.version += f", {instruction_set}"

    def formula(self, name: str) -> Any:
        # Past a few variants of one function, Dynamo would stop compiling it.
        self.torch.compiler.reset()
        return self.torch.compile(super().formula(name), fullgraph=True, dynamic=False)


class Xla:
    def __init__(self, threads: int) -> None:
        """XLA takes its number of threads from the process's affinity."""
        import jax

        self.jax = jax
        self.version = f"JAX {jax.__version__}"
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves it a thread switch

    def formula(self, name: str) -> Any:
        jax = self.jax

        def rms_norm(x: Any, weight: Any) -> Any:
            wide = x.astype(np.float32)
            scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + RMS_EPSILON)
            return (wide * scale * weight).astype(x.dtype)

        formulas: dict[str, Callable[..., Any]] = {
            "threshold_grad": lambda grad, x: jax.numpy.where(x <= 1, 0, grad),
            "sum_axis_0": lambda x: x.sum(0),
            "sum_axis_1": lambda x: x.sum(1),
            "rms_norm": rms_norm,
            "softmax": jax.nn.softmax,
        }
        return formulas.get(name) or getattr(jax.lax, name)

    def enter(self, workload: Workload, inputs: Sequence[Array]) -> Entry:
        formula = self.formula(workload.formula.name)

        # JAX's arrays have no strides, so a transposition belongs to the function.
        def transpose_last(arrays: Sequence[Any]) -> Sequence[Any]:
            return [*arrays[:-1], arrays[-1].T] if workload.last_is_transposed else arrays

        function = self.jax.jit(lambda *arrays: formula(*transpose_last(arrays)))
        arrays = self.jax.block_until_ready(self.jax.device_put(transpose_last(inputs)))
        return Entry(lambda: function(*arrays).block_until_ready(), np.asarray)

    def first_call_seconds(self, workload: Workload) -> float:
        entry = self.enter(workload, workload.make_inputs())
        start = time.perf_counter()
        entry.call()
        return time.perf_counter() - start


Peer = Eager | Xla
PEERS: dict[str, type[Peer]] = {"eager": Eager, "inductor": Inductor, "xla": Xla}
