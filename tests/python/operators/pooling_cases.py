"""Random calls of max pooling, for the comparisons with other frameworks."""

import numpy as np


def random_attributes(random, rank):
    def each(low, high):
        return tuple(int(n) for n in random.integers(low, high + 1, rank))

    kind = random.integers(8)
    if kind == 0:
        return {"kernel_size": 1, "global_pooling": True}
    if kind == 1:
        return {"kernel_size": each(1, 7), "adaptive": True}
    kernel_size = each(1, 9 if kind == 2 else 3)
    return {
        "kernel_size": kernel_size,
        "stride": each(1, 5 if kind == 3 else 2),
        "padding": tuple(int(random.integers(size // 2 + 1)) for size in kernel_size),
        "dilation": each(1, 3 if kind == 4 else 1),
        "ceil_mode": bool(random.integers(2)),
    }


def random_case(random, dtype, specials=(np.nan, -np.inf, -np.inf, np.inf)):
    """An x in one of several layouts, the count of its spatial axes, and attributes."""
    rank = int(random.choice([2, 2, 3]))
    spatial = [*random.integers(1, 10, rank - 1), random.choice([random.integers(1, 41), 16, 32])]
    shape = (*random.integers(1, 3, random.integers(2)), random.choice([1, 3, 8, 13]), *spatial)
    values = random.integers(-3, 4, shape) if random.integers(2) else random.normal(size=shape)
    values = values.astype(dtype)
    for special in specials:
        values[random.random(shape) < random.choice([0, 0, 0.02, 0.7])] = special

    layout = random.integers(4)
    if layout == 1:
        values = np.moveaxis(np.moveaxis(values, -rank - 1, -1).copy(), -1, -rank - 1)
    elif layout == 2:
        values = np.repeat(values, 2, -1)[..., ::-2]
    return values, rank, random_attributes(random, rank)
