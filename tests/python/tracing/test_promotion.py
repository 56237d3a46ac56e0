"""Each library's arrays have that library's dtypes and values, in operators and inside fuse."""
# ruff: noqa: SIM905

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import tiledag as td
from frames import python_frames
from tiledag._base._dtypes import DType

SIGNED = ["bool", "int8", "int16", "int32", "int64", "uint8", "float16", "float32", "float64"]
NUMPYS = [np.ones(shape, x) for x in [*SIGNED, "uint16", "uint32", "uint64"] for shape in [(), 2]]
TENSORS = [
    torch.ones(shape, dtype=getattr(torch, x)) for x in [*SIGNED, "bfloat16"] for shape in [(), 2]
]
NUMBERS = [True, 2, 2.5]


def traced_dtype(function, *operands):
    """From the graph, so that nothing is compiled."""
    return DType(function._resolve_any(operands, {}).program.graph.outputs[0][1])


def assert_dtypes_agree(ours, theirs, cases):
    wrong, count = [], 0
    for operands in cases:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = theirs(*operands).dtype
        except (RuntimeError, TypeError, NotImplementedError):
            continue
        count += 1
        try:
            found = traced_dtype(ours, *operands)
        except td.Error as error:
            found = error
        if found != expected:
            wrong.append((operands, found, expected))
    assert count > 0 and wrong == []


def pairs(arrays, numbers):
    return [*itertools.product(arrays, [*arrays, *numbers]), *itertools.product(numbers, arrays)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (td.add, np.add),
        (td.sub, np.subtract),
        (td.div, np.divide),
        (td.floor_divide, np.floor_divide),
        (td.pow, np.power),
        (td.atan2, np.arctan2),
        (td.maximum, np.maximum),
        (td.bitwise_left_shift, np.left_shift),
        (td.lt, np.less),
    ],
    ids=lambda function: function.__name__,
)
def test_every_pair_of_numpys_operands(ours, theirs):
    scalars = [np.float32(1), np.float64(1), np.int16(1), np.uint64(1)]
    assert_dtypes_agree(ours, theirs, pairs(NUMPYS, NUMBERS + scalars))


@pytest.mark.parametrize(
    "formula",
    [lambda a, b: a * b, lambda a, b: np.where(np.not_equal(a, b), a, b)],
    ids=["mul", "where"],
)
def test_every_pair_of_numpys_operands_inside_fuse(formula):
    assert_dtypes_agree(td.fuse(formula), formula, pairs(NUMPYS, NUMBERS))


@pytest.mark.parametrize(
    "name", "exp sqrt square abs rint floor sign sum prod mean var std max any argmax ptp".split()
)
def test_numpys_functions_of_each_dtype(name):
    function, cases = getattr(np, name), [(x,) for x in NUMPYS]
    assert_dtypes_agree(td.fuse(lambda x: function(x)), function, cases)
    if name in ("exp", "sqrt", "square", "sum", "prod", "mean", "var", "std", "any"):
        assert_dtypes_agree(getattr(td, name), function, cases)


@pytest.fixture
def default_dtype():
    yield torch.set_default_dtype
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("default", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_every_pair_of_pytorchs_operands(default, default_dtype):
    default_dtype(default)
    for name in ("mul", "div"):
        assert_dtypes_agree(getattr(td, name), getattr(torch, name), pairs(TENSORS, NUMBERS))
    for formula in (lambda x: x.exp(), lambda x: torch.where(x > 0, 1.0, 0), lambda x: x**0.5):
        assert_dtypes_agree(td.fuse(formula), formula, [(x,) for x in TENSORS])


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        (lambda a: a - 1.7e9, np.int64([1700000000, 1700000060])),
        (lambda a: (a > 0) * 0.1 * a, np.float64([1, 3])),
        (lambda a: a + a.sum(), np.uint8([200, 100])),
        (lambda a: a.var(), np.float32([1, 2, 3, 6])),
        (lambda a: a.sum(axis=()), np.int8([[1, 2], [3, 4]])),
        (lambda a: a * np.sqrt(2), np.float32([1, 3])),
        (lambda a: a == np.float32(2**24), np.int32([2**24 + 1])),
        (lambda a: np.signbit(a % 3) + 2 * np.signbit(np.mod(a, -3)), np.float32([-3, 3, -4])),
        (lambda a: a + np.array(1000), np.int8([100])),
    ],
)
def test_numpys_values(formula, x):
    np.testing.assert_array_equal(td.fuse(formula)(x), formula(x), strict=True)


def test_operators_have_numpys_values_and_are_warm():
    times, small = np.int64([1700000000, 1700000060]), np.uint8([[200, 100]])
    for call, expected in [
        (lambda: td.sub(times, 1.7e9), times - 1.7e9),
        (lambda: td.mul(small, np.int16(2)), small * np.int16(2)),
        (lambda: td.sum(small, axis=()), small.sum(axis=())),
        (lambda: td.amax(small, axis=()), small),
        (lambda: td.amax(small), small.max()),
        (lambda: td.var(times), times.var(ddof=1)),
    ]:
        np.testing.assert_array_equal(call(), expected, strict=True)
        assert python_frames(call) == []
    assert td.add(small, 55).tolist() == [[255, 155]]
    for add in (td.add, td.fuse(lambda a, n: a + n)):
        with pytest.raises(td.Error, match="range of u8"):
            add(small, 300)  # NumPy raises OverflowError


def test_the_first_array_decides_and_others_promote_as_pytorch_does():
    x = np.int64([1])
    for function in (td.add, td.fuse(lambda a, b: a + b)):
        halves = np.float16([0.5])
        results = [function(first, halves) for first in (x, torch.tensor(x), td.asarray(x))]
        assert [td.asarray(each).dtype for each in results] == ["f64", "f16", "f16"]
        assert function(x, halves.astype(ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16


def test_a_method_follows_its_library_or_else_its_keyword():
    x = np.float32([1, 2, 3, 6])
    both = td.fuse(lambda a: (a.var(axis=0), a.var(dim=0), a.var()))
    for array, expected in [
        (x, [0, 1, 0]),
        (td.asarray(x), [0, 1, 1]),
        (torch.tensor(x), [1, 1, 1]),
    ]:
        assert [float(each) for each in both(array)] == [x.var(ddof=n) for n in expected]
    jax = pytest.importorskip("jax")
    assert [float(each) for each in both(jax.numpy.array(x))] == [x.var(ddof=n) for n in (0, 1, 0)]


def test_dask_over_numpy_counts_as_numpy():
    da = pytest.importorskip("dask.array")
    times = np.int64([1700000000, 1700000060])
    for subtract in (td.sub, td.fuse(lambda a, b: a - b)):
        found = subtract(da.from_array(times, 1), 1.7e9).compute()
        np.testing.assert_array_equal(found, times - 1.7e9, strict=True)


def test_a_warm_call_sees_the_default_dtype(default_dtype):
    x = torch.tensor([2**24 + 1])
    for function in (td.div, td.fuse(lambda a, b: a / b)):
        for dtype in (torch.float32, torch.float64) * 2:
            default_dtype(dtype)
            torch.testing.assert_close(function(x, 1), x / 1, rtol=0, atol=0)
        default_dtype(torch.float32)
        assert python_frames(lambda function=function: function(x, 1)) == []


@pytest.mark.parametrize("name", ["linear", "matmul", "prelu", "mse_loss", "prod", "mul"])
def test_a_warm_call_sees_autocast(name):
    theirs = getattr(functional, name, None) or getattr(torch, name)
    x = torch.arange(4.0).reshape(2, 2) / 3
    x = x.bfloat16() if name in ("mse_loss", "prod") else x
    operands = {"prelu": (x, x[1]), "prod": (x,)}.get(name, (x, x.t()))
    for ours in (getattr(td, name), td.fuse(lambda *xs: theirs(*xs))):
        for dtype in (None, torch.bfloat16, None, torch.float16, torch.bfloat16):
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                torch.testing.assert_close(ours(*operands), theirs(*operands))


def test_autocast_can_be_turned_off_inside():
    def product(x):
        with torch.autocast("cpu", enabled=False):
            exact = x @ x
        return exact, x @ x

    x = torch.eye(2) / 3
    with torch.autocast("cpu"):
        torch.testing.assert_close(td.fuse(product)(x), product(x))


def test_a_result_that_jax_would_change_is_refused():
    jnp = pytest.importorskip("jax.numpy")
    for add in (td.add, td.fuse(lambda a, b: a + b)):
        assert add(jnp.array([1]), np.int64([2])).tolist() == [3]
        assert np.isnan(add(jnp.array([1.0]), np.float64([np.nan])))
        for other in (np.int64([2**40]), np.float64([0.1]), np.float64([1e300])):
            with pytest.raises(td.Error, match="jax_enable_x64"):
                add(jnp.array([1]), other)
    with pytest.raises(td.Error, match="jax_enable_x64"):
        td.sum(jnp.array([2**30] * 4))


def test_a_loss_that_broadcasts_warns():
    column, row = torch.ones(3, 1), torch.ones(3)
    fused = (
        td.fuse(lambda a, b: functional.l1_loss(a * 2, b)),
        td.fuse(lambda a, b: td.mse_loss(a * 2, b)),
    )
    for loss in (td.mse_loss, td.mse_loss, *fused):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            loss(column, column)
        with pytest.warns(UserWarning, match=r"\[3\], is not the input's, \[3, 1\]") as warned:
            loss(column, row)
        assert [each.filename for each in warned] == [__file__]
