"""gumbel_softmax and accuracy against Paddle. It is skipped unless paddlepaddle is installed."""

import numpy as np
import pytest

import tiledag as td

paddle = pytest.importorskip("paddle")


def paddle_sample(seed, x, **options):
    paddle.seed(seed)
    return paddle.nn.functional.gumbel_softmax(x, **options)


@pytest.mark.parametrize("seed", range(1, 7))
def test_gumbel_softmax_and_its_gradient_are_paddles(device, seed):
    random = np.random.default_rng(seed)
    shape = random.choice([2, 5, 33], random.integers(1, 4))
    axis, tau, hard = int(random.integers(len(shape))), random.uniform(0.5, 2), seed % 2 == 0
    x, dout = random.standard_normal((2, *shape))
    # Paddle takes no noise, but a sample of zeros shows its draw, up to a term for each row.
    noise = np.log(paddle_sample(seed, paddle.to_tensor(0 * x), axis=axis).numpy())
    logits = paddle.to_tensor(x, stop_gradient=False)
    expected = paddle_sample(seed, logits, temperature=tau, hard=hard, axis=axis)
    expected.backward(paddle.to_tensor(dout))

    x, dout, noise = (td.asarray(a, device=device) for a in (x, dout, noise))
    y, soft = td.gumbel_softmax(x, tau, hard, axis, noise=noise, return_soft=True)
    np.testing.assert_allclose(y.numpy(), expected.numpy(), rtol=1e-5)
    if not hard:
        # Paddle's gradient leaves out the division by tau.
        dx = td.gumbel_softmax_grad(dout, soft, tau, axis).numpy()
        np.testing.assert_allclose(dx * tau, logits.grad.numpy(), atol=1e-5)


@pytest.mark.parametrize("k", [1, 5])
def test_accuracy_is_paddles(device, k):
    random = np.random.default_rng(k)
    scores = random.standard_normal((301, 12), np.float32)
    label = random.integers(0, 12, (301, 1))
    expected = paddle.metric.accuracy(paddle.to_tensor(scores), paddle.to_tensor(label), k).numpy()
    best = paddle.topk(paddle.to_tensor(scores), k)[1].numpy()

    scores, label, best = (td.asarray(a, device=device) for a in (scores, label, best))
    assert td.accuracy(scores, label, k)[0].numpy() == expected
    assert td.accuracy_from_topk(best, label)[0].numpy() == expected
