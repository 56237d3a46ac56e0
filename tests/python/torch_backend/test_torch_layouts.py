"""The strides of torch.compile's results, where PyTorch's inference and its kernels disagree."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_as_eager(function, *args, dynamic=False):
    compiled = torch.compile(function, backend="tiledag", fullgraph=True, dynamic=dynamic)
    assert_close(compiled(*args), function(*args), check_stride=True)


def image():
    return torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_roll_of_channels_last_can_be_viewed_and_made_contiguous(dynamic):
    def rolled(x):
        return x.roll(1, 2), x.roll(1, 2).flatten(1), x.roll(2, 3).contiguous(), x.roll(1, 1) * 2

    assert_as_eager(rolled, image(), dynamic=dynamic)


@torch.library.custom_op("layouts::by_columns", mutates_args=())
def by_columns(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous().t() + 1


by_columns.register_fake(lambda x: x.new_empty(x.shape))
by_columns.register_autograd(lambda context, gradient: gradient)


def test_an_operator_may_give_other_strides_than_it_declares():
    def function(x, w):
        y = by_columns(x)
        return y.flatten() * w, y.contiguous()

    x, w = torch.randn(3, 4), torch.randn(12, requires_grad=True)
    flat, dense = torch.compile(function, backend="tiledag", fullgraph=True)(x, w)
    assert_close((flat, dense), function(x, w), check_stride=True)
    flat.sum().backward()
    assert_close(w.grad, x.flatten() + 1)


@torch.library.custom_op("layouts::positive_rows", mutates_args=())
def positive_rows(x: torch.Tensor) -> torch.Tensor:
    return x[x[:, 0] > 0].t().contiguous().t()


positive_rows.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size(), 4))


def test_so_may_one_whose_size_depends_on_the_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_as_eager(lambda x: positive_rows(x).flatten(), torch.randn(9, 4))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_elementwise_results_lie_as_eagers_do(mode):
    def function(a, b):
        a = a.t()
        return (a // b, a.copysign(b), a.div(b, rounding_mode="trunc"), a.xlogy(b), 2**a,
                b[0].logical_or(a), torch.logaddexp(b[0], a), (a // b).contiguous(),
                a.copysign(b).flatten(), F.logsigmoid(a))  # fmt: skip

    with mode():
        assert_as_eager(function, torch.randn(5, 4), torch.rand(4, 5) + 0.5)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("is_training", [False, True])
def test_batch_norm_of_a_permuted_input_lies_as_eagers_does(is_training, mode):
    norm = torch.nn.BatchNorm1d(3).train(is_training)
    with mode():
        assert_as_eager(lambda x: norm(x), torch.randn(4, 5, 3).transpose(1, 2))


def test_gradients_lie_as_eagers_do():
    def function(x, target):
        return F.mse_loss(x, target) + F.layer_norm(x, (4,)).cos().sum()

    x, target = torch.randn(4, 5).t().requires_grad_(), torch.randn(4, 5).t()
    compiled = torch.compile(function, backend="tiledag", fullgraph=True)
    got, expected = (torch.autograd.grad(f(x, target), x) for f in (compiled, function))
    assert_close(got, expected, check_stride=True)


def test_a_write_in_place_keeps_its_tensors_strides():
    def function(x, y):
        return (x.clone().copysign_(y.t()).view(-1), x.clone().floor_divide_(y.t()).contiguous(),
                x.clone().div_(y.t(), rounding_mode="floor"), x.t().clone().xlogy_(y))  # fmt: skip

    assert_as_eager(function, torch.randn(4, 5), torch.rand(5, 4) + 0.5)


def test_asking_eager_for_strides_uses_valid_labels():
    labels = torch.zeros(2, 5, 4, dtype=torch.int64).mT
    assert_as_eager(lambda *args: F.cross_entropy(*args), torch.randn(2, 1, 4, 5), labels)
