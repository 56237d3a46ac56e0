"""A script must not work only because some other package happened to bring what it imports."""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def imported_by(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module


def test_each_package_that_a_script_imports_is_pinned():
    folders = ["bench", "examples", "python", "scripts", "tests", "tools"]
    scripts = [script for folder in folders for script in (ROOT / folder).rglob("*.py")]
    own = {name for script in scripts for name in (script.stem, script.parent.name)}
    pinned = re.findall(r"^(\w+)==", (ROOT / "scripts/requirements.txt").read_text(), re.MULTILINE)
    imported = {name.partition(".")[0] for script in scripts for name in imported_by(script)}
    assert "scipy" in imported
    assert imported - own - sys.stdlib_module_names - set(pinned) == set()
