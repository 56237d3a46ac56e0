"""addmm, matmul and linear against PyTorch in f64, with their gradients."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tiledag as td

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def draw(shapes, dtype):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


def results_and_gradients(function, operands, dz):
    z = function(*operands)
    return [z, *torch.autograd.grad(z, operands, dz.to(z.dtype))]


def assert_agrees(ours, theirs, shapes, dtype, terms):
    """`theirs` must have no negative factor, so that on magnitudes it gives the bound's sum."""
    operands = draw(shapes, dtype)
    wide = [operand.detach().double().requires_grad_() for operand in operands]
    (dz,) = draw([theirs(*wide).shape], dtype)
    expected = results_and_gradients(theirs, wide, dz)
    sums = results_and_gradients(
        theirs, [w.detach().abs().requires_grad_() for w in wide], dz.abs()
    )
    unit = 2.0**-53 if dtype == torch.float64 else 2.0**-24
    limits = torch.finfo(dtype)
    for got, want, size in zip(
        results_and_gradients(ours, operands, dz), expected, sums, strict=True
    ):
        assert (got.dtype, got.shape) == (dtype, want.shape)
        bound = limits.eps * want.abs().clamp(min=limits.tiny) + terms * unit * size
        assert ((got.double() - want).abs() <= bound).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_addmm_and_its_autograd(dtype):
    assert_agrees(
        lambda *operands: td.addmm(*operands, beta=0.3, alpha=1.7),
        lambda *operands: torch.addmm(*operands, beta=0.3, alpha=1.7),
        [(33,), (19, 45), (45, 33)],
        dtype,
        terms=45,
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(9,), (9,)],
        [(9,), (2, 9, 5)],
        [(2, 3, 9), (9,)],
        [(2, 1, 4, 9), (3, 9, 5)],
        [(0, 4, 9), (9, 5)],
        [(4, 0), (0, 5)],
    ],
)
def test_matmul_has_pytorchs_shapes(shapes):
    assert_agrees(td.matmul, torch.matmul, shapes, torch.float32, terms=15)


@pytest.mark.parametrize("shapes", [[(2, 3, 9), (5, 9), (5,)], [(9,), (5, 9)], [(3, 9), (9,)]])
def test_linear_has_pytorchs_shapes(shapes):
    assert_agrees(td.linear, functional.linear, shapes, torch.float32, terms=9)


def test_two_products_and_a_softmax_in_one_function():
    @td.fuse
    def attend(q, k, v):
        return td.softmax(q @ k * 0.25, dim=-1) @ v

    operands = draw([(2, 7, 16), (2, 16, 9), (2, 9, 5)], torch.float64)
    (dz,) = draw([(2, 7, 5)], torch.float64)
    torch.testing.assert_close(
        results_and_gradients(attend, operands, dz),
        results_and_gradients(lambda q, k, v: (q @ k * 0.25).softmax(-1) @ v, operands, dz),
        rtol=1e-12,
        atol=1e-13,
    )


def test_vjp_goes_through_a_fused_layer(device):
    layer = td.fuse(lambda bias, x, y: td.relu(td.addmm(bias, x, y, alpha=2)))
    given = [[[1, 1]], [-100, 1], [[1, 2, 3]], [[1, 0], [0, 1], [1, 1]]]
    dz, *operands = (td.asarray(np.float32(values), device=device) for values in given)
    assert layer(*operands).numpy().tolist() == [[0, 11]]
    dbias, dx, dy = (gradient.numpy().tolist() for gradient in td.vjp(layer)(dz, *operands))
    assert (dbias, dx, dy) == ([0, 1], [[0, 2, 2]], [[0, 2], [0, 4], [0, 6]])


def test_sizes_that_do_not_fit_show_the_three_shapes():
    bias, x, y = (np.ones(shape, np.float32) for shape in [(5,), (4, 3), (2, 5)])
    with pytest.raises(td.Error, match=r"addmm: .*f32\[4,3\].*f32\[2,5\].*f32\[5\]"):
        td.addmm(bias, x, y)
