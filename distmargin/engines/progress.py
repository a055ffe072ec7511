"""Showing a fit's progress: a bar on a terminal, and plain lines in a log."""

import contextlib
import sys
import textwrap
import threading
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar

from distmargin.compute.jit.watch import Compiling, reporting
from distmargin.engines.state import Decision
from distmargin.engines.supervisor import Progress

_QUIET_SECONDS = 5.0  # a shorter fit needs no display
_SECONDS_BETWEEN_LINES = 5.0


class ProgressDisplay:
    """A callback that writes to standard error. `verbose=None` shows only long fits."""

    def __init__(self, title: str, max_rounds: int | None, verbose: bool | int | None) -> None:
        self._title = title
        self._max_rounds = max_rounds
        self._verbose = verbose
        self._next_line = _QUIET_SECONDS if verbose is None else 0.0
        self._bar: Bar | None = None
        self._is_shown = verbose is None or bool(verbose)
        self._wait: str | None = "is preparing the data and choosing its settings."  # not yet told
        self._has_ended = threading.Event()
        self._teller = threading.Thread(target=self._explain_waits, name="distmargin-progress")
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._is_shown:
            self._exits.enter_context(reporting(self.note))
            self._teller.start()
            self._exits.callback(self._teller.join)
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended.set()
        self._exits.close()
        if self._bar is not None:
            self._bar.stop()

    def note(self, compiling: Compiling) -> None:
        self._wait = f"is compiling kernel {compiling.number}, which later fits will reuse."

    def on_trial(self, decision: Decision) -> None:
        verb = "keeps" if decision.is_kept else "leaves out"
        news = f"{verb} {textwrap.shorten(decision.choice, 60)}: {decision.reason}."
        if self._verbose:
            print(self._title, news, file=sys.stderr, flush=True)
        else:
            self._wait = f"is tuning, and {news}"

    def __call__(self, progress: Progress) -> None:
        self._wait = None
        if progress.seconds < self._next_line or not self._is_shown:
            return
        figures = [f"{name} {value:.4g}" for name, value in progress.metrics.items()]
        summary = ", ".join([*figures, f"{progress.seconds:.1f} s"])
        if sys.stderr.isatty():
            bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], completed=progress.round, description=summary)
            return
        limit = f"/{self._max_rounds}" if self._max_rounds else ""
        line = f"{self._title} round {progress.round}{limit}: {summary}"
        print(line, file=sys.stderr, flush=True)
        if self._verbose is None:
            self._next_line = progress.seconds + _SECONDS_BETWEEN_LINES

    def _explain_waits(self) -> None:
        while not self._has_ended.wait(_QUIET_SECONDS):
            wait, self._wait = self._wait, None
            if wait and self._bar is not None:
                self._bar.update(self._bar.task_ids[0], description=wait)
            elif wait:
                print(self._title, wait, file=sys.stderr, flush=True)

    def _start_bar(self) -> Bar:
        self._bar = Bar(
            TextColumn(self._title),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task("", total=self._max_rounds)
        self._bar.start()
        return self._bar
