"""A fused function sees each change to the state that it reads. The oracle is the plain function."""
# ruff: noqa: E501

import collections

import numpy as np
import pytest

import tiledag as td
from frames import python_frames

X = np.float32([1, 2])
IMPORTS = """
import collections, contextvars, dataclasses, enum, functools, math, os, sys, threading, types
import numpy as np, tiledag as td
"""

# Each defines f, and after the arrow changes what f reads.
WATCHED = {
    "global": "s = 2\ndef f(x): return x * s -> s = 3",
    "sign of zero": "s = 0.0\ndef f(x): return x * s -> s = -0.0",
    "closure": "def make():\n s = 2\n return lambda x: x * s\nf = make() -> f.__closure__[0].cell_contents = 3",
    "default": "def f(x, s=2): return x * s -> f.__defaults__ = (3,)",
    "keyword default": "def f(x, *, s=2): return x * s -> f.__kwdefaults__['s'] = 3",
    "mutable default": "def f(x, s=[2]): return x * s[0] -> f.__defaults__[0][0] = 3",
    "code": "def f(x): return x -> f.__code__ = (lambda x: -x).__code__",
    "function's attribute": "def f(x): return x * f.s\nf.s = 2 -> f.s = 3",
    "hidden builtin": "def f(x): return abs(x) -> abs = lambda x: -x",
    "nested item": "s = {'a': ([1, 2],)}\ndef f(x): return x * s['a'][0][1] -> s['a'][0][1] = 3",
    "new key": "s = {}\ndef f(x): return x * s.get('a', 2) -> s['a'] = 3",
    "list's length": "s = [1]\ndef f(x): return x * len(s) -> s.append(1)",
    "set": "s = {1}\ndef f(x): return x * (2 in s) -> s.add(2)",
    "comprehension": "s = 2\ndef f(x): return sum([x * s for _ in 'ab']) -> s = 3",
    "attribute": "c = types.SimpleNamespace(a=types.SimpleNamespace(s=2))\ndef f(x): return x * c.a.s -> c.a.s = 3",
    "class attribute": "class A: s = 2\nclass B(A): pass\nc = B()\ndef f(x): return x * c.s -> A.s = 3",
    "hidden by the instance": "class A: s = 2\nc = A()\ndef f(x): return x * c.s -> c.s = 3",
    "hidden by a subclass": "class A: s = 2\nclass B(A): pass\ndef f(x): return x * B.s -> B.s = 3",
    "slot": "@dataclasses.dataclass(slots=True)\nclass A: s: int\nc = A(2)\ndef f(x): return x * c.s -> c.s = 3",
    "dataclass": "@dataclasses.dataclass\nclass A: s: int\nc = A(2)\ndef f(x): return x * c.s -> c.s = 3",
    "frozen dataclass": "@dataclasses.dataclass(frozen=True, order=True)\nclass A:\n s: int = 2\n t: list = dataclasses.field(default_factory=list)\nc = A()\ndef f(x): return x * c.s -> c = A(3)",
    "namespace of argparse": "import argparse\nc = argparse.Namespace(s=2)\ndef f(x): return x * c.s -> c.s = 3",
    "named tuple": "c = collections.namedtuple('A', 's')([2])\ndef f(x): return x * c.s[0] -> c.s[0] = 3",
    "property": "s = 2\nclass A:\n p = property(lambda self: s)\nc = A()\ndef f(x): return x * c.p -> s = 3",
    "special method": "class A:\n def __call__(self, x): return x * self.s\nf = A()\nf.s = 2 -> f.s = 3",
    "bound method": "class A:\n def m(self, x): return x * self.s\nc = A()\nc.s = 2\nf = c.m -> c.s = 3",
    "computed name": "c = types.SimpleNamespace(s1=2)\ndef f(x): return x * getattr(c, f's{1}') -> c.s1 = 3",
    "absent attribute": "c = types.SimpleNamespace()\ndef f(x): return x * getattr(c, 's', 2) -> c.s = 3",
    "module": "m = types.ModuleType('m')\nm.s = 2\ndef f(x): return x * m.s -> m.s = 3",
    "import inside": "m = sys.modules['settings_'] = types.ModuleType('m')\nm.s = 2\ndef f(x):\n from settings_ import s\n return x * s -> m.s = 3",
    "helper's global": "s = 2\ndef g(x): return x * s\ndef f(x): return g(x) -> s = 3",
    "helper replaced": "g = td.relu\ndef f(x): return td.add(g(td.neg(x)), 0) -> g = td.abs",
    "fused helper": "s = 2\ng = td.fuse(lambda x: x * s)\ndef f(x): return g(x) -> s = 3",
    "partial": "s = [2]\nf = functools.partial(lambda s, x: x * s[0], s) -> s[0] = 3",
    "enum": "M = enum.Enum('M', 'a b')\nm = M.a\ndef f(x): return x * m.value -> m = M.b",
    "number's attribute": "class A(float): pass\nc = A(1)\nc.s = 2\ndef f(x): return x * c.s -> c.s = 3",
    "enum's method": "s = 2\nclass M(enum.Enum):\n a = 1\n def k(self): return s\nm = M.a\ndef f(x): return x * m.k() -> s = 3",
    "fused function's attribute": "g = td.fuse(abs)\ng.s = 2\ndef f(x): return x * g.s -> g.s = 3",
    "name that NumPy has too": "s = 2\ndef f(x): return td.sum(x) * np.pi * s * x -> s = 3",
    "repr": "s = 'a'\nclass A:\n def __repr__(self): return s\nc = A()\ndef f(x): return x * len(repr(c)) -> s = 'ab'",
    "str": "s = 'a'\nclass A:\n def __repr__(self): return s\nc = A()\ndef f(x): return x * len(str(c)) -> s = 'ab'",
    "f-string": "s = 'a'\nclass A:\n def __repr__(self): return s\nc = A()\ndef f(x): return x * len(f'{c}') -> s = 'ab'",
    "percent": "s = 'a'\nclass A:\n def __repr__(self): return s\nc = A()\ndef f(x): return x * len('%s' % [c]) -> s = 'ab'",
    "repr by another name": "s = 'a'\nshow = repr\nclass A:\n def __repr__(self): return s\nc = A()\ndef f(x): return x * len(show(c)) -> s = 'ab'",
    "namespace's repr": "c = types.SimpleNamespace(s=2)\ndef f(x): return x * len(repr(c)) -> c.s = 30",
    "repr that is not used": "class A:\n def __repr__(self): return str(self.w)\nc = A()\nc.s, c.w = 2, np.ones(1)\ndef f(x): return x * c.s -> c.s = 3",
    "setter": "s = 2\nclass A:\n def __setattr__(self, k, v): object.__setattr__(self, k, v * s)\ndef f(x):\n c = A()\n c.k = 1\n return x * c.k -> s = 3",
    "getattr by another name": "get = getattr\nc = types.SimpleNamespace(s=2)\ndef f(x): return x * get(c, 's') -> c.s = 3",
    "copy's state": "import copy\ns = 2\nclass A:\n def __getstate__(self): return {'k': s}\nc = A()\ndef f(x): return x * copy.copy(c).k -> s = 3",
    "library's constant": "s = 2\ndef f(x): return x * math.sqrt(s) * np.float32(np.pi) -> s = 3",
}  # fmt: skip
UNWATCHABLE = {
    "class's array": "class A: w = np.float32([1, 2])\ndef f(x): return (A.w * 2) * x -> A.w[0] = 3",
    "class's array by its type": "class A: w = np.float32([1, 2])\nc = A()\ndef f(x): return (type(c).w * 2 + c.w) * x -> A.w[0] = 3",
    "base's method": "w = np.float32([1, 2])\nclass A:\n def m(self, x): return (w * 2) * x\nclass B(A):\n def m(self, x): return super().m(x)\nf = B().m -> w[0] = 3",
    "fused function that is warm": "w = np.float32([1, 2])\ng = td.fuse(lambda: td.mul(w, 2))\ng()\ndef f(x): return x * g() -> w[0] = 3",
    "array's list": "w = np.float32([2])\ndef f(x): return x * w.tolist()[0] -> w[0] = 3",
    "decimal's context": "import decimal\nd = decimal.Decimal(1)\ndef f(x): return x * len(str(d / 3)) -> decimal.getcontext().prec += 1",
    "tensor's element": "w = td.asarray(np.float32([2]))\ndef f(x): return x * float(w.numpy()[0]) -> w.numpy()[0] = 3",
    "deque": "s = collections.deque([2])\ndef f(x): return x * s[0] -> s[0] = 3",
    "ordered dict": "s = collections.OrderedDict(a=2, b=3)\ndef f(x): return x * next(iter(s.values())) -> s.move_to_end('a')",
    "thread's own": "c = threading.local()\nc.s = 2\ndef f(x): return x * c.s -> c.s = 3",
    "context": "c = contextvars.ContextVar('c', default=2)\ndef f(x): return x * c.get() -> c.set(3)",
    "environment": "def f(x): return x * int(os.environ.get('GUARDED_', 2)) -> os.environ['GUARDED_'] = '3'",
    "library's setting": "def f(x): return x * np.get_printoptions()['edgeitems'] -> np.set_printoptions(edgeitems=np.get_printoptions()['edgeitems'] + 1)",
    "globals()": "s = 2\ndef f(x): return x * globals()['s'] -> s = 3",
    "eval by another name": "s = 2\nrun = eval\ndef f(x): return x * run('s') -> s = 3",
    "long list": "s = [2] * 10000\ndef f(x): return x * s[-1] -> s[-1] = 3",
    "wrapped helper": "s = 2\ng = functools.singledispatch(lambda x: x * s)\ndef f(x): return g(x) -> s = 3",
}  # fmt: skip


@pytest.mark.parametrize("name", [*WATCHED, *UNWATCHABLE])
def test_a_change_is_seen(name):
    definition, change = (WATCHED | UNWATCHABLE)[name].split(" -> ")
    module = {"__name__": "__main__"}
    exec(IMPORTS + definition, module)
    plain = module["f"]
    fused = td.fuse(plain)
    before = plain(X).tobytes()
    assert fused(X).tobytes() == fused(X).tobytes() == before
    if name in WATCHED:
        assert python_frames(lambda: fused(X)) == []
    exec(change, module)
    assert fused(X).tobytes() == plain(X).tobytes() != before


def test_a_librarys_random_numbers_and_modes_are_not_frozen():
    import torch

    for draw in (
        lambda: torch.rand(()).item(),
        lambda: torch.normal(0.0, 1.0, ()).item(),
        lambda: torch.Tensor(1).uniform_().item(),
        lambda: np.random.default_rng().random(),
        lambda: float(td.uniform(np.float32([1]))[0]),
    ):
        noisy = td.fuse(lambda x, draw=draw: x + draw())
        assert len({noisy(X).tobytes() for _ in range(3)}) > 1
    by_mode = td.fuse(lambda x: x * (1 + torch.is_grad_enabled()))
    np.testing.assert_array_equal(by_mode(X), 2 * X)
    with torch.no_grad():
        np.testing.assert_array_equal(by_mode(X), X)


def test_a_file_and_the_default_dtype_are_not_frozen(tmp_path):
    import configparser

    import torch

    def scaled(x):
        settings = configparser.ConfigParser()
        settings.read(path)
        return x * settings.getint("model", "scale")

    fused, path = td.fuse(scaled), str(tmp_path / "model.ini")
    for scale in (2, 2, 3):
        (tmp_path / "model.ini").write_text(f"[model]\nscale = {scale}")
        np.testing.assert_array_equal(fused(X), X * scale)
    by_default = td.fuse(lambda x: x * torch.finfo().bits)
    for dtype in (torch.float32, torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        assert by_default(X)[0] == 8 * dtype.itemsize


def test_a_name_of_an_impure_function_is_harmless_as_an_attribute():
    import types

    options = types.SimpleNamespace(load=2, random=3)
    fused = td.fuse(lambda x: np.exp(x) * options.load * options.random * np.array([1, 2]))
    fused(X)
    assert python_frames(lambda: fused(X)) == []


def test_a_function_that_changes_its_own_state_runs_each_time():
    state = {"calls": 0}

    @td.fuse
    def counted(x):
        state["calls"] += 1
        return x * state["calls"]

    assert [counted(X)[0] for _ in range(3)] == [1, 2, 3]


def test_an_object_that_is_passed_is_watched_but_only_where_it_is_read():
    class Options:
        pass

    options = Options()
    options.scale, options.steps = 2, 0
    f = td.fuse(lambda x, options: x * options.scale)
    assert f(X, options)[0] == 2
    options.steps += 1
    assert python_frames(lambda: f(X, options)) == []
    options.scale = 3
    assert f(X, options)[0] == 3


def test_tracing_again_compiles_nothing_for_the_same_graph_but_warns():
    weights = X.copy()
    queue = collections.deque([weights])
    f = td.fuse(lambda x: x * queue[0])
    f(X)
    compiles = td.stats()["compiles"]
    with pytest.warns(RuntimeWarning, match="the deque queue") as warned:
        for _ in range(100):
            f(X)
    assert len(warned) == 1
    weights += 1
    assert f(X).tolist() == [2, 6] and td.stats()["compiles"] == compiles
