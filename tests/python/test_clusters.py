"""Pickles, and Dask on worker processes."""

import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tiledag as td

X = np.arange(48, dtype=np.float32).reshape(6, 8)


@td.fuse
def importable(x):
    return x + 1


def test_pickles_compile_where_they_land(tmp_path, run_python, device):
    scale = 3
    closure = td.fuse(lambda x: x * scale, math="fast")
    closure.save(tmp_path / "f.tdg", X)
    tensor = td.asarray(X.astype(ml_dtypes.bfloat16)[1, 2:0:-1], device=device)
    things = (td.neg, closure, td.vjp(closure), td.load(tmp_path / "f.tdg"), tensor)
    (tmp_path / "things").write_bytes(pickle.dumps(things))
    source = """
import pickle, numpy as np
neg, closure, backward, loaded, tensor = pickle.load(open("things", "rb"))
x = np.float32([[2]])
print(neg(x), closure(x), *backward(x, x), loaded(x), closure(tensor).numpy(), tensor.device[:4])
"""
    assert run_python(source) == f"[[-2.]] [[6.]] [[6.]] [[6.]] [30 27] {device}\n"
    assert pickle.loads(pickle.dumps(importable)) is importable


def test_a_scripts_function_reaches_a_new_process(run_python):
    source = """
import pickle, subprocess, sys, tiledag as td
SCALE = 5
@td.fuse
def helper(x): return x * SCALE
@td.fuse
def f(x): return td.neg(helper(x))
child = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.ones(1)))"
subprocess.run([sys.executable, "-c", child], input=pickle.dumps(f), check=True)
"""
    assert run_python(source) == "[-5.]\n"


@pytest.fixture(scope="module")
def da():
    return pytest.importorskip("dask.array")


def test_each_block_is_one_task_and_one_launch(da):
    f = td.fuse(lambda x, row, column, s: td.relu(x - row) * column + s)
    x, row = da.from_array(X, chunks=(2, 4)), da.from_array(X[2], chunks=4)
    y = f(x, row, X[:, :1], 0.5)
    assert (y.chunks, y.dtype, len(y.dask.layers[y.name])) == (x.chunks, np.float32, 6)
    before = td.stats()["launches"]
    np.testing.assert_array_equal(y.compute(), np.maximum(X - X[2], 0) * X[:, :1] + 0.5)
    assert td.stats()["launches"] == before + 6


def test_blocks_that_differ_and_several_results(da):
    f = td.fuse(lambda a, b, c: (a + b, b > 9, td.sum(c) * 2))
    a, b = da.from_array(X, chunks=(4, 3)), da.from_array(X[1], chunks=5)
    for ours, theirs in zip(f(a, b, X), (X + X[1], X[1] > 9, X.sum() * 2), strict=True):
        np.testing.assert_array_equal(ours.compute(), theirs, strict=True)
    np.testing.assert_array_equal(td.sub(a, a.mean()).compute(), X - X.mean())


def test_a_reduction_is_right_or_refused(da):
    rows, columns = da.from_array(X, chunks=(2, -1)), da.from_array(X, chunks=(-1, 3))
    centred = td.fuse(lambda x: x - td.mean(x, 1, keepdim=True))
    np.testing.assert_array_equal(centred(rows).compute(), X - X.mean(1, keepdims=True))
    np.testing.assert_array_equal(td.sum(columns, 0).compute(), X.sum(0))
    np.testing.assert_array_equal(td.amax(rows, 1, True).compute(), X.max(1, keepdims=True))
    np.testing.assert_array_equal(td.matmul(rows.rechunk(-1), X.T).compute(), X @ X.T)
    square = da.from_array(X[:, :6], chunks=(2, -1))
    for call in (
        lambda: centred(columns),
        lambda: td.sum(rows),
        lambda: td.softmax(rows, 0),
        lambda: td.argmax(rows, 0),
        lambda: td.dropout(rows, 0.5, seed=1),
        lambda: td.matmul(columns, X.T),
        lambda: td.fuse(lambda x: x + td.sum(x, 1))(square),  # the rows' sums meet the columns
        lambda: td.vjp(td.mul)(rows, rows, X[0]),
    ):
        with pytest.raises(td.Error, match="rechunk"):
            call()
    with pytest.raises(td.Error, match="in place"):
        td.neg(rows, out=X)
    with pytest.raises(td.Error, match="compute_chunk_sizes"):
        td.neg(rows[rows > 0])


def test_worker_processes(da):
    distributed = pytest.importorskip("distributed")
    scale = 3
    f = td.fuse(lambda x: (x * scale, td.sum(x, 1)))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", processes=True, **options) as client:
        launches = td.stats()["launches"]
        scaled, totals = da.compute(*f(da.from_array(X, chunks=(2, -1))))
        assert td.stats()["launches"] == launches
        assert sum(client.run(lambda: td.stats()["launches"]).values()) == 3
        sent = client.submit(f, td.asarray(X)).result()
    np.testing.assert_array_equal(scaled, X * 3)
    np.testing.assert_array_equal(totals, X.sum(1))
    np.testing.assert_array_equal(sent[0].numpy(), X * 3)


def test_the_example_that_outgrows_a_workers_memory(da):
    pytest.importorskip("distributed")
    example = Path(__file__).parents[2] / "examples/dask_job.py"
    command = [sys.executable, example, "--megabytes", "320", "--limit", "300", "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "agrees with NumPy" in done.stdout


def test_each_call_has_noise_of_its_own_which_a_task_repeats(da):
    dropped = td.fuse(lambda x: td.dropout(x))
    ones = da.ones(200, chunks=-1)
    first, second = dropped(ones), dropped(ones)
    assert (first != second).any().compute()
    np.testing.assert_array_equal(first.compute(), first.compute())
    # Each block draws the same row, since the row is broadcast.
    rows = td.fuse(lambda x, y: td.dropout(x) + y)(ones, da.zeros((2, 1), chunks=1)).compute()
    np.testing.assert_array_equal(rows[0], rows[1])
