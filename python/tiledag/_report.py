"""What `report` gives."""

from . import _core
from ._base._calls import Path, checked_path


class Report:
    """One HTML page that needs no other file. A notebook shows it in a frame."""

    def __init__(self, page: str) -> None:
        self.html = page

    def __repr__(self) -> str:
        return f"<report of {len(self.html):,} characters; .save(path) writes it>"

    def _repr_html_(self) -> str:
        import html  # which would add a millisecond to each `import tiledag`

        return (
            '<iframe sandbox="allow-scripts" style="width: 100%; height: 760px; border: 0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def save(self, path: Path) -> None:
        """Writes the page: whole, or not at all."""
        _core.write_file(checked_path(path), self.html)
