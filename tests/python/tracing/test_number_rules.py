"""A number has the same rules in whatever form it comes."""

import numpy as np
import pytest
import torch

import tiledag as td

F32, I8 = np.float32([[1, -2, 3]]), np.int8([[1, -2, 3]])
MASK = np.array([True, False, True])


def adamw_of_copies(x, **numbers):
    state = td.mul(x, 0), td.mul(x, 0)
    return td.adamw_step(x, td.neg(x), *state, **{"step": 1} | numbers)[0]


# A function of an array, a mask and a number; the array; a good number; and a bad one.
CASES = {
    "step": (lambda x, m, n: adamw_of_copies(x, step=n), F32, 2, 0),
    "a step of NaN": (lambda x, m, n: adamw_of_copies(x, step=n), F32, 2.0, np.nan),
    "lr": (lambda x, m, n: adamw_of_copies(x, lr=n), F32, 0.5, -0.5),
    "momentum": (lambda x, m, n: td.sgd_step(x, td.neg(x), momentum=n), F32, 0.0, 0.5),
    "p": (lambda x, m, n: td.dropout(x, n, seed=1), F32, 0.25, 1.5),
    "tau": (lambda x, m, n: td.gumbel_softmax(x, n, seed=1), F32, 2.0, 0.0),
    "alpha": (lambda x, m, n: td.celu(x, n), F32, 2.0, 0.0),
    "rtol": (lambda x, m, n: td.isclose(x, 1.5, n), F32, 0.5, -1.0),
    "max_val": (lambda x, m, n: td.hardtanh(x, 1, n), F32, 2, 0),
    "threshold": (lambda x, m, n: td.threshold(x, n, 7), I8, 2, 128),
    "min": (lambda x, m, n: td.clamp(x, n), I8, 2, 258),
    "maximum": (lambda x, m, n: td.maximum(n, x), I8, -128, -129),
    "divisor": (lambda x, m, n: td.remainder(x, n), I8, 2, 256),
    "exponent": (lambda x, m, n: td.pow(x, n), I8, 2, -1),
    "where": (lambda x, m, n: td.where(m, x, n), I8, 127, 128),
    "fill": (lambda x, m, n: td.masked_fill(x, m, n), I8, 7.5, np.inf),
    "zero_point": (lambda x, m, n: td.quantize(x, 0.5, n), F32, 3.0, 0.5),
}


def outcome(function, *arguments):
    """The values of the result; or the message, less what says that it came late."""
    try:
        return td.asarray(function(*arguments)).numpy().tolist()
    except td.Error as error:
        return str(error).partition(". An earlier call")[0]


@pytest.mark.parametrize("case", CASES)
def test_an_array_of_rank_0_is_held_to_the_rule_of_its_number(case, device):
    function, values, good, bad = CASES[case]

    def run(function, number, is_array):
        x, mask = (td.asarray(each.copy(), device=device) for each in (values, MASK))
        found = outcome(
            function, x, mask, td.asarray(number, device=device) if is_array else number
        )
        if isinstance(found, str):
            assert x.numpy().tolist() == values.tolist()
        return found

    result, message = run(function, good, False), run(function, bad, False)
    assert isinstance(result, list) and " must " in message
    for form in (function, td.fuse(function)):
        np.testing.assert_allclose(np.float64(run(form, good, True)), result, rtol=1e-6)
        found = run(form, bad, True)
        # Two bounds that are not both on the host are compared by their difference.
        assert found == message or (case == "max_val" and found.startswith("hardtanh: m"))


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_a_bad_step_leaves_the_weights(array):
    p, grad, m, v = (array([1.0, 2.0]) for _ in range(4))
    td.adamw_step(p, grad, m, v, array(1))
    before = [x.tolist() for x in (p, m, v)]
    for step in (0, [3, 0], -np.inf):
        with pytest.raises(td.Error, match=r"adamw_step: step must be 1 or more, but is (0|-inf)"):
            td.adamw_step(p, grad, m, v, array(step))
    assert [x.tolist() for x in (p, m, v)] == before


def test_a_step_that_a_fused_function_counts_is_checked_and_not_advanced(device):
    @td.fuse
    def train(p, grad, m, v, step):
        td.adamw_step(p, grad, m, v, td.add(step, 1, out=step))

    p, grad, m, v = (td.asarray(np.ones(5, np.float32), device=device) for _ in range(4))
    step = td.asarray(np.array(-1), device=device)
    with pytest.raises(td.Error, match="step must be 1 or more, but is 0"):
        train(p, grad, m, v, step)
        p.numpy()
    assert int(step) == -1 and p.numpy().tolist() == [1] * 5
    td.add(step, 1, out=step)
    train(p, grad, m, v, step)
    assert int(step) == 1 and (p.numpy() < 1).all()


def test_a_number_may_lie_on_another_device_than_the_call(cuda):
    for here, there in ((cuda, "cpu"), ("cpu", cuda)):
        x, limit = td.asarray(F32, device=here), td.asarray(np.array(1.5), device=there)
        assert td.softshrink(x, limit).numpy().tolist() == [[0, -0.5, 1.5]]


def test_the_back_end_keeps_eagers_rules():
    def powers(x, exponent):
        return x**exponent, 2**exponent, x.clamp(min=exponent + 259), (x + 1) ** x

    arguments = torch.tensor([1, -1, 2], dtype=torch.int8), torch.tensor(-1)
    found = torch.compile(powers, backend="tiledag")(*arguments)
    torch.testing.assert_close(found, powers(*arguments))


def test_each_block_of_a_dask_array_checks_the_rule():
    x = pytest.importorskip("dask.array").from_array(I8, chunks=1)
    assert td.pow(x, np.array(2)).compute().tolist() == (I8**2).tolist()
    with pytest.raises(td.Error, match=r"exponent must be 0 or more, but is -1"):
        td.pow(x, np.array(-1)).compute()
