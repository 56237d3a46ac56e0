"""A caller's path, as _core takes it."""

import os

from .._core import Error

Path = str | os.PathLike[str]


def checked_path(path: Path) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError) as error:
        raise Error(f"{path!r} is no path: {error}") from None
    if b"\0" in encoded:
        raise Error(f"the path {path!r} holds a null character")
    return encoded
