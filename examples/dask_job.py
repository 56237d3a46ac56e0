"""Scores more rows than a worker can hold: one fused kernel for each block, on a local cluster.

pip install dask distributed, and then: python examples/dask_job.py --megabytes 4000 --limit 500
"""

import argparse
import time
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client

import tiledag as td

CLASSES = 256
BLOCK_ROWS = 8192  # 8 MB


@td.fuse
def entropy(logits: Any, bias: Any, temperature: float) -> Any:
    """Of each row's softmax. Blocks hold whole rows, so the sums are right."""
    log_p = td.log_softmax((logits + bias) / temperature, dim=-1)
    return -td.sum(td.exp(log_p) * log_p, dim=-1)


def entropy_in_numpy(logits: Any, bias: Any, temperature: float) -> Any:
    p = np.exp((logits.astype(np.float64) + bias) / temperature)
    p /= p.sum(-1, keepdims=True)
    return -(p * np.log(p)).sum(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=4000, help="of data")
    parser.add_argument("--limit", type=int, default=500, help="each worker's megabytes")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    rows = options.megabytes * 10**6 // (4 * CLASSES)
    logits = da.random.default_rng(0).random(
        (rows, CLASSES), dtype=np.float32, chunks=(BLOCK_ROWS, CLASSES)
    )
    bias = np.linspace(0, 1, CLASSES, dtype=np.float32)
    entropies = entropy(logits, bias, 0.25)

    with Client(
        host="127.0.0.1",
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=f"{options.limit}MB",
        dashboard_address=None,
    ) as client:
        client.run(td.set_num_threads, 1)  # the workers already fill the cores
        start = time.perf_counter()
        mean, last = da.compute(entropies.mean(dtype=np.float64), entropies[-100:])
        seconds = time.perf_counter() - start
        expected = entropy_in_numpy(logits[-100:].compute(), bias, 0.25)

    np.testing.assert_allclose(last, expected, rtol=1e-5)
    print(
        f"{options.megabytes} MB in {logits.npartitions} blocks, on workers of {options.limit} MB"
    )
    print(f"mean entropy {mean:.4f} in {seconds:.1f} s; a sample of rows agrees with NumPy")


if __name__ == "__main__":
    main()
