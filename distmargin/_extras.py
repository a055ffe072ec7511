"""Telling the user how to install an optional library."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def importing(library: str, extra: str, needed_by: str) -> Iterator[None]:
    """Around the import of a `library`, which the package's `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        raise ModuleNotFoundError(
            f"{needed_by} needs {library}. Run pip install {library}, or in your copy of "
            f'distmargin: pip install ".[{extra}]"',
            name=library,
        ) from None
