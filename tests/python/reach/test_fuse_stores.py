"""What a fused function stores in the program's objects, on cold calls and warm ones. The oracle is
the plain function."""
# ruff: noqa: E501

import collections
import copy

import numpy as np
import pytest
import torch
from torch import nn

import tiledag as td
from frames import python_frames
from test_guards import IMPORTS

X = np.float32([1, 2])
PRELUDE = IMPORTS + "w = np.float32([1, 3])\no = types.SimpleNamespace(a=w, b=w * 2, n=0)\n"

# Each defines f(x, s). After the arrow is what must be alike after each call.
STORES = {
    "rebound attribute": "def f(x, s):\n o.a = 0.9 * o.a + o.b\n return x - o.a -> o.a",
    "rebound global": "def f(x, s):\n global w\n w = w * 2\n return x + w -> w",
    "rebound cell": "def make(w):\n def f(x, s):\n  nonlocal w\n  w = w * 2\n  return x + w\n return f\nf = make(w) -> f.__closure__[0].cell_contents",
    "rebound item": "l = [w]\ndef f(x, s):\n l[0] = l[0] + s\n return x * 2 -> l",
    "swap": "def f(x, s):\n o.a, o.b = o.b, o.a\n return x + o.a -> [o.a, o.b]",
    "number that is there": "def f(x, s):\n o.n = s\n return x * s -> o.n",
    "number beside an array": "def f(x, s):\n o.n = max(o.n, s)\n return x * o.a -> o.n",
    "sum that stays": "def f(x, s):\n o.n += s - 1\n return x * 2 -> o.n",
    "global number": "n = 1\ndef f(x, s):\n global n\n n = s\n return x * 2 -> n",
    "item": "d = {'s': 1}\ndef f(x, s):\n d['s'] = s\n return x * 2 -> d",
    "slot": "class A: __slots__ = ('n',)\nc = A()\ndef f(x, s):\n c.n = s\n return x * 2 -> c.n",
    "class's attribute": "class A: pass\ndef f(x, s):\n A.n = s\n return x * 2 -> A.n",
    "function's attribute": "def f(x, s):\n f.n = s\n return x * 2 -> f.n",
    "function's flag": "def f(x, s):\n f.n = True\n return x * 2 -> vars(f).pop('n')",
    "cache": "g = functools.lru_cache(lambda n: np.arange(2) * n)\ndef f(x, s): return x * g(s) -> g(1)",
    "module's attribute": "m = types.ModuleType('m')\ndef f(x, s):\n m.n = s\n return x * 2 -> m.n",
    "list": "l = []\ndef f(x, s):\n l.append((s, {'s': [s * 2]}))\n return x * 2 -> l",
    "long list": "l = [0] * 5000\ndef f(x, s):\n l[7] = s\n return x * 2 -> l[7]",
    "deque": "l = collections.deque(maxlen=2)\ndef f(x, s):\n l.append(s)\n return x * 2 -> list(l)",
    "set": "l = set()\ndef f(x, s):\n l.add(s)\n return x * 2 -> sorted(l)",
    "key": "d = {}\ndef f(x, s):\n d[s] = d[s, 0] = 1\n return x * 2 -> list(d)",
    "key beside an array": "d = {'w': w}\ndef f(x, s):\n d[s] = 1\n return x * d['w'] -> list(d)",
    "ordered dict": "d = collections.OrderedDict()\ndef f(x, s):\n d[s] = s\n return x * 2 -> list(d.items())",
    "default dict": "d = collections.defaultdict(list)\ndef f(x, s):\n d['s'].append(s)\n return x * 2 -> d['s']",
    "queue": "import queue\nq = queue.Queue()\ndef f(x, s):\n q.put(s)\n return x * 2 -> q.get()",
    "new object": "def f(x, s):\n o.n = types.SimpleNamespace(s=s, w=w)\n return x * 2 -> [o.n.s, o.n.w]",
    "new closure": "def f(x, s):\n o.n = lambda: s\n return x * 2 -> o.n()",
}  # fmt: skip


def described(value):
    if type(value) in (list, tuple, dict):
        return [described(x) for x in (value.items() if type(value) is dict else value)]
    return type(value), value.tolist() if type(value) is np.ndarray else value


@pytest.mark.parametrize("name", STORES)
def test_each_call_stores(name):
    definition, seen = STORES[name].split(" -> ")
    ours, theirs = {"__name__": "__main__"}, {"__name__": "__main__"}
    for module in (ours, theirs):
        exec(PRELUDE + definition, module)
    fused = td.fuse(ours["f"])
    for s in (1, 1, 1, 5, 2):
        np.testing.assert_array_equal(fused(X, s), theirs["f"](X, s))
        assert described(eval(seen, ours)) == described(eval(seen, theirs))


class Holder:
    pass


def test_an_array_that_is_stored_where_it_already_lies():
    o = Holder()
    o.w = o.last = X

    @td.fuse
    def remember(x):
        o.last = o.w
        return x * 2

    remember(X), remember(X)
    o.w = X + 1
    remember(X)
    assert o.last is o.w


def appends(x, o):
    o.items.append(x * 2)


def appends_a_pair(x, o):
    o.recent.append((1, x * 2))


def replaces_an_item(x, o):
    o.items[0] = x * 2


def replaces_an_attribute(x, o):
    o.loss = x * 2


def adds_a_key(x, o):
    o.named["new"] = x * 2


@pytest.mark.parametrize(
    "function", [appends, appends_a_pair, replaces_an_item, replaces_an_attribute, adds_a_key]
)
def test_a_traced_value_is_refused_at_its_line_and_the_object_is_as_it_was(function):
    o = Holder()
    o.items, o.recent, o.loss, o.named = [1], collections.deque([2]), 3, {"old": 4}
    before = copy.deepcopy(vars(o))
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(td.Error, match=f"cannot be stored in .*return it.*\n  at .*:{line}: "):
        td.fuse(function)(X, o)
    assert vars(o) == before


def moves(p, q, x):
    old = p.data
    p.data = p.data + x
    return p.data - old


def moves_twice_and_clamps(p, q, x):
    p.data.mul_(2)
    p.data = new = p.data + x
    p.data.clamp_(max=3)
    p.data = p.data + new
    return p * p * x


def swaps(p, q, x):
    p.data, q.data = q.data, p.data
    return p * q.square() * x


def adds_in_place(p, q, x):
    p.data += x
    return p * x


@pytest.mark.parametrize("function", [moves, moves_twice_and_clamps, swaps, adds_in_place])
@pytest.mark.parametrize("is_reached", [False, True])
def test_setting_data_leaves_the_old_memory_alone(function, is_reached):
    def run(decorate):
        p, q, x = nn.Parameter(torch.tensor(X)), nn.Parameter(torch.tensor(-X)), torch.ones(2)
        f = decorate((lambda x: function(p, q, x)) if is_reached else function)
        backups = []
        for _ in range(3):
            backups += p.data, q.data
            y = f(x) if is_reached else f(p, q, x)
            backups += [y, *(torch.autograd.grad(y.sum(), p) if y.requires_grad else ())]
        return p, q, backups

    torch.testing.assert_close(run(td.fuse), run(lambda f: f))


def test_a_tensor_whose_data_is_set_is_returned_itself_and_may_come_only_once():
    @td.fuse
    def bumps(p, q):
        p.data = p.data + q
        return p

    p = nn.Parameter(torch.ones(2))
    assert bumps(p, torch.ones(2)) is p
    with pytest.raises(td.Error, match=r"data\.copy_"):
        bumps(p, p)
    assert p.tolist() == [2, 2]


def test_a_write_to_what_data_was_set_to_is_refused():
    @td.fuse
    def shares(p, q):
        p.data = q
        q += 1

    with pytest.raises(td.Error, match=r"data\.copy_"):
        shares(torch.ones(2), torch.ones(2))


@pytest.mark.parametrize("clear", [lambda p: p.grad.zero_(), lambda p: setattr(p, "grad", None)])
def test_a_step_over_a_modules_parameters(clear):
    def run(decorate):
        torch.manual_seed(0)
        model = nn.Linear(2, 2)

        @decorate
        def step(lr):
            with torch.no_grad():
                for p in model.parameters():
                    p -= lr * p.grad
                    clear(p)

        for _ in range(3):
            model(torch.tensor(X)).square().sum().backward()
            step(0.01)
        return [(p, p.grad) for p in model.parameters()]

    torch.testing.assert_close(run(td.fuse), run(lambda f: f))


@pytest.mark.parametrize(
    "write",
    [
        lambda w: np.clip(w, 0, 1, w),
        lambda w: w.clip(0, 1, w),
        lambda w: np.round(w, 0, w),
        lambda w: np.nan_to_num(w, False),
        lambda w: np.nan_to_num(w, copy=False),
    ],
)
def test_a_weight_is_written_by_position_after_it_is_read(write):
    w = np.empty(2)

    def scaled(x):
        y = x * w
        write(w)
        return y

    fused = td.fuse(scaled)
    for _ in range(2):
        w[:] = expected = np.array([2.25, np.inf])
        write(expected)
        assert fused(X).tolist() == [2.25, np.inf] and w.tolist() == expected.tolist()
    assert python_frames(lambda: fused(X)) == []
