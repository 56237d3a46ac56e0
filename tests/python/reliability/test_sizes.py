"""Tensors of more than 2^32 elements. The slow tests of them are in slow_sizes.py."""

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
    output,
    schedule_of,
    untouched,
)


def test_every_element_is_written():
    x, y = marked(), output(ROWS, COLUMNS)
    td.add(x, 3, out=y)
    assert_rows(y, lambda rows: x[rows] + 3)


def test_a_count_passes_32_bits():
    assert td.fuse(lambda x: td.sum(x == 0))(marked()) == COUNT - len(PLACES)


def test_argmax_passes_32_bits():
    assert td.argmax(marked()) == COUNT - 1


@pytest.mark.parametrize(
    ("channels", "size", "schedule"),
    [(1, 2, "rows"), (1, 16, "windows"), (8, 2, "channels")],
)
def test_pooling_indices_pass_32_bits(channels, size, schedule):
    x = untouched((1, ROWS, COLUMNS, channels), "f2").transpose(0, 3, 1, 2)
    pooled_rows = range(0, ROWS, 2**15)
    for row in pooled_rows:
        x[0, :, row : row + 2] = np.random.default_rng(row).integers(0, 999, (channels, 2, COLUMNS))
    pool = td.fuse(
        lambda x: td.max_pool2d_with_index(x, (2, size), (2**15, size), index_dtype="i64")
    )
    assert schedule_of(pool, x) == schedule
    out, index = pool(x)

    columns = COLUMNS // size
    for i, row in enumerate(pooled_rows):
        band = x[0, :, row : row + 2, : columns * size].reshape(channels, 2, columns, size)
        windows = band.transpose(0, 2, 1, 3).reshape(channels, columns, -1)
        down, across = np.divmod(windows.argmax(-1), size)
        assert np.array_equal(out[0, :, i], windows.max(-1))
        expected = (row + down) * COLUMNS + np.arange(columns) * size + across
        assert np.array_equal(index[0, :, i], expected)
    assert index.max() > 2**32


def test_pooling_takes_i32_indices_as_far_as_they_reach():
    x = untouched((1, 2**15, 2**16), "f2")
    x[0, -1, -1] = 1
    index = td.max_pool2d_with_index(x, (1, 2), (2**15 - 1, 2))[1]
    assert (index.dtype, index[0, -1, -1]) == (np.int32, 2**31 - 1)
    with pytest.raises(td.Error, match="i64"):
        td.max_pool2d_with_index(untouched((1, 2**15, 2**16 + 1), "f2"), 2, 2**14)
