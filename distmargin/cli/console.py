"""What the commands print. Results go to standard output, and all else to standard error."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

import click

from distmargin._storage import without_secrets

_SECONDS_BETWEEN_LINES = 5.0


def printable(text: object) -> str:
    """Users' text cannot break a line, or send the terminal a command."""
    return "".join(
        each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text)
    )


def say(line: str = "", *, err: bool = False) -> None:
    line = without_secrets(line) if err else line
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def warn(message: object) -> None:
    say(f"Warning: {one_line(message)}", err=True)


def one_line(message: object) -> str:
    return " ".join(line.strip() for line in str(message).splitlines() if line.strip())


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(names: Sequence[object], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def say_table(rows: Sequence[Sequence[object]]) -> None:
    """The first column is aligned to the left, and the others to the right."""
    from rich.cells import cell_len

    texts = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        say("  ".join(["", row[0] + gaps[0], *others]))


@contextlib.contextmanager
def activity(title: str) -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal, and a line every few seconds in a log.

    Yields a function to call with what is done so far, and the share of the work if that is known.
    """
    title = printable(title)
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        text = TextColumn("{task.description}", markup=False)
        columns = text, BarColumn(), TimeElapsedColumn()
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done, share: bar.update(
                task,
                description=f"{title}: {done}",
                completed=share,
                total=None if share is None else 1,
            )
        return

    line, ended = title, threading.Event()

    def update(done: str, share: float | None) -> None:
        nonlocal line
        line = f"{title}: {done}" + ("" if share is None else f" ({share:.0%})")

    def keep_telling() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            say(line, err=True)

    teller = threading.Thread(target=keep_telling, daemon=True)
    teller.start()
    try:
        yield update
    finally:
        ended.set()
        teller.join()
