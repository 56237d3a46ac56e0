"""The package as a whole. scripts/test-wheel runs these on an installed wheel too."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tiledag as td

PACKAGE = Path(td.__file__).parent
ROOT = Path(__file__).parents[3]


@pytest.fixture
def installed(request):
    if not request.config.getoption("--installed"):
        pytest.skip("it is for a wheel: scripts/test-wheel runs it")
    assert ROOT not in PACKAGE.parents


def test_importing_it_imports_no_framework(run_python):
    source = """
import sys, tiledag
print([name for name in ("numpy", "ml_dtypes", "torch", "jax", "cupy", "paddle", "dask") if name in sys.modules])
import numpy
tiledag.fuse(lambda x: x + 1)(numpy.ones(1))
print([name for name in ("ml_dtypes", "torch", "jax", "cupy", "paddle", "dask") if name in sys.modules])
"""  # noqa: E501
    assert run_python(source) == "[]\n[]\n"


def test_it_declares_its_torch_compile_back_end():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="tiledag")
    assert entry.value == "tiledag.torch_backend:backend"
    assert (PACKAGE / "torch_backend/_compile.py").is_file()


USES = {
    "tiledag": "import tiledag; assert abs(tiledag.exp(numpy.ones(1))[0] - numpy.e) < 1e-15",
    "torch": "import torch; assert torch.zeros(40).exp().sum() == 40",
    "jax": "import jax; assert jax.jit(lambda x: x + 1)(1) == 2",
    "numba": "import numba; assert numba.njit(lambda x: x + 1)(1) == 2",
}


@pytest.mark.parametrize("order", ["tiledag numba jax torch", "torch jax numba tiledag"])
def test_it_shares_a_process_with_other_copies_of_llvm(order, run_python):
    if not all(map(importlib.util.find_spec, USES)):
        pytest.skip("it needs PyTorch, JAX and Numba")
    lines = [f"import {order.split()[0]}, numpy", *(USES[name] for name in order.split())]
    lines.append("print(tiledag.add(torch.ones(1), jax.numpy.ones(1)).item())")
    assert run_python("\n".join(lines), TILEDAG_CACHE="0") == "2.0\n"


def test_every_operator_is_in_the_stub():
    stub = (PACKAGE / "_operators.pyi").read_text()
    compile(stub, "_operators.pyi", "exec")
    assert (PACKAGE / "py.typed").exists()
    assert all(f"\n{name}: " in stub for name in td._operators.__all__)
    assert "negative_slope: float = 0.01" in stub


def test_the_command_compiles_a_header(tmp_path, request):
    is_installed = request.config.getoption("--installed")
    command = (
        [Path(sys.executable).with_name("tiledag")]
        if is_installed
        else [sys.executable, "-m", "tiledag"]
    )
    np.save(tmp_path / "x.npy", np.float32([1, -2]))
    op = f"{ROOT}/examples/gated_scale/gated_scale.h:example::GatedScale<float>::OpDag"
    words = ["run", op, "x.npy", "x.npy", "-o", "y.npy", "--set", "0=3"]
    subprocess.run([*command, *words], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "y.npy").tolist() == [3, 0]
    assert subprocess.run([*command, "run"], capture_output=True).returncode == 2


def test_the_wheel_needs_only_the_base_system(installed):
    base = ("libc.", "libm.", "libstdc++.", "libgcc_s.", "libz.", "libzstd.", "ld-linux")
    for binary in (*PACKAGE.glob("_core*.so"), PACKAGE / "bin/tiledag"):
        listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
        assert "not found" not in listing
        paths = [line.split()[2] for line in listing.splitlines() if "=>" in line]
        outside = [Path(path).name for path in paths if PACKAGE not in Path(path).resolve().parents]
        assert [name for name in outside if not name.startswith(base)] == []


def test_the_extra_brings_nvrtc(installed):
    if not (PACKAGE.parent / "nvidia").exists():
        pytest.skip("it needs tiledag[cuda]")
    source = """
import numpy, tiledag
assert ".entry" in tiledag.relu.inspect("ptx", numpy.ones(4))
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc.so" in line})
"""
    # Without the loader's cache, as on a machine with no toolkit.
    loader = next(
        word for word in Path("/proc/self/maps").read_text().split() if "/ld-linux" in word
    )
    command = [loader, "--inhibit-cache", sys.executable, "-c", source]
    environment = os.environ | {"TILEDAG_CACHE": "0", "LD_LIBRARY_PATH": ""}
    loaded = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert loaded.stdout.startswith(f"{PACKAGE.parent}/nvidia/"), loaded.stderr
