"""How a default fit's time and memory grow with its rows, and with the length of their texts."""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import psutil
import sets
from timing import Stopwatch, header, row

from distmargin import MarginBoostClassifier

_SECONDS_BETWEEN_LOOKS = 0.005


def _measure(n_rows: int, n_words: int) -> tuple[float, float]:
    """The fit's seconds, and the most bytes that it added to the process."""
    model = MarginBoostClassifier(n_jobs=1, verbose=False)
    model.fit(sets.tickets(min(n_rows, 2000), 10), "label")  # loads the kernels
    frame, process, done = sets.tickets(n_rows, n_words), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    model.fit(frame, "label")
    done.set()
    return time.perf_counter() - started, max(sizes) - sizes[0]


def text_growth(_: Stopwatch, n_rows: int = 20_000, n_words: int = 20) -> Iterator[str]:
    """Defaults on made-up tickets, on one thread: ten times the rows, and ten times the words"""
    shapes = (n_rows, n_words), (10 * n_rows, n_words), (n_rows, 10 * n_words)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        found = [pool.submit(_measure, *each).result() for each in shapes]
    lines = [header("Rows", "Words in each", "Seconds", "Times", "Added peak memory, MB", "Times")]
    for (rows, words), (seconds, peak) in zip(shapes, found, strict=True):
        times = f"{seconds:.1f}", f"{seconds / found[0][0]:.1f}"
        memory = f"{peak / 1e6:.0f}", f"{peak / max(found[0][1], 1):.1f}"
        lines.append(row(f"{rows:,}", words, *times, *memory))
    yield "\n".join(lines)
