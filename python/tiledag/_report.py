"""What `report` gives, and what a notebook shows of a function."""

import html
import inspect
import os
from collections.abc import Callable
from typing import Any

from . import _core, _trace


class Report:
    """One HTML page that needs no other file. A notebook shows it in a frame."""

    def __init__(self, page: str) -> None:
        self.html = page

    def __repr__(self) -> str:
        return f"<report of {len(self.html):,} characters; .save(path) writes it>"

    def _repr_html_(self) -> str:
        return (
            '<iframe sandbox="allow-scripts" style="width: 100%; height: 760px; border: 0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page: whole, or not at all."""
        from ._function import checked_path

        _core.write_file(checked_path(path), self.html)


def guessed_graph(name: str, function: Callable[..., Any]) -> _core.Graph | None:
    """The graph if each parameter that has no default is an f32 matrix, where that can be so."""
    try:
        parameters = inspect.signature(function).parameters.values()
        with _trace.Trace(name) as trace:
            inputs = [trace.input(p.name, "f32", 2) for p in parameters if p.default is p.empty]
            return trace.finish(function(*inputs)).graph
    except Exception:  # a wrong guess can make the function fail in any way
        return None
