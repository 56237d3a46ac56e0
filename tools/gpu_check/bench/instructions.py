"""Counts the SASS instructions that each GPU workload issues for each byte of its tensors.

It needs no GPU. tiledag plans and compiles the full-size call for the simulated H100, which hands
over each launch in place of running it. sass.py then runs a sample of the launch's blocks.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from sass import WARP, Launch, Memory, count_instructions
from torch import Tensor

from run import ForeignTensor, foreign
from workloads import Input, Workload, workloads

SIMULATOR = "libtiledag_cuda_sim.so"
# Each tensor is this many elements, repeated.
PERIOD = 1 << 18
SAMPLED_THREADS = 4096


class DivertedLaunch(ctypes.Structure):
    _fields_ = (
        ("ptx", ctypes.c_char_p),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("parameters", ctypes.c_void_p),
        ("parameter_bytes", ctypes.c_size_t),
    )


def find_tools(build: Path) -> tuple[str, str]:
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    path = os.pathsep.join(map(str, (os.environ["PATH"], cuda / "bin", build / "tiledag-deps/bin")))
    ptxas, nvdisasm = (shutil.which(name, path=path) for name in ("ptxas", "nvdisasm"))
    if not ptxas or not nvdisasm:
        raise FileNotFoundError(f"counting needs ptxas and nvdisasm, in one of {path}")
    return ptxas, nvdisasm


def disassemble(ptx: bytes, build: Path) -> str:
    ptxas, nvdisasm = find_tools(build)
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_bytes(ptx)
        subprocess.run([ptxas, "-arch=sm_90", source, "-o", cubin], check=True)
        return subprocess.check_output([nvdisasm, "-c", cubin], text=True)


def launches_of(call: Callable[[], object], build: Path) -> list[Launch]:
    """What `call` asks the build's simulator to launch. None of it runs."""
    diverted = []

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(DivertedLaunch))
    def receive(pointer) -> None:
        given = pointer.contents
        parameters = ctypes.string_at(given.parameters, given.parameter_bytes)
        diverted.append((given.ptx, tuple(given.grid), given.block[0], parameters))

    simulator = ctypes.CDLL(str(build / SIMULATOR))
    simulator.tiledag_sim_divert_launches(receive)
    try:
        call()
    finally:
        simulator.tiledag_sim_divert_launches(None)
    return [Launch(disassemble(ptx, build), *rest) for ptx, *rest in diverted]


def run_sample(
    workload: Workload, contents: list[Tensor], build: Path, threads: int
) -> Counter[str]:
    """What the warps issue. Each input, then each output, repeats the bytes of its `contents`."""
    inputs = [each.random("meta") for each in workload.inputs]
    operands = [foreign(tensor) for tensor in (*inputs, *workload.formula(*inputs))]
    memory = Memory()
    for operand, tensor in zip(operands, contents, strict=True):
        whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        operand.data = memory.add(whole.numpy())
    library = ctypes.CDLL(str(build / "libgpu_check_formulas.so"))
    library.run_formula.restype = ctypes.c_char_p

    def call() -> None:
        name, array = workload.formula.__name__.encode(), (ForeignTensor * len(operands))(*operands)
        output_count = len(operands) - len(inputs)
        if problem := library.run_formula(name, array, len(inputs), output_count, True, None):
            raise RuntimeError(problem.decode())

    counts = (count_instructions(each, memory, threads) for each in launches_of(call, build))
    return sum(counts, Counter())


def count_for_each_byte(workload: Workload, build: Path) -> dict[str, float]:
    """Each instruction of a warp counts 32 times, and each byte of a tensor once."""
    torch.manual_seed(0)
    inputs = [each.random("meta") for each in workload.inputs]
    outputs = workload.formula(*inputs)
    contents = [
        Input(each.dtype, (PERIOD,), positive=each.positive, classes=each.classes).random("cpu")
        for each in workload.inputs
    ] + [torch.zeros(PERIOD) for _ in outputs]
    # A product's blocks are all alike, and long.
    threads = 1 if workload.share_of_cublas else SAMPLED_THREADS
    issued = run_sample(workload, contents, build, threads)
    moved = sum(tensor.nbytes for tensor in (*inputs, *outputs))
    return {name: count * WARP / moved for name, count in issued.most_common()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="tiledag's build folder")
    parser.add_argument("names", nargs="*", help="count only workloads whose name has one of these")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    os.environ["TILEDAG_CUDA_DRIVER"] = str(build / SIMULATOR)
    os.environ["TILEDAG_SIM_ARCH"] = "90"

    print("| workload | instructions for each byte, modelled | the commonest |\n|---|---|---|")
    for workload in workloads(small=False):
        if arguments.names and not any(name in workload.name for name in arguments.names):
            continue
        counts = count_for_each_byte(workload, build)
        total = sum(counts.values())
        shares = ", ".join(f"{name} {counts[name] / total:.0%}" for name in list(counts)[:3])
        print(f"| {workload.name} | {total:.2f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
