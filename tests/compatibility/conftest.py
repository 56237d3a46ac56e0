import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "integration"))

from cli.conftest import build, pytest_addoption, tiledag  # noqa: F401
