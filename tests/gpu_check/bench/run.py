"""Times tiledag on a GPU beside a device copy, PyTorch eager and Inductor."""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from workloads import DTYPE_NAMES, Tensors, Workload, workloads

Call = Callable[[], object]

# Of the norm of the error, over that of the result: about one rounding, or for f32 a few.
TOLERANCES = {torch.float32: 1e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}
# A smaller difference in speed is noise.
TIE = 0.97


class ForeignTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


def foreign(tensor: Tensor) -> ForeignTensor:
    dims = ctypes.c_int64 * tensor.ndim
    dtype = DTYPE_NAMES[tensor.dtype].encode()
    return ForeignTensor(
        tensor.data_ptr(), dtype, tensor.ndim, dims(*tensor.shape), dims(*tensor.stride())
    )


def bind(library: ctypes.CDLL, formula: str, inputs: Tensors, outputs: Tensors) -> Call:
    operands = [foreign(tensor) for tensor in inputs + outputs]
    array = (ForeignTensor * len(operands))(*operands)
    on_gpu = inputs[0].is_cuda
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if on_gpu else None)
    arguments = (formula.encode(), array, len(inputs), len(outputs), ctypes.c_bool(on_gpu), stream)

    def call() -> None:
        if problem := library.run_formula(*arguments):
            raise RuntimeError(problem.decode())

    return call


def check(workload: Workload, inputs: Tensors, outputs: Tensors) -> None:
    if workload.accepts:
        if not workload.accepts(inputs, outputs):
            raise RuntimeError("the result is wrong")
        return
    references = workload.formula(*(tensor.double() for tensor in inputs))
    # The roundings of a product's running sum add up like a random walk.
    of_sum = inputs[0].shape[-1] ** 0.5 * 2**-24 if workload.share_of_cublas else 0.0
    for number, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        error = float(torch.dist(output.double(), reference) / reference.square().sum().sqrt())
        if not error <= TOLERANCES.get(output.dtype, 0.0) + of_sum:
            raise RuntimeError(f"output {number} is wrong: its relative error is {error:.2g}")


def seconds_on_gpu(call: Call, repeats: int) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    # The host gets ahead during this call, so that the GPU never waits for a launch.
    call()
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def seconds_on_host(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(
    library: ctypes.CDLL, workload: Workload, device: str
) -> tuple[int, dict[str, list[float]]]:
    """Gives the bytes moved, and each contestant's seconds in interleaved rounds."""
    inputs = tuple(each.random(device) for each in workload.inputs)
    outputs = tuple(
        torch.full_like(result, torch.nan if result.is_floating_point() else 85)
        for result in workload.formula(*inputs)
    )
    ours = bind(library, workload.formula.__name__, inputs, outputs)
    ours()
    check(workload, inputs, outputs)

    moved = sum(tensor.nbytes for tensor in inputs + outputs)
    source = torch.randn(moved // 8, device=device)
    destination = torch.empty_like(source)
    # Otherwise a formula that has been compiled for many shapes falls back to eager.
    torch.compiler.reset()
    compiled = torch.compile(workload.formula, dynamic=False, fullgraph=True)
    calls: dict[str, Call] = {
        "tiledag": ours,
        "copy": lambda: destination.copy_(source),
        "eager": lambda: workload.formula(*inputs),
    }
    try:
        compiled(*inputs)
        calls["inductor"] = lambda: compiled(*inputs)
    except RuntimeError as error:  # it needs Triton and Python's headers
        print(f"Inductor is left out: {str(error).splitlines()[0]}")
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(9 if device == "cuda" else 1):
        for name, call in calls.items():
            times[name].append(
                seconds_on_gpu(call, 20) if device == "cuda" else seconds_on_host(call)
            )
    return moved, times


def table_row(
    workload: Workload, moved: int, times: dict[str, list[float]], rehearsal: bool
) -> str:
    median = {name: statistics.median(rounds) for name, rounds in times.items()}
    ours = median["tiledag"]
    spread = (max(times["tiledag"]) - min(times["tiledag"])) / ours
    of_copy = median["copy"] / ours
    over_peers = min(median["eager"], median.get("inductor", float("inf"))) / ours
    met = of_copy >= workload.share_of_copy and over_peers >= TIE
    of_cublas = ""
    if workload.share_of_cublas:
        met = median["eager"] / ours >= workload.share_of_cublas
        of_cublas = f", {median['eager'] / ours:.0%} of cuBLAS"
    if workload.times_eager:
        met = median["eager"] / ours >= workload.times_eager
    verdict = "(simulated)" if rehearsal else ("met" if met else "MISSED") + of_cublas
    microseconds = "".join(f"{seconds * 1e6:9.0f}" for seconds in median.values()).ljust(4 * 9)
    return (
        f"{microseconds}{spread:8.0%}{moved / ours / 1e9:7.0f}{of_copy:9.0%}{over_peers:8.2f}"
        f"  {verdict}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the library made of formulas.cpp")
    parser.add_argument("--json", type=Path, required=True, help="where every round's time goes")
    parser.add_argument("--rehearse", action="store_true", help="small sizes, PyTorch on the CPU")
    parser.add_argument("--only", default="", help="only workloads that have this in their name")
    options = parser.parse_args()
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("this PyTorch sees no GPU")
    chosen = [each for each in workloads(options.rehearse) if options.only in each.name]
    if not chosen:
        parser.error(f"no workload has {options.only!r} in its name")

    library = ctypes.CDLL(str(options.library.resolve()))
    library.run_formula.restype = ctypes.c_char_p
    torch.manual_seed(0)
    machine = "A REHEARSAL: no GPU was timed" if options.rehearse else torch.cuda.get_device_name()
    print(f"{machine}. PyTorch {torch.__version__}. Medians, in microseconds.")
    width = max(len(each.name) for each in chosen)
    print(
        f"{'':{width}}  tiledag     copy    eager inductor  spread   GB/s  of copy  x peer  target"
    )

    results: dict[str, object] = {}
    failures = 0
    for workload in chosen:
        try:
            moved, times = measure(library, workload, "cpu" if options.rehearse else "cuda")
            results[workload.name] = {"bytes": moved, "seconds": times}
            row = table_row(workload, moved, times, options.rehearse)
        except RuntimeError as error:
            failures += 1
            results[workload.name] = {"error": str(error)}
            row = f"  FAILED: {error}"
        print(f"{workload.name:{width}}{row}", flush=True)
        report = {"machine": machine, "torch": torch.__version__, "workloads": results}
        options.json.write_text(json.dumps(report, indent=1))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
