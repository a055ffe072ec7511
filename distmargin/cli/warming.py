"""The `warmup` command."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from dask.system import CPU_COUNT

from distmargin.cli.console import activity
from distmargin.compute.jit import targets
from distmargin.engines.local import machine_memory
from distmargin.warmup import exercises
from distmargin.warmup.building import NATIVE, warm_up

_BYTES_PER_PROCESS = 2**30


def warmup(cpus: Sequence[str], jobs: int | None, output: Path | None) -> None:
    chosen = [each for cpu in cpus or [NATIVE] for each in _targets(cpu)]
    if output is not None and NATIVE in chosen:
        raise click.UsageError("--output is for other machines, so give --cpu, such as common.")
    if not exercises.has_xgboost():
        click.echo("XGBoost is not installed, so its objective's kernels are left out.", err=True)
    jobs = jobs or max(1, min(CPU_COUNT, machine_memory() // _BYTES_PER_PROCESS))
    needs = warm_up(list(exercises.all_exercises()), chosen, jobs, output, _track)
    click.echo(f"{len(needs)} kernels are ready for {', '.join(dict.fromkeys(chosen))}.")


def _targets(cpu: str) -> Sequence[str]:
    if cpu not in (known := [NATIVE, "common", *targets.PORTABLE]):
        raise click.UsageError(f"--cpu is {cpu!r}, but on this machine takes {', '.join(known)}.")
    return targets.COMMON if cpu == "common" else [cpu]


def _track(results: Iterable[Any], cpu: str, count: int) -> Iterator[Any]:
    with activity(f"Compiling for {cpu}") as update:
        for number, result in enumerate(results, 1):
            update(f"step {number} of {count}", number / count)
            yield result
