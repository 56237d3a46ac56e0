"""Random programs of views, copies and writes, against the same programs undecorated.

A program is drawn line by line, and each line is run at once on real arrays, so that the next one
knows the shapes. A failure prints the source.
"""

import math
import os
import random

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional

import tiledag as td

CASES = int(os.environ.get("TILEDAG_TEST_CASES", "60"))
SEED = int(os.environ.get("TILEDAG_TEST_SEED", "0"))
NAMES = {"np": np, "torch": torch, "F": functional, "windows": sliding_window_view}


def draw_index(rng, shape, steps):
    def end(n):
        return rng.choice(["", "", rng.randint(-n - 1, n + 1), "t", "-t"])

    def item(n):
        if n and rng.random() < 0.25:
            return str(rng.randrange(-n, n))
        if rng.random() < 0.4:
            return rng.choice([":", "1:", ":-1", "t:t + 2"])
        return f"{end(n)}:{end(n)}:{rng.choice(steps)}"

    first, last = sorted(rng.randint(0, len(shape)) for _ in "ab")
    items = [*map(item, shape[:first]), "...", *map(item, shape[last:])]
    if rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), "None")
    return ", ".join(items)


def draw_call(rng, is_numpy, x, other, shape):
    """It may be one that the library refuses."""
    rank = len(shape)
    a, b = (rng.randrange(-rank, rank) if rank else 0 for _ in "ab")
    k, order = rng.randint(1, 3), tuple(rng.sample(range(rank), rank))
    size, widths = f"{x}.shape[{a}]", [rng.randint(0, 2) for _ in range(2 * rank)]
    shared = [
        f"{x}[{draw_index(rng, shape, [1, 2, 3, -1, -2] if is_numpy else [1, 1, 2, 3])}]",
        f"{x}[{draw_index(rng, shape, [1, 2])}]",
        f"{x}[..., :{x}.shape[-1] // 2]",
        f"{x}.mT",
        f"{x}.swapaxes({a}, {b})",
        f"{x}.reshape({size}, -1)",
        f"{x}.reshape(*{x}.shape[:-1], -1, {k})",
        f"{x}.ravel()",
        f"{x}.flatten()",
        f"{x}.squeeze()",
        f"{x}.squeeze({a})",
        f"{x} * 2 + {other}",
        f"{x} * {size}",
        f"{x}.sum({a})[None]",
    ]
    if is_numpy:
        mode = rng.choice(["'reflect'", "'edge'", "'wrap'", "constant_values=(1, t)"])
        own = [
            f"{x}.T",
            f"{x}.transpose({order})",
            f"np.moveaxis({x}, {a}, {b})",
            f"np.expand_dims({x}, ({a}, {rank + 1}))",
            f"np.broadcast_to({x}, ({k}, *{x}.shape))",
            f"np.ascontiguousarray({x})",
            f"np.flip({x}, {rng.choice([a, None])})",
            f"np.roll({x}, t - {k * 2}, {rng.choice([a, None, (a, b)])})",
            f"np.concatenate([{x}, {other}, -{x}], {rng.choice([a, a, None])})",
            f"np.stack([{x}, {x}.astype('f8') + 1], {a})",
            f"np.{rng.choice('hv')}stack(({x}, {other}))",
            f"np.split({x}, {k}, {a})[-1]",
            f"np.split({x}, [1, t + 1], {a})[{k - 1}]",
            f"np.array_split({x}, 3, {a})[{k - 1}]",
            f"np.pad({x}, {list(zip(widths[::2], widths[1::2], strict=True))}, {mode})",
            f"np.pad({x}, t, {mode})",
            f"np.tile({x}, ({k}, t))",
            f"{x}.repeat({k}, {rng.choice([a, None])})",
            f"windows({x}, {k}, {a})",
            f"np.tri{rng.choice('lu')}({x}[None], t - {k})",
            f"np.diff({x}, {k}, {a}{rng.choice(['', ', prepend=0', f', append={x}'])})",
            f"np.{rng.choice(['zeros', 'ones'])}({x}.shape, {x}.dtype)",
            f"np.full(({size}, {k}), t)",
            f"np.arange(t, {size} * 2, {rng.choice([1, 2, -1])})",
            f"np.ones_like({x})",
            f"{x}.copy()",
        ]
    else:
        mode = rng.choice(["reflect", "replicate", "circular"])
        own = [
            f"{x}.t()",
            f"{x}.transpose({a}, {b})",
            f"torch.permute({x}, {order})",
            f"{x}.movedim({a}, {b})",
            f"{x}.view(-1, {size})",
            f"torch.reshape({x}, ({size}, -1))",
            f"{x}.view_as({other})",
            f"{x}.flatten({a}, {b})",
            f"{x}.unflatten({a}, (-1, {k}))",
            f"{x}.unsqueeze({a})",
            f"{x}[..., None].expand({'-1, ' * rank}{k})",
            f"{x}.expand_as({other})",
            f"{x}.contiguous()",
            f"{x}.narrow({a}, {rng.choice(['t', '-t', 0])}, {k - 1})",
            f"torch.select({x}, {a}, -t)",
            f"{x}.unbind({a})[-1]",
            f"{x}.flip({a})",
            f"torch.roll({x}, t - {k * 2}, {rng.choice([a, None])})",
            f"torch.cat([{x}, {other}, -{x}], dim={a})",
            f"torch.stack(({x}, {x}.double() + 1), {a})",
            f"torch.{rng.choice('hv')}stack(({x}, {other}))",
            f"{x}.split({k}, {a})[-1]",
            f"torch.split({x}, [t, {size} - t], {a})[{k % 2}]",
            f"{x}.chunk({k + 1}, {a})[-1]",
            f"{x}.tensor_split(3, {a})[{k - 1}]",
            f"F.pad({x}, {[n - 1 for n in widths]}, value=t)",
            f"F.pad({x}[None], {widths[: 2 * max(rank - 1, 1)]}, {mode!r})",
            f"{x}.repeat({'1, ' * rank}{k})",
            f"{x}.tile(({k}, t))",
            f"{x}.repeat_interleave({k}, {rng.choice([a, None])})",
            f"F.interpolate({x}[None], scale_factor={k})",
            f"{x}.unfold({a}, {k}, t)",
            f"{x}.tri{rng.choice('lu')}(t - {k})",
            f"torch.diff({x}, {k}, {a}{rng.choice(['', f', append={x}'])})",
            f"{x}.new_{rng.choice(['zeros', 'ones'])}({x}.shape)",
            f"torch.full(({size}, {k}), t)",
            f"torch.arange(t, {size} * 2, {k})",
            f"torch.ones_like({x})",
            f"{x}.clone()",
        ]
    return rng.choice(shared + own)


def draw_write(rng, is_numpy, x, other, shape):
    part = f"{x}[{draw_index(rng, shape, [1, 2, -1] if is_numpy else [1, 2])}]"
    # Where the two sides overlap, PyTorch's result is undefined.
    copy = "" if is_numpy else ".clone()"
    return rng.choice(
        [
            f"{part} = t",
            f"{part} += 3",
            f"{part} = {other}{copy}",
            f"{part} -= {other}{copy}",
            f"{x}[1:] = {x}[:-1]{copy}",
            f"{x}[..., :-1] += {x}[..., 1:]{copy}",
            f"{x} += 1",
            f"{x} *= 2",
        ]
    )


def source_of(lines, results):
    return "def f(v0, v1, t):\n" + "".join(f"    {x}\n" for x in (*lines, f"return {results},"))


def function_of(source):
    names = dict(NAMES)
    exec(source, names)
    return names["f"]


def draw_program(rng, is_numpy, arguments, writes):
    """It returns its last three values."""
    lines, values = [], arguments()[:2]
    while len(lines) < 6:
        count = len(values)
        x = rng.choice([count - 1, rng.randrange(count)])
        operands = rng, is_numpy, f"v{x}", f"v{rng.randrange(count)}", tuple(values[x].shape)
        is_write = rng.random() < writes
        line = draw_write(*operands) if is_write else f"v{count} = {draw_call(*operands)}"
        names = ", ".join(f"v{i}" for i in range(count + (not is_write)))
        try:
            found = function_of(source_of([*lines, line], names))(*arguments())
        except (ValueError, IndexError, RuntimeError, TypeError):
            continue
        size, rank = math.prod(found[-1].shape), found[-1].ndim
        if size < 2000 and rank <= 5 and (size or rng.random() < 0.1):
            lines, values = [*lines, line], found
    return source_of(lines, ", ".join(f"v{i}" for i in range(len(values))[-3:]))


def arguments_for(rng, make, dtypes):
    shapes = [[rng.randint(1, 6) for _ in range(rng.randint(1, 3))] for _ in "ab"]
    shapes[1] = rng.choice(shapes)
    numbers = np.random.default_rng(rng.getrandbits(32))
    arrays = [numbers.integers(-9, 10, x).astype(rng.choice(dtypes)) for x in shapes]
    order, t = rng.choice("CCCF"), rng.randint(1, 2)
    return lambda t=t: (*(make(x.copy(order)) for x in arrays), t)


def assert_equal(ours, theirs, source):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), source, strict=True)


# What the libraries allow, and the kernel does not.
REFUSALS = ("only its layout decides", "elements share memory", "the padding")


@pytest.mark.filterwarnings("ignore:Tensor.mT is deprecated")
@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_random_programs_have_the_librarys_values_and_writes(make):
    refused = 0
    for case in range(CASES):
        rng = random.Random(f"{SEED} {case}")
        arguments = arguments_for(rng, make, ["f4", "f4", "i4"])
        source = draw_program(rng, make is np.asarray, arguments, writes=0.35)
        function = function_of(source)
        fused = td.fuse(function)
        for t in (arguments()[2], 3):  # the second call may be warm, and may be a bad one
            ours, theirs = arguments(t), arguments(t)
            try:
                expected = function(*theirs)
            except (ValueError, IndexError, RuntimeError):
                expected = None
            try:
                results = fused(*ours)
            except td.Error as error:
                assert expected is None or any(x in str(error) for x in REFUSALS), source
                assert_equal(ours, arguments(t), source)
                refused += expected is not None
                continue
            if expected is not None:
                assert_equal((*results, *ours), (*expected, *theirs), source)
    assert refused < CASES * 2 * 0.15


def test_random_programs_have_pytorchs_gradients():
    def make(array):
        return torch.from_numpy(array).requires_grad_()

    def gradients(function, arguments):
        results = [y for y in function(*arguments) if y.is_floating_point()]
        weighted = [(y * torch.arange(y.numel()).view(y.shape).remainder(7)).sum() for y in results]
        total = sum(weighted) + sum(x.sum() for x in arguments[:2])
        return torch.autograd.grad(total, arguments[:2])

    refused = 0
    for case in range(CASES):
        rng = random.Random(f"gradients {SEED} {case}")
        arguments = arguments_for(rng, make, ["f8"])
        source = draw_program(rng, False, arguments, writes=0.3)
        function = function_of(source)
        try:
            expected = gradients(function, arguments())
        except RuntimeError:  # eager has saved what was then written
            continue
        try:
            assert_equal(gradients(td.fuse(function), arguments()), expected, source)
        except td.Error as error:
            assert any(x in str(error) for x in REFUSALS), source
            refused += 1
    assert refused < CASES * 0.15
