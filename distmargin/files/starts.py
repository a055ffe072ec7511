"""What `--init-score` means. As in Python, a number is a constant and never a position."""

import math
from collections.abc import Sequence

from distmargin.files.fileset import FileSet


def constant(fileset: FileSet, given: Sequence[str]) -> float | None:
    """The score that every row starts from, or None if columns are meant."""
    if len(given) != 1 or (number := as_number(given[0])) is None:
        return None
    is_bare = not (fileset.first.has_header or fileset.is_sparse)  # so other options take positions
    if fileset.named(given[0]) is not None or (is_bare and given[0].lstrip("-").isdecimal()):
        raise ValueError(
            f"--init-score {given[0]} could be a constant or a column of {fileset.name}. For the "
            f"constant write {given[0]}{'0' if '.' in given[0] else '.0'}. {_naming(fileset)}"
        )
    return number


def columns(fileset: FileSet, given: Sequence[str]) -> list[int]:
    for entry in (each for each in given if fileset.named(each) is None):
        for name in entry.split(","):
            if fileset.named(name) is None and as_number(name) is not None:
                raise ValueError(
                    f"--init-score takes no position such as {name}, and a constant only on its "
                    f"own in predict and evaluate. {_naming(fileset)}"
                )
    return fileset.columns(given, "--init-score")


def as_number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _naming(fileset: FileSet) -> str:
    if fileset.first.has_header:
        return f"For a column give its name, which should be no number. {fileset.listing()}"
    return f"For a column give its name, from {fileset.names[0]} to {fileset.names[-1]}."
