"""Race MarginBoost against its peers, and write the tables and the picture for the docs."""

import argparse
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from arena import arena
from business import business
from dask_race import workers
from decisions import costs, prediction_sets
from defaults import defaults
from explaining import constraints, contributions
from extremes import categories, many_classes
from fresh import fresh
from large import large
from one_row import one_row, one_ticket
from races import adaboost, covertype, letter, lowest
from scaling import growing_rows, scaling, svm_scaling, wide_svms, xgboost_workers
from targets import targets
from text_growth import text_growth
from timing import Stopwatch

PARTS = {
    part.__name__: part
    for part in (
        *(arena, large, defaults, business, targets, text_growth, many_classes, categories),
        *(covertype, workers, lowest, letter, adaboost, fresh),
        *(scaling, growing_rows, svm_scaling, wide_svms, xgboost_workers),
        *(contributions, one_row, one_ticket, constraints, prediction_sets, costs),
    )
}
_USUAL_PARTS = [name for name in PARTS if name != "large"]  # which takes longer than all the others


def report(name: str, clock: Stopwatch) -> str:
    return "\n\n".join([f"## {PARTS[name].__doc__}", *PARTS[name](clock), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=_USUAL_PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--patience", type=float, default=math.inf, help="stop repeating after this many seconds"
    )
    parser.add_argument("--output", type=Path, default=Path("build", "benchmark.md"))
    arguments = parser.parse_args()

    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    clock = Stopwatch(arguments.repeats, arguments.patience)
    with arguments.output.open("w") as output:
        for name in arguments.parts:
            # A new process for each: after the Dask race, the peers' threads run far slower.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                text = process.submit(report, name, clock).result()
            for stream in (None, output):
                print(text, end="", file=stream, flush=True)


if __name__ == "__main__":
    main()
