"""Pickles as a stored format, and copies. test_clusters.py sends them between processes.

Run as a script, this writes the pickle to store for a release: test_pickles.py FILE
"""

import copy
import operator
import pickle
import pickletools
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tiledag as td

X = np.float32([1, -2])


def things():
    with tempfile.TemporaryDirectory() as folder:
        td.fuse(lambda x, scale: x * scale).save(f"{folder}/f.tdg", X, 0.5)
        loaded = td.load(f"{folder}/f.tdg")
    tensor = td.asarray(np.array([[1, 2, 3], [4, 5, 6]], ml_dtypes.bfloat16).T)
    fused = td.fuse(operator.mul, math="fast")
    return td.relu, tensor, tensor.dtype, loaded, td.vjp(loaded), fused


def check_things(relu, tensor, dtype, loaded, backward, fused):
    assert relu is td.relu
    assert (tensor.numpy().tolist(), tensor.dtype) == ([[1, 4], [2, 5], [3, 6]], "bf16")
    assert dtype is tensor.dtype
    assert loaded(X, 3.0).tolist() == backward(X, X, 3.0)[0].tolist() == [3, -6]
    assert fused(X, X).tolist() == [1, 4]
    assert "fast" in fused.inspect("graph", X, X)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("release_*/*.pickle")), ids=str
)
def test_a_releases_pickle_still_loads(path):
    check_things(*pickle.loads(path.read_bytes()))


def test_a_pickle_names_no_private_code_but_one_versioned_function():
    pickled = pickle.dumps(things(), protocol=2)
    check_things(*pickle.loads(pickled))
    named = {text for code, text, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    assert named == {"tiledag relu", "tiledag._pickles restore", "_codecs encode"}


def test_public_functions_and_classes_go_by_their_public_names():
    backend = pytest.importorskip("tiledag.torch_backend")
    for module in (td, backend):
        for name in module.__all__:
            named = f"c{module.__name__}\n{name}\n".encode()
            assert pickle.dumps(getattr(module, name), protocol=0).startswith(named)


def test_another_version_or_kind_is_refused():
    restore, (version, kind, *fields) = td.asarray(X).__reduce__()
    with pytest.raises(td.Error, match="of version 2, and this tiledag reads 1"):
        restore(version + 1, kind, *fields)
    with pytest.raises(td.Error, match="holds a 'novelty'"):
        restore(version, "novelty")


def test_bytecode_is_refused_by_another_python_but_a_name_is_not(monkeypatch):
    with_code, by_name = pickle.dumps(td.fuse(lambda x: -x)), pickle.dumps(td.fuse(operator.neg))
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    with pytest.raises(td.Error, match="but this is cpython-399"):
        pickle.loads(with_code)
    assert pickle.loads(by_name)(X).tolist() == [-1, 2]


class Layer:
    def __init__(self):
        self.scale = 2
        self.run = td.fuse(self.scaled)

    def scaled(self, x):
        return x * self.scale


def test_a_copy_is_as_that_of_the_plain_function():
    scale = 2
    closure = td.fuse(lambda x: x * scale)
    copies = copy.copy(closure), copy.deepcopy(closure)
    scale = 3
    assert [each(X)[0] for each in copies] == [3, 3]

    layer = Layer()
    other = copy.deepcopy(layer)
    other.scale = 5
    assert (layer.run(X)[0], other.run(X)[0]) == (2, 5)
    with pytest.raises(pickle.PicklingError, match="an object that holds it"):
        pickle.dumps(layer)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(things(), protocol=4))
