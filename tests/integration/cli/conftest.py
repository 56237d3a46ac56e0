import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=Path(__file__).parents[3] / "build")


class Program:
    """Runs tiledag in a folder of the test's own, with a cache of its own."""

    def __init__(self, build, cache):
        self.build = build
        self.environment = os.environ | {"TILEDAG_CACHE_DIR": str(cache), "TILEDAG_CACHE": "1"}

    def start(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [self.build / "tiledag", *words]
        return subprocess.run(command, env=self.environment, timeout=120, **options)

    def __call__(self, *words, **options):
        """What it prints; it must succeed."""
        done = self.start(*words, **options)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode()

    def refusal(self, *words, **options):
        """The reason that it gives; it must refuse, and leave the folder as it was."""
        before = folder_contents()
        done = self.start(*words, **options)
        assert done.returncode == 2, done.stderr
        assert not done.stdout
        assert folder_contents() == before
        return done.stderr.decode()

    def on_arrays(self, op, *arrays, words=()):
        names = [f"in{number}.npy" for number in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            np.save(name, array)
        self("run", op, *names, "-o", "out.npy", *words)
        return np.load("out.npy")

    def skip_without(self, *parts):
        """Parts are rows of doctor's report."""
        rows = {row[:13].strip(): row[13:] for row in self("doctor").splitlines()}
        for part in parts:
            if rows[part].startswith("missing"):
                pytest.skip(f"{part}: {rows[part]}")

    def use_simulated_gpu(self):
        driver = self.build / "libtiledag_cuda_sim.so"
        if not driver.exists():
            pytest.skip("the simulated driver is not built")
        self.skip_without("NVRTC")
        self.environment["TILEDAG_CUDA_DRIVER"] = str(driver)


def folder_contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(scope="session")
def build(request):
    return request.config.getoption("--build").resolve()


@pytest.fixture
def tiledag(build, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Program(build, tmp_path / "cache")
