"""Seeded random formulas, dtypes, sizes and layouts, beside eager PyTorch and the roofline.

A fixed list of workloads invites tuning for that list. This looks for cliffs between them.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tiledag as td
from arrays import Array
from measure import Contest, Result
from workload import FUSED, Formula, Operand, Workload

FEWEST_ELEMENTS, MOST_ELEMENTS = 1 << 12, 1 << 23
FLOATS = ("f32", "f32", "f16", "bf16")
NUMBERS = (*FLOATS, "f64", "i8", "i32", "i64")
LAYOUTS = ("dense", "broadcast", "broadcast", "permuted", "sliced", "stepped", "reversed")
OF_ROOFLINE = 0.7
# From this case on, the formula also takes a view of each operand.
FIRST_WITH_VIEWS = 200


@dataclass(frozen=True)
class Recipe:
    """A formula of tiledag's or PyTorch's namespace, and of `arity` operands."""

    name: str
    arity: int
    formula: Callable[..., Any]
    dtypes: Sequence[str] = FLOATS
    is_memory_bound: bool = True
    reduces: bool = False

    def after(self, view: str, axis: int) -> "Recipe":
        def formula(space: Any, *rest: Any) -> Any:
            viewed = (VIEWS[view](a, axis) for a in rest[: self.arity])
            return self.formula(space, *viewed, *rest[self.arity :])

        name = f"{self.name} of {view} along {axis}"
        return dataclasses.replace(self, name=name, formula=formula, is_memory_bound=False)

    def instance(self, axis: int) -> Formula:
        def bind(space: Any) -> Callable[..., Any]:
            formula, extra = self.formula, (axis,) if self.reduces else ()
            return lambda *operands: formula(space, *operands, *extra)

        name = f"{self.name} over {axis}" if self.reduces else self.name
        return Formula(
            name,
            td.fuse(bind(td)),
            bind(_Torch),
            ulps=16,
            absolute=1e-2 if self.reduces else 1e-5,
            is_memory_bound=self.is_memory_bound,
        )


class _Torch:
    relu, where, maximum, clamp, exp = (
        torch.relu,
        torch.where,
        torch.maximum,
        torch.clamp,
        torch.exp,
    )
    tanh, sum, amax, softmax = torch.tanh, torch.sum, torch.amax, torch.softmax
    gelu, silu, sigmoid = functional.gelu, functional.silu, torch.sigmoid


RECIPES = [
    Recipe("a + b", 2, lambda _, a, b: a + b, NUMBERS),
    Recipe("a * b", 2, lambda _, a, b: a * b, NUMBERS),
    Recipe("a > b", 2, lambda _, a, b: a > b, NUMBERS),
    Recipe("relu(a)", 1, lambda f, a: f.relu(a), NUMBERS),
    Recipe("maximum(a, b)", 2, lambda f, a, b: f.maximum(a, b), NUMBERS),
    Recipe("where(a > 0, b, c)", 3, lambda f, a, b, c: f.where(a > 0, b, c), NUMBERS),
    Recipe("relu(a * b + c)", 3, lambda f, a, b, c: f.relu(a * b + c)),
    Recipe("(a - b) / 3", 2, lambda _, a, b: (a - b) / 3),
    Recipe("exp(a)", 1, lambda f, a: f.exp(a), is_memory_bound=False),
    Recipe("tanh(a) * b", 2, lambda f, a, b: f.tanh(a) * b, is_memory_bound=False),
    Recipe("gelu(a + b)", 2, lambda f, a, b: f.gelu(a + b), is_memory_bound=False),
    Recipe("silu(a) * b", 2, lambda f, a, b: f.silu(a) * b, is_memory_bound=False),
    Recipe("sum(a)", 1, lambda f, a, axis: f.sum(a, axis), reduces=True),
    Recipe("amax(a)", 1, lambda f, a, axis: f.amax(a, axis), reduces=True),
    Recipe("sum(a * b)", 2, lambda f, a, b, axis: f.sum(a * b, axis), reduces=True),
    Recipe("softmax(a)", 1, lambda f, a, n: f.softmax(a, n), is_memory_bound=False, reduces=True),
]


def _along(a: Any, axis: int, places: slice) -> Any:
    return a[(slice(None),) * axis + (places,)]


# Each keeps the rank. Both runtimes are given PyTorch's spelling.
VIEWS: dict[str, Callable[[Any, int], Any]] = {
    "every other": lambda a, n: _along(a, n, slice(None, None, 2)),
    "flip": lambda a, n: torch.flip(a, (n,)),
    "roll": lambda a, n: torch.roll(a, 1, n),
    "cat": lambda a, n: torch.cat((a, _along(a, n, slice(a.shape[n] // 2, None))), n),
    "interleaving": lambda a, n: torch.flatten(torch.stack((a, -a), n + 1), n, n + 1),
    "pad": lambda a, n: functional.pad(a, (0, 0) * (a.ndim - 1 - n) + (1, 2)),
    "repeat": lambda a, n: a.repeat_interleave(2, n),
    "transpose": lambda a, n: torch.transpose(a, n, -1),
    "windows": lambda a, n: a.unfold(n, min(a.shape[n], 3), 1).amax(-1),
}


def _random_shape(random: Random) -> tuple[int, ...]:
    elements = FEWEST_ELEMENTS * (MOST_ELEMENTS / FEWEST_ELEMENTS) ** random.random()
    rank = random.choice((1, 2, 2, 3, 3, 4, 4, 5, 6))
    inner = [random.randint(1, 64)] if rank > 1 and random.random() < 0.6 else []
    if inner and random.random() < 0.4:
        inner = [random.randint(1, 8)]
    weights = [random.random() + 0.2 for _ in range(rank - len(inner))]
    rest = elements / math.prod(inner)
    return (*(max(2, round(rest ** (weight / sum(weights)))) for weight in weights), *inner)


def _random_view(
    random: Random, dtype: str, shape: Sequence[int], layout: str
) -> Callable[[np.random.Generator], Array]:
    stored, index = list(shape), [slice(None)] * len(shape)
    order = list(range(len(shape)))
    axis = random.choice([*order, order[-1]])
    if layout == "broadcast":
        stored = [1 if i == axis or random.random() < 0.3 else n for i, n in enumerate(shape)]
    elif layout == "permuted":
        random.shuffle(order)
    elif layout == "sliced":
        before, after = random.randint(0, 3), random.randint(1, 5)
        stored[axis] += before + after
        index[axis] = slice(before, -after)
    elif layout == "stepped":
        step = random.randint(2, 3)
        stored[axis] *= step
        index[axis] = slice(None, None, step)
    elif layout == "reversed":
        index[axis] = slice(None, None, -1)
    operand = Operand(dtype, tuple(stored), tuple(order))
    return lambda values: operand.make(values)[tuple(index)]


def _with_flips(formula: Formula, inputs: Sequence[Array]) -> tuple[Formula, list[Array]]:
    """PyTorch has no negative strides: it takes the same memory forward, and must flip it."""
    flips = [tuple(i for i, stride in enumerate(a.strides) if stride < 0) for a in inputs]

    def eager(*operands: Any) -> Any:
        pairs = zip(operands, flips, strict=True)
        return formula.torch(*(x.flip(axes) if axes else x for x, axes in pairs))

    forward = [np.flip(array, axes) for array, axes in zip(inputs, flips, strict=True)]
    return dataclasses.replace(formula, eager=eager) if any(flips) else formula, forward


def _strides(array: Array) -> str:
    pairs = zip(array.shape, array.strides, strict=True)
    return ",".join(str(stride // array.itemsize * (extent > 1)) for extent, stride in pairs)


def measure_case(contest: Contest, seed: int, number: int) -> Result:
    random = Random(f"{seed} {number}")
    recipe = random.choice(RECIPES)
    shape = _random_shape(random)
    dtypes = [random.choice(recipe.dtypes)] * recipe.arity
    if random.random() < 0.2:
        dtypes[-1] = "f32"
    layouts = [random.choice(LAYOUTS) if random.random() < 0.7 else "dense" for _ in dtypes]
    if layouts[0] == "broadcast":
        layouts[0] = "dense"
    if number >= FIRST_WITH_VIEWS:
        layouts = ["dense" if how == "broadcast" else how for how in layouts]
        recipe = recipe.after(random.choice(list(VIEWS)), random.randrange(len(shape)))
    views = [_random_view(random, d, shape, how) for d, how in zip(dtypes, layouts, strict=True)]
    formula = recipe.instance(random.randrange(len(shape)))

    values = np.random.default_rng([seed, number])
    inputs = [view(values) for view in views]
    formula, forward = _with_flips(formula, inputs)
    remark = ", ".join(
        f"{dtype} {how}" + ("" if how == "dense" else f" @{_strides(array)}")
        for dtype, how, array in zip(dtypes, layouts, inputs, strict=True)
    )
    workload = Workload(str(number), formula, [Operand(dtypes[0], shape)], f"({remark})")
    contest = dataclasses.replace(contest, turn_seconds=0.004)
    return contest.measure(workload, inputs, forward)


def summary(results: Sequence[Result]) -> Iterator[str]:
    speeds = {r.workload.key: r.speed_against("eager") for r in results if "eager" in r.timings}
    if speeds:
        slower = [f"{key} ({speed:.2f})" for key, speed in speeds.items() if speed < FUSED.lowest]
        yield (
            f"Sweep of {len(speeds)} cases against eager: geometric mean"
            f" {statistics.geometric_mean(speeds.values()):.2f}, lowest {min(speeds.values()):.2f}."
            f" Slower: {', '.join(slower) or 'none'}."
        )
    shares = {r.workload.key: r.speed_against("roofline") for r in results if r.is_memory_bound}
    if shares:
        short = [f"{key} ({share:.0%})" for key, share in shares.items() if share < OF_ROOFLINE]
        yield (
            f"Of its {len(shares)} memory-bound cases, {1 - len(short) / len(shares):.0%} reach"
            f" {OF_ROOFLINE:.0%} of their roofline. Short of that: {', '.join(short) or 'none'}."
        )
