"""PyTorch's autograd through operators and fused functions, and vjp."""

import numpy as np
import pytest
import torch

import tiledag as td

STEP = {"lr": 0.5, "momentum": 0.0, "weight_decay": 0.0}


def formula(a, b, scale):
    return torch.tanh(a * b) * scale, torch.sum(a * a, 1), a > b


fused = td.fuse(formula)


def leaves():
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()
        for shape in [(2, 3), (3,)]
    ]


def test_first_and_second_derivatives():
    for function in (lambda a, b: fused(a, b, 0.5)[:2], td.mul):
        assert torch.autograd.gradcheck(function, leaves())
        assert torch.autograd.gradgradcheck(function, leaves())


def test_only_what_needs_a_gradient_gets_one():
    a, b = leaves()
    b = torch.nn.Parameter(b.detach())
    y, _, mask = fused(a.detach(), b, 0.5)
    assert type(y) is torch.Tensor and not mask.requires_grad
    y.sum().backward()
    torch.testing.assert_close(b.grad, *torch.autograd.grad(formula(a, b, 0.5)[0].sum(), b))
    assert a.grad is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_built_where_grad_is_off(mode):
    a, b = leaves()
    with mode():
        y = td.mul(a, b)
        assert not y.requires_grad and y.is_inference() == (a * b).is_inference()
        td.neg(y, out=y)
    torch.testing.assert_close(y, -(a * b))


def test_a_modules_parameters_are_captured():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([2.0, 3.0]))

        @td.fuse
        def forward(self, x):
            return self.weight * x

    module = Scale()
    for _ in range(2):
        module(torch.tensor([1.0, 10.0])).sum().backward()
    assert module.weight.grad.tolist() == [2, 20]


def test_the_backward_pass_draws_the_same_noise():
    for dropout in (td.dropout, td.fuse(lambda x, p: td.dropout(x, p))):
        x = torch.ones(200, requires_grad=True)
        y = dropout(x, 0.5)
        y.sum().backward()
        assert torch.equal(x.grad, y) and not torch.equal(y, dropout(x, 0.5))
    with pytest.raises(td.Error, match="seed="):
        td.vjp(td.dropout)(x, x, 0.5)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: td.neg(x, out=x),
        lambda x: td.neg(np.ones(1, np.float32), out=x[1:]),
        lambda x: td.fuse(lambda a: (a, -a))(torch.ones(2), out=(None, x)),
        lambda x: td.neg(x, out=td.asarray(x)),
        lambda x: td.sgd_step(x, torch.ones(2), **STEP),
        lambda x: td.fuse(lambda p: td.sgd_step(p, p, **STEP))(x),
    ],
)
def test_a_write_in_place_is_never_hidden(write):
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_that_autograd_would_have_to_follow_is_refused():
    leaf, plain = torch.ones(2, requires_grad=True), torch.ones(2)
    for call in (
        lambda: td.neg(plain, out=leaf),
        lambda: td.neg(leaf, out=plain),
        lambda: td.sgd_step(leaf, plain, **STEP),
    ):
        with pytest.raises(td.Error, match="no_grad"):
            call()
    assert leaf.tolist() == plain.tolist() == [1, 1]
    with torch.no_grad():
        td.sgd_step(leaf, plain, **STEP)
    assert leaf.tolist() == [0.5, 0.5] and leaf._version == 1


def test_a_change_to_a_saved_input_is_seen():
    a, b = torch.ones(2, requires_grad=True), torch.ones(2)
    y = td.mul(a, b)
    b += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    other = np.float32([2, 3])
    y = td.mul(a, other)
    other += 1
    y.sum().backward()
    assert a.grad.tolist() == [2, 3]


def test_an_in_place_residual_is_refused_with_a_remedy():
    a = torch.ones(2, requires_grad=True)
    h = a * 2
    h += td.sigmoid(h)
    with pytest.raises(td.Error, match=r"sigmoid: .* x = x \+ f\(x\)"):
        h.sum().backward()


def test_an_inference_tensor_is_an_input_like_any_other():
    with torch.inference_mode():
        scale = torch.tensor([2.0, 3.0])
    a = torch.ones(2, requires_grad=True)
    y = td.mul(a, scale)
    with torch.inference_mode():
        scale += 1
    y.sum().backward()
    assert a.grad.tolist() == [2, 3]


def test_a_gradient_is_never_dropped_silently():
    leaf = torch.ones(2, requires_grad=True)
    with pytest.raises(td.Error, match="requires grad"):
        td.mul(np.float32([1, 2]), leaf)
    with pytest.raises(td.Error, match="detach"):
        td.asarray(leaf)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(td.Error, match="forward-mode"):
        td.neg(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_vjp_gives_a_gradient_for_each_float_array(device):
    a, b = leaves()
    dy, dtotal = torch.rand(2, 3).double(), torch.rand(2).double()
    expected = torch.autograd.grad(formula(a, b, 0.5)[:2], (a, b), (dy, dtotal))
    a, b, dy, dtotal = (td.asarray(x.detach(), device=device) for x in (a, b, dy, dtotal))
    backward = td.vjp(fused)
    for gradients in (
        backward((dy, dtotal), a, b, 0.5),
        backward(dy, dtotal, a, b, 0.5),
        backward((dy, dtotal, None), scale=0.5, b=b, a=a),
    ):
        for ours, theirs in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_vjp_is_not_traced_at_every_call(mode):
    backward, x = td.vjp(lambda a: torch.square(a)), torch.tensor([1.0, 2.0])
    with mode():
        for _ in range(100):
            assert backward(x, x)[0].tolist() == [2, 8]


def test_vjp_of_operators_and_plain_functions():
    x, mask = np.float32([1, 2]), np.array([True, False])
    assert [g.tolist() for g in td.vjp(td.where)(x, mask, x, x)] == [[1, 0], [0, 2]]
    assert [g.tolist() for g in td.vjp(lambda a: a * a)(x, x)] == [[2, 8]]
    for arguments, words in [
        ((x, mask, 1.0, 2.0), "no argument"),
        ((1.0, mask, x, x), "come first"),
    ]:
        with pytest.raises(td.Error, match=words):
            td.vjp(td.where)(*arguments)
    with pytest.raises(td.Error, match="shape"):
        td.vjp(td.exp)(np.float32([1, 2, 3]), x)


def test_a_function_under_torch_compile_runs_outside_the_graph():
    scaled = td.fuse(lambda x, s: td.relu(x) * s)
    compiled = torch.compile(lambda x: scaled(x + 1, 2.0) + 1, backend="eager")
    x = torch.tensor([-2.0, 1.0], requires_grad=True)
    y = compiled(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([1, 5], [0, 2])


def test_a_tuple_of_gradients_is_never_taken_for_arguments():
    x, ones = np.float32([1, 2]), np.float32([1, 1])
    backward = td.vjp(lambda a, b=5.0: (a * 2, a * b))
    for _ in range(2):  # the second is warm
        assert [g.tolist() for g in backward((None, ones), x, x)] == [[1, 2], [1, 2]]
        assert [g.tolist() for g in backward((ones, None), x, x)] == [[2, 2], [0, 0]]
        assert [g.tolist() for g in backward((ones, ones), x)] == [[7, 7]]
    for gradients in ((ones,), (ones, ones, ones), (None, None), (ones, 1.0)):
        with pytest.raises(td.Error, match="None"):
            backward(gradients, x)
    assert td.vjp(td.sum)(np.float32(3), x)[0].tolist() == [3, 3]


@pytest.mark.parametrize("dropout", [td.dropout, td.fuse(lambda x: td.dropout(x))])
def test_noise_follows_pytorchs_generator(dropout):
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(200, requires_grad=True)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    y = checkpoint(dropout, x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(y, first)
    assert torch.equal(x.grad, first)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
def test_jit_trace_is_refused():
    x = torch.ones(2)
    td.exp(x)
    with pytest.raises(td.Error, match="cannot record"):
        torch.jit.trace(lambda x: td.exp(x) + x, x)


def test_a_comparison_needs_no_gradient():
    assert td.gt(np.float32([0, 2]), torch.ones(2, requires_grad=True)).tolist() == [False, True]


def test_on_a_bound_of_clamp_the_input_gets_the_gradient():
    x, low, high = (torch.tensor(v, requires_grad=True) for v in ([1.0, 3.0], [1.0] * 2, [3.0] * 2))
    (td.clamp(x, low, high) + td.clamp(x, 1, 3)).sum().backward()
    assert [each.grad.tolist() for each in (x, low, high)] == [[2, 2], [0, 0], [0, 0]]
