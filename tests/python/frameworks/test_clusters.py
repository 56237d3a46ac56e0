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


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def cuts_that_work(da, call, *arrays):
    """Cuts each axis of each array in turn, and gives those that are not refused."""
    expected = call(*arrays)
    expected = expected if isinstance(expected, tuple) else (expected,)
    working = []
    for place, array in enumerate(arrays):
        for axis in (axis for axis, extent in enumerate(array.shape) if extent > 1):
            cut = da.from_array(array, chunks={axis: (array.shape[axis] - 1, 1)})
            try:
                results = call(*arrays[:place], cut, *arrays[place + 1 :])
            except td.Error as error:
                assert f"rechunk({{{axis}: -1}})" in str(error)
                continue
            results = results if isinstance(results, tuple) else (results,)
            for ours, theirs in zip(da.compute(*results, scheduler="sync"), expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
            working.append(f"{place}.{axis}")
    return " ".join(working)


def pool(x):
    return td.max_pool2d_with_index(x, 2)


def pool_gradient(g, x):
    return td.max_pool2d_with_index_grad(g, td.cast(x > 0, "i32"), (2, 2, 4), 2)


@pytest.mark.parametrize(
    ("call", "shapes", "working"),
    [
        (td.matmul, [(2, 3, 4), (2, 4, 5)], "0.0 0.1 1.0 1.2"),
        (td.matmul, [(4,), (2, 4, 5)], "1.0 1.2"),
        (td.linear, [(2, 3, 4), (5, 4), (5,)], "0.0 0.1 1.0 2.0"),
        (lambda *xs: td.addmm(*xs, 2.0, 3.0), [(3, 1), (3, 4), (4, 5)], "0.0 1.0 2.1"),
        (td.fuse(lambda x: td.matmul(x, x)), [(2, 3, 3)], "0.0"),
        (td.vjp(td.matmul), [(2, 3, 5), (2, 3, 4), (2, 4, 5)], "0.0 1.0 1.2 2.0 2.1"),
        (td.vjp(td.matmul), [(2, 3, 5), (2, 3, 4), (4, 5)], "1.2 2.0"),
        (td.vjp(td.add), [(2, 3), (2, 3), (3,)], "0.1 1.0 1.1 2.0"),  # two only lend their shapes
        (pool, [(2, 3, 4, 4)], "0.0 0.1"),
        (lambda x: td.max_pool3d_with_index(x, 2), [(3, 2, 4, 4)], "0.0"),
        (td.vjp(td.fuse(lambda x: pool(x)[0])), [(2, 1, 2), (2, 2, 4)], "0.0 1.0"),
        (td.fuse(pool_gradient), [(2, 1, 2), (2, 1, 2)], ""),
        (lambda x: td.gumbel_softmax(x, hard=True, seed=1, offset=2), [(1, 4, 3, 9)], "0.1"),
        (lambda x: td.gumbel_softmax(x, axis=0, seed=1), [(4, 3)], ""),
        (lambda x, g: td.gumbel_softmax(x, 1, True, 1, noise=g), [(2, 3, 4), (4,)], "0.0 0.2 1.0"),
        (lambda x: td.dropout(x, seed=1, offset=2), [(3, 4, 5)], "0.0 0.1 0.2"),
    ],
)
def test_a_cut_gives_the_wholes_result_or_is_refused(da, call, shapes, working):
    assert cuts_that_work(da, call, *(whole_numbers(*shape) for shape in shapes)) == working


def test_blocks_of_a_product_and_of_noise_along_several_axes(da):
    x, y = whole_numbers(2, 6, 4), whole_numbers(4, 40)
    f = td.fuse(lambda x, y: td.dropout(td.relu(td.matmul(x, y)), seed=2**64 - 1))
    z = f(da.from_array(x, chunks=(1, 4, -1)), da.from_array(y, chunks=(-1, 17)))
    assert z.chunks == ((1, 1), (4, 2), (17, 17, 6))
    before = td.stats()["launches"]
    computed = z.compute()
    assert td.stats()["launches"] == before + 12
    np.testing.assert_array_equal(computed, td.dropout(np.maximum(x @ y, 0), seed=2**64 - 1))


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
        dropped = td.dropout(da.from_array(X, chunks=4), seed=1).compute()
        sent = client.submit(f, td.asarray(X)).result()
    np.testing.assert_array_equal(scaled, X * 3)
    np.testing.assert_array_equal(totals, X.sum(1))
    np.testing.assert_array_equal(dropped, td.dropout(X, seed=1))
    np.testing.assert_array_equal(sent[0].numpy(), X * 3)


def test_the_example_that_outgrows_a_workers_memory(da):
    pytest.importorskip("distributed")
    example = Path(__file__).parents[3] / "examples/dask_job.py"
    command = [sys.executable, example, "--megabytes", "320", "--limit", "300", "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "agrees with NumPy" in done.stdout


def test_each_call_has_noise_of_its_own_which_a_task_repeats(da):
    dropped = td.fuse(lambda x: td.dropout(x))
    ones = da.ones(200, chunks=100)
    first, second = dropped(ones), dropped(ones)
    assert (first != second).any().compute()
    np.testing.assert_array_equal(first.compute(), first.compute())
    assert (first[:100] != first[100:]).any().compute()
    # Each block draws the same row, since the row is broadcast.
    rows = td.fuse(lambda x, y: td.dropout(x) + y)(ones, da.zeros((2, 1), chunks=1)).compute()
    np.testing.assert_array_equal(rows[0], rows[1])
