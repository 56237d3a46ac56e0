"""The names of functions, arguments and files stay text."""

import pickle
import xml.dom.minidom

import numpy as np
import pytest
import torch

import tiledag as td

X = np.float32([1, 2])
NAMES = ['a"\n#error */ \\', "</svg><script>", "zero\0 ??/", "größe", "lone \udcf6", ""]


def assert_everything_works(function, folder):
    assert function(X).tolist() == [-1, -2]
    for stage in ("graph", "plan", "cuda"):
        assert function.inspect(stage, X)
    assert "<script>" not in function._repr_svg_()
    xml.dom.minidom.parseString(function._repr_svg_())
    assert td.diff(function, td.neg, X).verdict == "proved_same"
    assert td.check(function, X).findings == ()
    assert td.vjp(function)(X, X)[0].tolist() == [-1, -2]
    with pytest.raises(td.Error, match="the result's shape"):
        function(X, out=np.float32([1, 2, 3]))
    function.save(folder / "saved \udcf6\n.tdg", X)
    assert td.load(folder / "saved \udcf6\n.tdg")(X).tolist() == [-1, -2]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_function_and_its_arguments_may_have_any_name(name, tmp_path):
    def negated(x):
        return -x

    negated.__name__ = name
    assert td.fuse(lambda **named: -named[name])(**{name: X}).tolist() == [-1, -2]
    assert_everything_works(td.fuse(negated), tmp_path)


def test_a_file_that_was_saved_in_latin_1_loads(tmp_path):
    text = 'tiledag 1\ngraph "größe"\ninput 0 "ä" f32\n%0: f32 = input 0\n%1: f32 = neg %0\n'
    (tmp_path / "op.tdg").write_text(text + 'output 0 "ö" %1\nend\n', encoding="latin-1")
    loaded = td.load(tmp_path / "op.tdg")
    assert repr(loaded) == r"<loaded graph gr\xf6\xdfe(\xe4)>"
    assert_everything_works(loaded, tmp_path)
    assert pickle.loads(pickle.dumps(loaded))(X).tolist() == [-1, -2]


def test_no_name_reaches_the_python_that_torch_compile_runs():
    attack = "'''\"\"\")\nraise SystemExit #"

    @torch.library.custom_op("names::scaled", mutates_args=())
    def scaled(x: torch.Tensor, text: str) -> torch.Tensor:
        return x * len(text)

    scaled.register_fake(lambda x, text: torch.empty_like(x))

    def model(named):
        return scaled(named[attack] + 1, text=attack).relu() - named["v0"]

    named = {attack: torch.ones(3), "v0": torch.ones(3)}
    assert torch.compile(model, backend="tiledag")(named).tolist() == [2 * len(attack) - 1] * 3
