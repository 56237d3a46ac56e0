"""Seeded random functions, fused and undecorated, on NumPy's arrays and on PyTorch's tensors.

Each function is a few statements of ordinary spellings, and the library itself is the oracle: for
the results, their dtypes, the writes and the gradients. Elements are small multiples of 1/4, so the
statements that feed others are exact, and only a function's results may round. With
TILEDAG_TEST_CASES set, that many functions run for each library.
"""

import math
import operator
import os
import random
import re
import types
import warnings

import numpy as np
import pytest
import torch
from torch.nn import functional

import tiledag as td

CASES = int(os.environ.get("TILEDAG_TEST_CASES", 60))
SHAPES = [(3, 4), (3, 4), (3, 4), (4,), (3, 1), ()]
DTYPES = ["float32"] * 3 + ["float64"] * 2 + ["int64", "int32", "int16", "int8", "uint8", "bool"]


def templates(text):
    return [
        each.strip().replace(";;", "\n")
        for each in text.replace("\n", "¦").split("¦")
        if each.strip()
    ]


# A and B are arrays, X an array or a number, S a number, N a small count, D an axis, T a dtype, and
# R the new name.
NUMBERS = templates("""
    s ¦ n ¦ 2 ¦ 0.5 ¦ -1 ¦ (s * 2) ¦ (1 - s) ¦ (n + 1) ¦ 2**-n ¦ (n // 2) ¦ (n / 4) ¦ -n ¦ abs(s)
    math.floor(s) ¦ round(s) ¦ int(s) ¦ float(n) ¦ max(s, n) ¦ (s if n > 1 else n) ¦ (s > 1)
    math.sqrt(n * n) ¦ (10**(20 + n) // 10**20 % 7) ¦ state.scale ¦ (s % 1) ¦ divmod(n, 2)[1]
    (2 if isinstance(s, float) else 3) ¦ (0.5 if type(n) is int else 1)
""")
SHARED = {
    "exact": templates("""
        A + X ¦ X - A ¦ A * X ¦ -A ¦ abs(A) ¦ +A ¦ A < abs(X) ¦ A >= N ¦ A == B ¦ A & B ¦ A | B
        ~A ¦ A
        A // 2 ¦ A % 3 ¦ A / 4 ¦ A ** 2 ¦ A.sum() ¦ A.sum(D) ¦ A.max() ¦ A.min() ¦ A.argmax()
        A.any() ¦ A.all(D) ¦ A[...] ¦ A + A.sum() ¦ A.clip(0, N) ¦ A.round() ¦ (A > 0) * S * A
        A * (2 if A.dtype in {T, T} else 3) ¦ A + {T: 1}.get(A.dtype, 2) ¦ A * A.ndim
        A * (2 if isinstance(B, Array) else 3) ¦ A * (2 if type(B) is Array else 3)
        A.sum(-1)[..., None] * 1
    """),
    "rounded": templates("""
        A / X ¦ X / A ¦ A.mean() ¦ A.var() ¦ A.std() ¦ A.var(D) ¦ A / 10**(18 + n) ¦ abs(A) ** S
    """),
    "writes": templates("""
        A += X ¦ A -= X ¦ A *= X ¦ A /= 2 ¦ A[...] = X % 64 ¦ A[:] += X ¦ A[A > 0] = N
        R = A ;;R += X ¦ state.w += X ¦ state.w *= 2
    """),
}  # fmt: skip
NUMPY = {
    "exact": templates("""
        np.where(A > 0, X, X) ¦ np.where(A, B, X) ¦ np.clip(A, -1, S) ¦ np.clip(A, B, None)
        np.max(A, axis=D) ¦ np.min(A, D, keepdims=True) ¦ A.max(axis=D) ¦ np.sum(A, axis=())
        A.sum(axis=(0, 1), keepdims=True) ¦ np.sum(A % 8, dtype=T) ¦ np.zeros_like(A)
        np.ones_like(A, T) ¦ np.full_like(A, N) ¦ np.isclose(A, X) ¦ np.nan_to_num(A)
        np.add.reduce(A) ¦ np.sign(A) ¦ np.maximum.reduce(A, axis=None) ¦ np.logical_or.reduce(A, D)
        np.maximum(A, X) ¦ np.floor(A) ¦ np.fmin(A, X) ¦ (A % 64).astype(T) ¦ A.copy()
        np.asarray(A)
        np.ptp(A) ¦ np.argmin(A, D) ¦ np.count_nonzero(A, axis=D) ¦ np.nansum(A) ¦ np.nanmax(A, D)
        np.square(A) ¦ np.any(A, D) ¦ A * np.float32(s) ¦ A + np.int8(2) ¦ A * np.float64(0.5)
        A + np.abs(S) ¦ np.dot(A, B) ¦ np.logical_and(A, X) ¦ np.select([A > 1, A < 0], [B, X])
        A * np.array([1, 2, 0, -1]) ¦ A * np.array_equal(A, A) ¦ np.multiply(A, B, dtype=T)
        A + state.w[0] ¦ A * state.w.T.sum(0)
    """),
    "rounded": templates("""
        np.nanstd(A, D) ¦ np.sinc(A) ¦ np.polyval([S, 2, S], A)
        np.mean(A, axis=D) ¦ np.std(A, ddof=1) ¦ A.std(axis=D, ddof=N // 2)
        np.var(A, D, keepdims=True) ¦ np.exp(A / 8) ¦ np.tanh(A) ¦ np.sqrt(abs(A)) ¦ np.hypot(A, X)
        np.arctan2(A, X) ¦ np.nanmean(A) ¦ np.linalg.norm(A) ¦ np.linalg.norm(A, 1, D)
        np.average(A) ¦ A * np.sqrt(n) ¦ np.deg2rad(A) ¦ np.logaddexp(A, B)
        np.float_power(abs(A), S)
    """),
    "writes": templates("""
        R = np.zeros((3, 4), T) ;;R += X ¦ R = np.full(4, S) ;;R[0] = N
        np.add(A, X, out=A) ¦ np.copyto(A, X) ¦ A.fill(N) ¦ np.negative(A, out=A, where=B > 0)
        np.clip(A, 0, 1, out=A)
    """),
}  # fmt: skip
TORCH = {
    "exact": templates("""
        torch.where(A > 0, X, X) ¦ A.where(B > 0, X) ¦ torch.clamp(A, -1.125, 1.125)
        A.clamp_min(0.125) ¦ torch.max(A, D).values ¦ A.min(dim=D, keepdim=True)[1]
        torch.max(A, B) ¦ A.amax(D) ¦ A.sum(dim=D, keepdim=True) ¦ torch.zeros_like(A)
        torch.full_like(A, N, dtype=T) ¦ torch.isclose(A, A + 1) ¦ torch.nan_to_num(A)
        torch.sign(A) ¦ (A % 64).to(T) ¦ A.float() ¦ A.clone() ¦ A.detach() ¦ A.data
        A.type_as(B > 0) ¦ F.relu(A) ¦ F.hardtanh(A, -n, n) ¦ F.leaky_relu(A, S)
        A.masked_fill(A > 1, N) ¦ torch.add(A, B, alpha=n) ¦ torch.count_nonzero(A)
        A.unsqueeze(0) + 1 ¦ A * (2 if torch.is_tensor(X) else 3) ¦ A + (A.round() - A).detach()
        A * state.w.t().sum(0) ¦ torch.dot(A, B) ¦ A.contiguous() ¦ torch.rsub(A, X)
        A * state.w[0] ¦ A * torch.equal(A, A)
    """),
    "rounded": templates("""
        F.cosine_similarity(A + 0.125, B + 0.125, -1) ¦ A.nanmean(D)
        torch.std(A, D, correction=0) ¦ A.var(unbiased=False) ¦ torch.mean(A, D) ¦ torch.exp(A / 8)
        A.tanh() ¦ torch.sigmoid(A) ¦ F.gelu(A) ¦ F.silu(A) ¦ F.softmax(A, D)
        F.log_softmax(A, dim=D) ¦ A.norm() ¦ F.normalize(A + 0.125, dim=D) ¦ F.l1_loss(A, A * S)
        F.smooth_l1_loss(A, A * 2, beta=0.5) ¦ F.mse_loss(A, A * S) ¦ F.softplus(A, n)
        torch.logsumexp(A, D) ¦ torch.var_mean(A, D)[0] ¦ F.layer_norm(A, (4,), eps=abs(s) + 1)
        F.linear(A, state.w) ¦ torch.linalg.vector_norm(A, 1)
    """),
    "writes": templates("""
        R = torch.zeros(3, 4) ;;R += X ¦ R = torch.ones(4) ;;R[0] = S ¦ state.w[0] = X
        A.add_(X) ¦ A.mul_(X).sub_(B, alpha=n) ¦ A.clamp_(min=0.125) ¦ A.zero_() ¦ A.fill_(N)
        A.copy_(B % 64) ¦ A.data += X ¦ A.detach().mul_(2) ¦ F.relu(A, inplace=True)
        A.addcmul_(B, B, value=n) ¦ A.masked_fill_(A < 0, 0) ¦ with torch.no_grad(): ;;    A += X
        with torch.no_grad(): ;;    R = A * X
    """),
}  # fmt: skip

# What may be refused, though the library takes it.
REFUSALS = (
    "within the range",
    "autograd cannot follow",
    "must be one of",
    "on booleans",
    "new axis",
    "overlaps",
    "subscriptable",
)


class Case:
    def __init__(self, library, seed):
        self.library, self.random = library, random.Random(f"{library} {seed}")
        pick = self.random.choice
        self.has_grad = library == "torch" and self.random.random() < 0.5
        self.specs = [(pick(SHAPES), pick(DTYPES)) for _ in "abc"] + [((3, 4), pick(DTYPES[:5]))]
        self.is_passed_twice = self.random.random() < 0.1
        self.names, self.lines, self.results = ["a", "b", "c", "state.w"], [], []
        tables = NUMPY if library == "numpy" else TORCH
        for kind in [pick(["exact", "exact", "writes"]) for _ in range(5)] + ["rounded"] * 2:
            any(self._add(kind, pick(SHARED[kind] + tables[kind])) for _ in range(10))

    def _add(self, kind, template):
        """Says whether the library takes the statement."""
        name, before = f"v{len(self.lines)}", (self.lines, self.results)
        line = self._filled(template if kind == "writes" else f"R = {template}", name)
        is_named = f"{name} =" in line
        self.lines, self.results = [*self.lines, line], self.results + [name] * is_named
        try:
            for call in range(2):
                outcome = self.run(lambda f: f, call)
                assert all(type(x).__module__ in ("numpy", "torch") for x in outcome["results"])
        except Exception:
            self.lines, self.results = before
            return False
        self.names += [name] * (is_named and kind != "rounded")
        return True

    def _filled(self, template, name):
        pick, module = self.random.choice, "np" if self.library == "numpy" else "torch"
        a, b = pick(self.names), pick(self.names)
        makers = {
            "A": lambda: a,
            "B": lambda: b,
            "R": lambda: name,
            "X": lambda: pick([pick(self.names), pick(NUMBERS)]),
            "S": lambda: pick(NUMBERS),
            "N": lambda: pick(["n", "1", "(n + 1)"]),
            "D": lambda: pick(["0", "-1", "(n % 2 - 1)"]),
            "T": lambda: f"{module}.{pick(DTYPES)}",
        }
        return re.sub(r"(?<![\w.])[ABRXSNDT]\b", lambda letter: makers[letter[0]](), template)

    @property
    def source(self):
        body = [
            *"\n".join(self.lines).split("\n"),
            f"return ({''.join(f'{x}, ' for x in self.results)})",
        ]
        return "def f(a, b, c, s, n):\n" + "".join(f"    {line}\n" for line in body)

    def _arrays(self, call):
        generator, arrays = np.random.default_rng(call), []
        for shape, dtype in self.specs:
            low, step = 0 if dtype[0] in "ub" else -8, 0.25 if dtype[0] == "f" else 1
            made = np.array(
                generator.integers(low, 2 if dtype == "bool" else 9, shape) * step, dtype
            )
            if self.library == "torch":
                made = torch.from_numpy(made).requires_grad_(self.has_grad and dtype[0] == "f")
            arrays.append(made)
        return [arrays[0], arrays[0], *arrays[2:]] if self.is_passed_twice else arrays

    def define(self, decorate):
        state = types.SimpleNamespace(scale=1.5)
        array = np.ndarray if self.library == "numpy" else torch.Tensor
        scope = {"np": np, "torch": torch, "F": functional, "math": math, "Array": array}
        exec(self.source, scope := scope | {"__name__": "case", "state": state})
        return decorate(scope["f"]), state

    def run(self, decorate, call, defined=None):
        function, state = defined or self.define(decorate)
        *arguments, state.w = arrays = self._arrays(call)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = function(*arguments, *[(1.25, 3), (-0.75, 2), (2.5, 3)][call])
        outcome = {"results": results, "arrays": arrays}
        if self.has_grad:
            outcome["requires grad"] = [x.requires_grad for x in results]
            leaves = [x for x in arrays if x.dtype.is_floating_point]
            losses = [
                (x.double() * (i + 1)).sum() for i, x in enumerate(results) if x.requires_grad
            ]
            outcome["gradients"] = [torch.zeros_like(x) for x in leaves]
            if losses:
                outcome["gradients"] = torch.autograd.grad(
                    sum(losses), leaves, materialize_grads=True
                )
        return outcome


def assert_same(ours, theirs, what):
    ours, theirs = (np.asarray(x.detach() if torch.is_tensor(x) else x) for x in (ours, theirs))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
    if theirs.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs, err_msg=what)
    elif what.startswith("gradients"):  # where PyTorch's is not finite, ours may be the limit
        is_finite = np.isfinite(theirs)
        scale = np.abs(theirs[is_finite]).max(initial=1)
        np.testing.assert_allclose(
            ours[is_finite], theirs[is_finite], 0, 1e-4 * scale, err_msg=what
        )
    else:
        epsilon = np.finfo(theirs.dtype).eps
        np.testing.assert_allclose(ours, theirs, 16 * epsilon, 16 * epsilon, err_msg=what)


def is_refused(case):
    """Three calls, of which the later have other elements and numbers, and may be warm."""
    defined = case.define(td.fuse)
    for call in range(3):
        try:
            theirs = case.run(lambda f: f, call)
        except Exception:
            continue
        try:
            ours = case.run(None, call, defined)
        except td.Error as error:
            assert any(words in str(error) for words in REFUSALS), error
            return True
        # What is overwritten, as by fill_, needs no gradient here, where PyTorch's is 0.
        assert all(map(operator.le, ours.pop("requires grad", ()), theirs.pop("requires grad", ())))
        for key in theirs:
            for i, pair in enumerate(zip(ours[key], theirs[key], strict=True)):
                assert_same(*pair, f"{key} {i} of call {call}")
    return False


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_fused_function_gives_what_the_function_gives(library):
    refused = 0
    for seed in range(CASES):
        case = Case(library, seed)
        try:
            refused += is_refused(case)
        except Exception as error:
            error.add_note(f"seed {seed}, of {case.specs}:\n{case.source}")
            raise
    assert refused <= CASES // 6
