"""Times tiledag on a GPU beside a device copy, PyTorch eager and Inductor.

It is a worker as ../shards.py describes them.
"""

import argparse
import ctypes
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
from package_workloads import SMALL_CALLS, Call, model_calls, small_calls, training_step
from torch import Tensor

from workloads import DTYPE_NAMES, Tensors, Workload, workloads

#: Each contestant's seconds, in interleaved rounds.
Times = dict[str, list[float]]
MODEL = "model: a training step of a transformer, bf16"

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


def seconds_on_host(call: Call, repeats: int) -> float:
    """The launches alone. They are too few to fill the GPU's queue."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def rounds_of(
    calls: dict[str, Call],
    device: str,
    repeats: int,
    clock: Callable[[Call, int], float] = seconds_on_gpu,
) -> Times:
    if device == "cpu":
        return {name: [seconds_on_host(call, 1)] for name, call in calls.items()}
    rounds = [{name: clock(call, repeats) for name, call in calls.items()} for _ in range(9)]
    return {name: [each[name] for each in rounds] for name in calls}


def by_inductor(workload: Workload | None, device: str, inputs: Tensors = ()) -> Call:
    """Compiled. With no workload, it is the model."""
    # Otherwise the configurations that won while other processes used the GPU would be kept.
    torch._inductor.config.autotune_local_cache = False
    if workload:
        # Otherwise a formula that has been compiled for many shapes falls back to eager.
        torch.compiler.reset()
        inputs = inputs or tuple(each.random(device) for each in workload.inputs)
        call: Call = partial(
            torch.compile(workload.formula, dynamic=False, fullgraph=True), *inputs
        )
    else:
        call = training_step("inductor", device)
    call()
    return call


def with_inductor(workload: Workload | None, device: str, inputs: Tensors = ()) -> dict[str, Call]:
    try:
        return {"inductor": by_inductor(workload, device, inputs)}
    except RuntimeError as error:  # it needs Triton and Python's headers
        print(f"Inductor is left out: {error}")
        return {}


def table_row(times: Times, moved: int = 0) -> str:
    median = medians(times)
    ours = median["tiledag"]
    cells = [
        f"{median[name] * 1e6:9.1f}" if name in median else " " * 9
        for name in ("tiledag", "copy", "eager", "inductor")
    ]
    cells.append(f"{(max(times['tiledag']) - min(times['tiledag'])) / ours:8.0%}")
    cells.append(f"{moved / ours / 1e9:7.0f}{median['copy'] / ours:9.0%}" if moved else " " * 16)
    return f"{''.join(cells)}{over_peers(median):8.2f}"


def medians(times: Times) -> dict[str, float]:
    return {name: statistics.median(rounds) for name, rounds in times.items()}


def over_peers(median: dict[str, float]) -> float:
    return min(median["eager"], median.get("inductor", float("inf"))) / median["tiledag"]


def meets_target(workload: Workload | None, times: Times) -> bool:
    median = medians(times)
    if workload and (times_eager := workload.share_of_cublas or workload.times_eager):
        return median["eager"] / median["tiledag"] >= times_eager
    fills_memory = not workload or median["copy"] / median["tiledag"] >= workload.share_of_copy
    return fills_memory and over_peers(median) >= TIE


def measure_formula(build: Path, workload: Workload, device: str) -> tuple[Times, int]:
    """And the bytes moved."""
    library = ctypes.CDLL(str(build / "libgpu_check_formulas.so"))
    library.run_formula.restype = ctypes.c_char_p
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
    calls: dict[str, Call] = {
        "tiledag": ours,
        "copy": lambda: destination.copy_(source),
        "eager": lambda: workload.formula(*inputs),
    }
    return rounds_of(calls | with_inductor(workload, device, inputs), device, 20), moved


def measure(build: Path, name: str, workload: Workload | None, device: str) -> tuple[Times, int]:
    torch.manual_seed(0)
    if workload:
        return measure_formula(build, workload, device)
    if name == MODEL:
        torch.compiler.reset()
        return rounds_of(model_calls(device) | with_inductor(None, device), device, 5), 0
    calls = small_calls(name.removeprefix("launch: "), device)
    return rounds_of(calls, device, 200, seconds_on_host), 0


def save(path: Path, machine: str, name: str, times: Times, moved: int) -> None:
    report = {"machine": machine, "torch": torch.__version__, "workloads": {}}
    report = json.loads(path.read_text()) if path.exists() else report
    report["workloads"][name] = {"bytes": moved, "seconds": times}
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(report, indent=1))
    draft.replace(path)  # whole, even if the process is cut off


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that has libgpu_check_formulas.so")
    parser.add_argument("--rehearse", action="store_true", help="small sizes, PyTorch on the CPU")
    parser.add_argument("--only-compile-peers", action="store_true", help="fills Inductor's cache")
    parser.add_argument("--json", type=Path, help="where every round's time goes")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--run", type=int, nargs="+", default=[])
    options = parser.parse_args()
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("this PyTorch sees no GPU")
    device = "cpu" if options.rehearse else "cuda"
    machine = "A REHEARSAL: no GPU was timed" if options.rehearse else torch.cuda.get_device_name()
    items: list[tuple[str, Workload | None]] = [
        *((f"launch: {name}", None) for name in SMALL_CALLS),
        *((each.name, each) for each in workloads(options.rehearse)),
        (MODEL, None),
    ]
    if options.list:
        print(f"{machine}. PyTorch {torch.__version__}. Medians, in microseconds.")
        print(*(f"@item {name}" for name, _ in items), sep="\n")

    for name, workload in (items[number] for number in options.run):
        try:
            if options.only_compile_peers:
                if workload or name == MODEL:
                    by_inductor(workload, device)
                torch.cuda.empty_cache()
                print("@passed", flush=True)
                continue
            times, moved = measure(options.build.resolve(), name, workload, device)
        except Exception as error:
            traceback.print_exc()
            print("@failed", (str(error) or repr(error)).splitlines()[0], flush=True)
            return 1
        if options.json:
            save(options.json, machine, name, times, moved)
        verdict = "met" if meets_target(workload, times) else "MISSED"
        verdict = "(rehearsed)" if options.rehearse else verdict
        print(f"@passed {table_row(times, moved)}  {verdict}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
