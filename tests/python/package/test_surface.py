"""What a release made public stays. Additions pass; removals and changes fail.

Run as a script, this prints the present list, to store for a release.
"""

import inspect
import math
import types
from pathlib import Path

import numpy as np
import pytest

import tiledag as td

Parameter = inspect.Parameter


def examples():
    """One of each kind of thing that users hold."""
    from tiledag import torch_backend

    x, traced = np.float16([1]), []
    fused = td.fuse(lambda x: traced.append(iter([x])) or x.float().bfloat16().float().half())
    check = td.check(fused, x, samples=100)
    return {
        "tiledag": td,
        "Tensor": td.asarray(x),
        "dtype": td.asarray(x).dtype,
        "operator": td.neg,
        "fused": fused,
        "traced": next(traced[0]),
        "report": fused.report(x),
        "check": check,
        "finding": check.findings[0],
        "worst_error": check.worst_error,
        "witness": check.findings[0].witness,
        "diff": td.diff(td.neg, td.abs, x, samples=100),
        "torch_backend": torch_backend,
        "Report": torch_backend.Report(),
        "GraphReport": torch_backend.GraphReport("inference", [], [], ""),
    }


def public_names(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def signature_of(owner, name):
    """Without annotations. None for what is no function, or is written in C++."""
    if isinstance(inspect.getattr_static(owner, name), property):
        return None
    member = getattr(owner, name)
    if not isinstance(member, td.Function | types.FunctionType | types.MethodType):
        return None
    parameters = inspect.signature(member).parameters.values()
    return inspect.Signature([each.replace(annotation=Parameter.empty) for each in parameters])


def break_between(old, new):
    """How a call that the old signature took could now go wrong; None if it cannot."""

    def as_called(signature):
        found = {}
        for place, each in enumerate(signature.parameters.values()):
            is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            key = (
                each.name
                if is_named
                else place
                if each.kind == each.POSITIONAL_ONLY
                else str(each.kind)
            )
            found[key] = each, place if each.kind <= each.VAR_POSITIONAL else None
        return found

    before, after = as_called(old), as_called(new)
    for key, (was, place) in before.items():
        now, new_place = after.pop(key, (None, None))
        if now is None or place not in (None, new_place):
            return f"{was.name} is gone or has moved"
        if was.default is not was.empty and repr(was.default) != repr(now.default):
            return f"{was.name} has another default"
    needed = [each.name for each, _ in after.values() if each.default is each.empty]
    return f"{needed[0]} is new, and has no default" if needed else None


def parsed(parameters):
    return inspect.signature(eval(f"lambda {parameters}: 0", {"inf": math.inf}))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("release_*/names.txt")), ids=str
)
def test_released_names_and_signatures_stay(path):
    pytest.importorskip("torch")
    things, broken = examples(), {}
    for line in path.read_text().splitlines():
        full_name, _, parameters = line.partition("(")
        owner, name = full_name.split(".")
        if name not in dir(things[owner]):
            broken[full_name] = "it is gone"
        elif parameters:
            old, new = parsed(parameters[:-1]), signature_of(things[owner], name)
            broken[full_name] = break_between(old, new)
    assert len(broken) > 100
    assert {name: why for name, why in broken.items() if why} == {}


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("y, /, a, b=1, d=0, *, e=0, c=2", True),
        ("x, /, a=0, b=1, c=2", True),
        ("x, /, a, b=1.0, *, c=2", False),
        ("x, /, a, d=0, b=1, *, c=2", False),
        ("x, /, a, *, b=1, c=2", False),
        ("x, /, z, b=1, *, c=2", False),
        ("x, /, a, b=1, *, c=2, d", False),
        ("x, /, a, b=1", False),
    ],
)
def test_only_a_signature_that_takes_every_old_call_passes(new, is_kept):
    assert (break_between(parsed("x, /, a, b=1, *, c=2"), parsed(new)) is None) == is_kept


def test_nothing_is_public_by_accident():
    backend = pytest.importorskip("tiledag.torch_backend")
    assert public_names(td) == sorted([*td.__all__, "torch_backend"])
    assert public_names(backend) == sorted(backend.__all__)
    modules = Path(td.__file__).parent.rglob("*.py")
    assert [path for path in modules if not path.name.startswith("_")] == []


if __name__ == "__main__":
    for label, thing in examples().items():
        for each in public_names(thing):
            print(f"{label}.{each}{signature_of(thing, each) or ''}")
    print("tiledag.__version__")
