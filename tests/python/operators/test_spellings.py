"""Calls as users of PyTorch and NumPy write them, and what a graph file keeps of a call."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import tiledag as td

X = np.float32([[-1, 0, 2], [3, 4, 5]])


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("relu", lambda f, x: f(x, inplace=False)),
        ("relu", lambda f, x: f(x, True)),
        ("leaky_relu", lambda f, x: f(x, 0.25, inplace=True)),
        ("threshold", lambda f, x: f(x, 1.0, 7.0, True)),
        ("dropout", lambda f, x: f(x, 1.0, True, True)),
        ("mse_loss", lambda f, x: f(x, x * 2, None, None, "sum")),
        ("mse_loss", lambda f, x: f(x, x * 2, reduce=False)),
        ("binary_cross_entropy_with_logits", lambda f, x: f(x, x / 8, size_average=False)),
        ("var", lambda f, x: f(x, False)),
        ("add", lambda f, x: f(x, x, alpha=torch.tensor(3.0))),
        ("softmax", lambda f, x: f(x.int(), 1, dtype=torch.float32)),
    ],
)
def test_pytorchs_other_spellings(name, call):
    theirs = getattr(functional, name, None) or getattr(torch, name)
    after = torch.tensor(X)
    expected = call(theirs, after)
    ours = getattr(td, name)
    for function in (lambda x: call(ours, x), td.fuse(lambda x: call(ours, x))):
        x = torch.tensor(X)
        result = function(x)
        torch.testing.assert_close((result, x), (expected, after))
        assert (result is x) == (expected is after)


def test_a_number_in_a_tensor_is_read_at_each_call():
    p, lr = torch.nn.Parameter(torch.ones(2)), torch.tensor(0.5)
    with torch.no_grad():
        for _ in range(2):
            assert td.sgd_step(p, torch.ones(2), lr=lr) is p
            lr /= 2
    assert p.tolist() == [0.25, 0.25]
    with pytest.raises(td.Error, match="alpha is a number, which has no gradient"):
        td.add(p, p, alpha=lr.requires_grad_())


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.int8, np.longlong, ml_dtypes.bfloat16]
)
def test_numpy_reads_our_dtypes_rightly(dtype):
    ours = td.asarray(td.cast(X, dtype)).dtype
    assert np.zeros(1, ours).dtype == np.dtype(dtype) == ours
    assert pickle.loads(pickle.dumps(ours)) == str(ours)
    assert td.cast(X, ours).dtype == dtype


def test_limits_of_a_traced_dtype_and_short_names():
    lowest = td.fuse(lambda x: td.where(x > 0, x, float(np.finfo(x.dtype).min)))
    assert lowest(X.astype(np.float16))[0].tolist() == [-65504, -65504, 2]
    assert [td.cast(X, name).dtype.name for name in ("half", "long")] == ["float16", "int64"]


def test_a_tensor_of_one_element_is_a_number(device):
    x = td.asarray(X, device=device)
    assert (float(td.sum(x)), int(td.argmax(x)), bool(td.all(x))) == (13, 5, False)
    with pytest.raises(td.Error, match="one element"):
        bool(x)


def test_inspect_takes_a_losss_target():
    assert 'input 1 "target"' in td.mse_loss.inspect("graph", X, target=X)


@pytest.mark.parametrize("norm", [td.layer_norm, td.rms_norm])
def test_normalized_shape_holds_inside_fuse_at_every_call(norm, tmp_path):
    fused = td.fuse(lambda x, weight: norm(x + 1, (3,), weight))
    np.testing.assert_array_equal(fused(X, X[1]), norm(X + 1, (3,), X[1]))
    for x, weight in ((X.T, X[1, :2]), (X, X[1, :1])):
        with pytest.raises(td.Error, match="must have the extent 3 along axis -1"):
            fused(x, weight)
    assert fused.export(tmp_path, X, X[1], name="norm")


@pytest.mark.parametrize(
    ("formula", "x", "good", "bad"),
    [
        (lambda x, p: td.dropout(x, p, seed=1), X, 1.0, 1.5),
        (lambda x, tau: td.gumbel_softmax_grad(x, x, tau), X, 5e-324, 0.0),
        (lambda x, alpha: td.celu(x, alpha), X, -1.0, -0.0),
        (lambda x, zero: td.quantize(x, 0.5, zero), X, -3.0, 0.5),
        (lambda x, most: td.clamp(x, max=most), X.astype(np.int64), 2**63 - 1, 2**63),
    ],
)
def test_a_graph_file_keeps_the_rules_on_numbers(formula, x, good, bad, tmp_path):
    fused = td.fuse(formula)
    fused.save(tmp_path / "op.tdg", x, good)
    loaded = td.load(tmp_path / "op.tdg")
    np.testing.assert_array_equal(loaded(x, good), fused(x, good))
    assert loaded.inspect("graph", x, good) == (tmp_path / "op.tdg").read_text()
    for function in (fused, loaded):
        with pytest.raises(td.Error, match="must be"):
            function(x, bad)


def test_a_graph_file_keeps_its_seeds_and_refuses_broken_rules(tmp_path):
    path, ones = tmp_path / "op.tdg", np.ones(200, np.float32)
    td.fuse(lambda x, p: td.dropout(x, p)).save(path, ones, 0.5)
    loaded, text = td.load(path), path.read_text()
    assert (loaded(ones, 0.5) != loaded(ones, 0.5)).any()
    np.testing.assert_array_equal(loaded(ones, 0.5, 7), td.dropout(ones, 0.5, seed=7))
    for old, new, words in [
        ("within 0 1", "within nan 1", "expected a bound"),
        ("within 0 1", "near 0 1", "expected 'within'"),
        ("u64 seed", "i64 seed", "a seed is u64"),
        ("u64 seed", 'u64 seed\nvar 2 "late" f32', "seeds come after"),
        ("\nvar 0", '\nrule within 0 1 ""\nvar 0', "follows the Var"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(td.Error, match=words):
            td.load(path)
