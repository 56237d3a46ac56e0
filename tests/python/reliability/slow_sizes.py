"""Each schedule and each hand-written node, on more than 2^32 elements. scripts/test-at-scale runs
these. They take some minutes, and up to 9 GB of memory and 5 GB of disk."""

import subprocess

import numpy as np
import pytest

import tiledag as td
from huge_arrays import (
    COLUMNS,
    COUNT,
    PLACES,
    ROWS,
    assert_rows,
    marked,
    need_memory,
    output,
    random_bytes,
    schedule_of,
    untouched,
)

MARKED_ROWS, MARKED_COLUMNS = np.divmod(PLACES, COLUMNS)
MARKS = np.arange(1, len(PLACES) + 1)


# First, as it needs the memory that the other tests then share.
def test_npy_files(build, tmp_path):
    need_memory(2 * COUNT)
    source, result = tmp_path / "x.npy", tmp_path / "y.npy"
    x = np.lib.format.open_memmap(source, "w+", "u1", (COUNT,))
    x[PLACES] = MARKS
    x.flush()
    try:
        subprocess.run([build / "tiledag", "run", "bitwise_not", source, "-o", result], check=True)
        expected = marked()
        assert_rows(np.load(result, "r").reshape(ROWS, COLUMNS), lambda rows: ~expected[rows])
    finally:
        result.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def shared_memory():
    return output(COUNT)


@pytest.fixture
def y(shared_memory):
    shared_memory.fill(255)
    return shared_memory.reshape(ROWS, COLUMNS)


def sliding(*shape):
    """Random bytes in which each row starts one place after the one before."""
    return np.lib.stride_tricks.as_strided(random_bytes(sum(shape)), shape, (1, 1))


@td.fuse
def added(a, b):
    return a + b


@pytest.mark.parametrize(
    ("schedule", "operands"),
    [
        ("rows", lambda: (marked(), random_bytes(COLUMNS))),
        ("rows", lambda: (marked()[::-1], random_bytes(ROWS, 1))),
        ("rows", lambda: (random_bytes(ROWS, 1), random_bytes(COLUMNS))),
        ("general", lambda: (marked()[::-1, ::-1], sliding(ROWS, COLUMNS))),
    ],
)
def test_broadcasts_and_negative_strides(y, schedule, operands):
    a, b = (np.broadcast_to(each, y.shape) for each in operands())
    assert schedule_of(added, a, b) == schedule
    added(a, b, out=y)
    assert_rows(y, lambda rows: a[rows] + b[rows])


def test_short_rows(y):
    x, y = marked().reshape(-1, 3), y.reshape(-1, 3)
    row = np.array([10, 20, 30], "u1")
    assert schedule_of(added, x, row) == "short rows"
    added(x, row, out=y)
    y, x = y.reshape(-1, ROWS), x.reshape(-1, ROWS)
    repeated = np.tile(row, ROWS // 3)
    assert_rows(y, lambda rows: x[rows] + repeated)


def test_transposed(y):
    x, other = marked().reshape(COLUMNS, ROWS).T, sliding(ROWS, COLUMNS)
    assert schedule_of(added, marked(), x) == "transposed"
    added(other, x, out=y)
    columns, rows = np.divmod(PLACES, ROWS)
    y[rows, columns] -= MARKS.astype("u1")
    assert_rows(y, lambda rows: other[rows])


def test_in_place(y):
    x = marked()
    added(y, x, out=y)
    assert_rows(y, lambda rows: x[rows] + 255)


@pytest.mark.parametrize(("axis", "schedule"), [(1, "inner reduce"), (0, "outer reduce")])
def test_sums_along_an_axis(axis, schedule):
    total = td.fuse(lambda x: td.sum(x + 1, axis))
    x = marked()
    assert schedule_of(total, x) == schedule
    expected = np.full(x.shape[1 - axis], x.shape[axis])
    np.add.at(expected, MARKED_ROWS if axis == 1 else MARKED_COLUMNS, MARKS)
    assert np.array_equal(total(x), expected)


@pytest.mark.parametrize(("axis", "schedule"), [(1, "short reduce"), (0, "outer reduce")])
def test_more_than_2_to_the_32_groups(y, axis, schedule):
    x = untouched((COUNT, 2) if axis == 1 else (2, COUNT), "u1")
    np.moveaxis(x, axis, 0)[MARKS % 2, PLACES] = MARKS
    greatest = td.fuse(lambda x: td.amax(x, axis))
    assert schedule_of(greatest, x) == schedule
    greatest(x, out=y.reshape(-1))
    expected = marked()
    assert_rows(y, lambda rows: expected[rows])


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_second_pass_writes_every_element(y, axes):
    x = marked()
    td.fuse(lambda x: td.amax(x, axes, True) - x)(x, out=y)
    peaks = np.broadcast_to(x.max(axes, keepdims=True), x.shape)
    assert_rows(y, lambda rows: peaks[rows] - x[rows])


def test_argmax_counts_along_a_reversed_axis():
    x = untouched((COUNT,), "u1")
    x[5] = 1
    assert td.argmax(x[::-1]) == COUNT - 6


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_mean_loses_nothing(dtype):
    row = random_bytes(COLUMNS)
    mean = td.mean(np.broadcast_to(row.astype(dtype), (ROWS, COLUMNS)))
    assert mean == pytest.approx(row.mean(), rel=2 * float(np.finfo(dtype).eps))


def test_global_pooling():
    out, index = td.max_pool2d_with_index(
        marked("f2")[None], 1, global_pooling=True, index_dtype="i64"
    )
    assert (out.item(), index.item()) == (len(PLACES), COUNT - 1)


@pytest.mark.parametrize("strays", [False, True])
def test_the_gradient_of_pooling(y, strays):
    size = (2**14, 1000)
    corners = np.ix_(range(0, ROWS, size[0]), range(0, COLUMNS, size[1]))
    index = (corners[0] + 3) * COLUMNS + corners[1] + 7
    if strays:
        index = np.ascontiguousarray(index[::-1])
    dout = random_bytes(*index.shape) + 1

    @td.fuse
    def gradient(dout, index):
        dx = td.max_pool2d_with_index_grad(
            dout, index, (1, ROWS, COLUMNS), size, ceil_mode=True, index_dtype="i64"
        )
        return td.cast(dx, "u8")

    gradient(dout[None].astype("f4"), index[None], out=y[None])
    assert index.max() > 2**32
    assert np.array_equal(y.reshape(-1)[index], dout)
    assert np.count_nonzero(y) == dout.size


def test_a_product_with_so_many_results(y):
    a, b = random_bytes(ROWS, 2) // 10, random_bytes(2, COLUMNS) // 10
    td.fuse(lambda a, b: td.cast(td.matmul(a, b), "u8"))(a.astype("f4"), b.astype("f4"), out=y)
    assert_rows(y, lambda rows: a[rows, :1] * b[0] + a[rows, 1:] * b[1])


@pytest.mark.parametrize("columns", [1, 24])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_with_so_large_a_factor(columns, transposed):
    x = marked("f4").T if transposed else marked("f4")
    at = (MARKED_COLUMNS, MARKED_ROWS) if transposed else (MARKED_ROWS, MARKED_COLUMNS)
    other = random_bytes(x.shape[1], columns).astype("f4")
    expected = np.zeros((len(x), columns))
    np.add.at(expected, at[0], MARKS[:, None] * other[at[1]])
    assert np.array_equal(td.matmul(x, other), expected)


def test_a_product_with_so_long_a_sum():
    x = marked("f4").reshape(-1)
    assert td.matmul(x, x) == np.sum(MARKS**2)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, offset: td.dropout(x, 0.5, seed=7, offset=offset),
        lambda x, offset: td.gumbel_softmax(x, hard=True, seed=7, offset=offset),
    ],
    ids=["dropout", "gumbel_softmax"],
)
def test_each_element_takes_its_own_random_number(y, draw):
    ones = np.broadcast_to(np.float32(1), y.shape)
    drawn = td.fuse(lambda x, offset: td.cast(draw(x, offset), "u8"))
    drawn(ones, 0, out=y)
    for row in {*MARKED_ROWS.tolist(), ROWS - 2}:
        assert np.array_equal(y[row], drawn(ones[0], row * COLUMNS))
    assert not np.array_equal(y.reshape(-1)[:COLUMNS], y.reshape(-1)[2**32 :][:COLUMNS])


def test_gumbel_softmax_along_so_long_a_row(y):
    x = untouched((COUNT,), "f4")
    x[2**32 + 9] = 60
    td.fuse(lambda x: td.cast(td.gumbel_softmax(x, hard=True, seed=1), "u8"))(x, out=y.reshape(-1))
    assert (np.count_nonzero(y), y.flat[2**32 + 9]) == (1, 1)


def test_accuracy_over_so_many_scores():
    # In a row of zeros, the first score wins.
    label = np.zeros(ROWS, "i8")
    label[MARKED_ROWS] = MARKED_COLUMNS
    label[77] = 1
    assert td.accuracy(marked("f2"), label)[1:] == (ROWS - 1, ROWS)


@pytest.mark.parametrize(
    ("label", "k", "correct"),
    [(2**32 + 1, 1, 0), (2**32 + 1, 2, 1), (2**32 + 5, 2**31 - 1, 0)],
)
def test_accuracy_along_so_long_a_row(label, k, correct):
    assert td.accuracy(marked("f2").reshape(1, -1), np.array([label]), k)[1] == correct
