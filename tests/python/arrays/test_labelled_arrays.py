"""pandas and xarray align by labels and skip NaN, which a kernel would silently not do."""

import numpy as np
import pytest

import tiledag as td

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

scaled = td.fuse(lambda x, y: x * y + 1)
VALUES = np.float64([1, 2, 4])


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (pd.Series(VALUES), "pandas.Series"),
        (pd.DataFrame({"a": VALUES}), "pandas.DataFrame"),
        (pd.Index(VALUES), "pandas.Index"),
        (xr.DataArray(VALUES), "xarray.DataArray"),
        (xr.DataArray(VALUES).chunk(2), "xarray.DataArray"),
        (xr.Dataset({"a": ("x", VALUES)}), "xarray.Dataset"),
    ],
)
def test_each_is_refused_by_its_name(value, name):
    captures = td.fuse(lambda x: x * value)
    for call in (td.exp, td.asarray, lambda x: scaled(VALUES, x), lambda _: captures(VALUES)):
        with pytest.raises(td.Error, match=f"this {name} would lose its labels"):
            call(value)


def test_the_remedies_work():
    assert scaled(pd.Series(VALUES).to_numpy(), 2).tolist() == [3, 5, 9]
    a, b = xr.DataArray(VALUES, dims="x"), xr.DataArray(VALUES[:2], dims="y")
    xr.testing.assert_identical(xr.apply_ufunc(scaled, a, b), a * b + 1)
    xr.testing.assert_identical(xr.apply_ufunc(scaled, a.chunk(2), b, dask="allowed"), a * b + 1)
