"""The `distmargin` command. Each subcommand imports its own work, so that `--help` is quick."""

import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from distmargin._version import __version__
from distmargin.cli.algorithms import ALGORITHMS, for_task
from distmargin.cli.console import one_line, printable, warn
from distmargin.cli.reading_options import drop_unlabelled, reading_options
from distmargin.data.findings import DataWarning

# Their messages are written for users. Any other error is named by its type as well.
_EXPLAINED = (ValueError, OSError, ImportError, RuntimeError)


class _Commands(click.Group):
    """Every failure ends as one line on standard error."""

    def make_context(self, *arguments: Any, **settings: Any) -> click.Context:
        with _errors_as_lines():
            return super().make_context(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_lines(), _unwinding_on_termination(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            warnings.simplefilter("ignore", DataWarning)
            return super().invoke(ctx)


@contextlib.contextmanager
def _errors_as_lines() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, BrokenPipeError):
        raise
    except click.UsageError as error:
        message = one_line(error.format_message())
        if "extra argument" in message:
            message += ". Put a glob in quotes, so that the shell leaves it whole."
        command = error.ctx.command_path if error.ctx else "distmargin"
        raise _failure(f"{message} See '{command} --help'.", 2) from None
    except KeyboardInterrupt:
        resumes = " With --checkpoint, the same train command resumes."
        raise _failure(f"Interrupted.{resumes}", 128 + signal.SIGINT) from None
    except Exception as error:
        if os.environ.get("DISTMARGIN_TRACEBACK"):
            raise
        message = one_line(" ".join([str(error), *getattr(error, "__notes__", ())]))
        if isinstance(error, MemoryError) and not message:
            message = "Memory ran out. Use fewer rows, or a cluster with --scheduler."
        elif not isinstance(error, (*_EXPLAINED, MemoryError, click.ClickException)):
            message = f"{type(error).__name__}: {message} (DISTMARGIN_TRACEBACK=1 shows more)"
        raise _failure(message, 1) from None


def _failure(message: str, status: int) -> click.ClickException:
    failure = click.ClickException(printable(message))
    vars(failure)["exit_code"] = status
    return failure


@contextlib.contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """On SIGTERM, too, drafts are removed, a checkpoint is written and workers are closed."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  distmargin {line}" for line in lines)


@click.group(
    "distmargin",
    cls=_Commands,
    invoke_without_command=True,
    no_args_is_help=False,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples(
        "train trees.csv --label species --output model.dmm",
        "evaluate model.dmm test.csv",
        "predict model.dmm new.csv --output predictions.csv --keep id",
        "export model.dmm --onnx model.onnx",
    ),
)
@click.version_option(__version__, message="distmargin %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Train a classifier or a regressor on a labelled table, see how good it is, and use it."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_init_score = click.option(
    "--init-score",
    metavar="NAME|NUMBER",
    multiple=True,
    help="Scores to start from, if not as in training: a column's name, or a number for all rows.",
)
_other_columns = click.option(
    "--ignore",
    metavar="COLUMN",
    multiple=True,
    help="A column that is no feature, where columns match by position.",
)


@main.command(
    epilog=_examples(
        "train trees.csv --label species --output model.dmm",
        "train trees.csv --label species --output model.dmm --test test.csv --report report.html",
        "train trees.csv --label seeds --output model.dmm --task regression --set loss=poisson",
        "train digits.data --label -1 --output model.dmm --algorithm linear-svm --set C=10",
        "train 'parts/*.parquet' --label species --output model.dmm --workers 2",
    )
)
@click.argument("data")
@click.option(
    "--label",
    "labels",
    metavar="COLUMN",
    multiple=True,
    help="The column to predict: a name, or a position (0 is the first and -1 the last). Several "
    "are a regressor's outputs, or labels of 0 and 1.",
)
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"], case_sensitive=False),
    help="Whether the label holds classes, which is the default, or numbers.",
)
@click.option("--output", "-o", metavar="MODEL", required=True, help="The model file to write.")
@click.option(
    "--algorithm",
    metavar="NAME",
    help=f"One of {', '.join(ALGORITHMS)}. The first is the default.",
)
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A parameter of the algorithm."
)
@click.option("--test", metavar="DATA", help="Labelled rows on which to measure the model.")
@click.option("--report", metavar="FILE", help="An HTML report to write.")
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Train on this Dask cluster. The default is DASK_SCHEDULER_ADDRESS, if that is set.",
)
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Start N local workers.")
@click.option(
    "--checkpoint", metavar="PATH", help="Save progress here, so that the same command resumes."
)
@click.option("--ignore", metavar="COLUMN", multiple=True, help="A column to leave out.")
@click.option("--categorical", metavar="COLUMN", multiple=True, help="A column of categories.")
@click.option("--weight", metavar="COLUMN", help="The column of row weights.")
@click.option("--groups", metavar="COLUMN", help="Validate on whole groups of this column.")
@click.option("--times", metavar="COLUMN", help="Validate on the latest rows by this column.")
@click.option(
    "--init-score",
    metavar="NAME",
    multiple=True,
    help="A column of scores to which the trees add, such as the logarithm of an exposure.",
)
@drop_unlabelled
@reading_options
def train(task: str | None, algorithm: str | None, scheduler: str | None, **arguments: Any) -> None:
    """Train a model on DATA.

    DATA is Parquet, CSV, TSV, JSON Lines or LIBSVM text: a file, folder, glob in quotes or URL.
    """
    if scheduler and arguments["workers"]:
        raise click.UsageError("Pass --scheduler or --workers, not both.")
    scheduler = scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
    algorithm = for_task(task, algorithm)
    from distmargin.cli.training import Training

    Training(algorithm=algorithm, scheduler=scheduler, **arguments).run()


@main.command(
    epilog=_examples(
        "predict model.dmm new.csv --output predictions.csv",
        "predict model.dmm new.csv --output predictions.parquet --keep id --proba",
        "predict model.dmm new.csv --output reasons.csv --explain 3",
    )
)
@click.argument("model_path", metavar="MODEL")
@click.argument("pattern", metavar="DATA")
@click.option(
    "--output",
    "-o",
    "path",
    metavar="FILE",
    required=True,
    help="The .csv, .tsv or .parquet file to write, or - for standard output.",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="A column to copy to the output.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option(
    "--explain",
    metavar="N",
    type=click.IntRange(min=1),
    help="Add the N columns that did most for each prediction, and how much.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="COLUMN",
    help="A label to pass over, where columns match by position.",
)
@_init_score
@_other_columns
@reading_options
def predict(**arguments: Any) -> None:
    """Write a prediction for each row of DATA, in order."""
    from distmargin.cli import scoring

    scoring.predict(**arguments)


@main.command(epilog=_examples("evaluate model.dmm test.csv", "evaluate model.dmm test.csv --json"))
@click.argument("model_path", metavar="MODEL")
@click.argument("pattern", metavar="DATA")
@_json
@click.option(
    "--label",
    "labels",
    metavar="COLUMN",
    multiple=True,
    help="A label's column, if not as in training.",
)
@_init_score
@_other_columns
@drop_unlabelled
@reading_options
def evaluate(**arguments: Any) -> None:
    """Measure a model on the labelled rows of DATA."""
    from distmargin.cli import scoring

    scoring.evaluate(**arguments)


@main.command(epilog=_examples("inspect model.dmm", "inspect model.dmm --json"))
@click.argument("path", metavar="MODEL")
@_json
def inspect(path: str, as_json: bool) -> None:
    """Show a model's classes, columns and settings."""
    from distmargin.cli import describing

    describing.inspect(path, as_json)


@main.command(epilog=_examples("export model.dmm --onnx model.onnx"))
@click.argument("model_path", metavar="MODEL")
@click.option("--onnx", "path", metavar="FILE", required=True, help="The ONNX file to write.")
def export(model_path: str, path: str) -> None:
    """Convert a booster or a linear SVM to ONNX."""
    from distmargin.cli import exporting

    exporting.export(model_path, path)


@main.command(epilog=_examples("warmup", "warmup --cpu x86-64-v3 --cpu x86-64-v4"))
@click.option(
    "--cpu",
    "cpus",
    metavar="NAME",
    multiple=True,
    help="native (the default), x86-64-v2, x86-64-v3 (AVX2), x86-64-v4 (AVX-512), generic, or "
    "common for those of a wheel. Repeatable.",
)
@click.option(
    "--jobs", metavar="N", type=click.IntRange(min=1), help="Processes; by default one a core."
)
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also copy the compiled kernels here, as for a wheel.",
)
def warmup(**arguments: Any) -> None:
    """Compile every kernel now, so that no fit has to."""
    from distmargin.cli import warming

    warming.warmup(**arguments)
