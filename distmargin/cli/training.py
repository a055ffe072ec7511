"""`distmargin train`."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
from sklearn.base import is_regressor
from sklearn.utils.validation import has_fit_parameter

from distmargin._storage import replacing, without_secrets
from distmargin.cli import algorithms
from distmargin.cli.cluster import connected
from distmargin.cli.console import activity, counted, listed, say, warn
from distmargin.cli.describing import describe_fit, say_columns_used, say_kinds
from distmargin.cli.row_sample import RowSample
from distmargin.cli.scoring import measure, say_metrics
from distmargin.data.findings import DataWarning
from distmargin.files import output
from distmargin.files.fileset import FileSet
from distmargin.files.options import ReadOptions
from distmargin.files.scoring import ScoringData
from distmargin.files.signature import Signature, allows_missing, save_model
from distmargin.files.training import Roles, TrainingData


@dataclass(frozen=True)
class Training:
    """The command's arguments. Whatever can be checked is checked before the fit."""

    data: str
    labels: Sequence[str]
    output: str
    algorithm: str
    settings: Sequence[str]
    test: str | None
    report: str | None
    scheduler: str | None
    workers: int | None
    checkpoint: str | None
    weight: str | None
    groups: str | None
    times: str | None
    init_score: Sequence[str]
    ignore: Sequence[str]
    categorical: Sequence[str]
    options: ReadOptions

    def run(self) -> None:
        model, chosen = algorithms.build(self.algorithm, self.settings)
        if self.checkpoint is not None:
            if self.algorithm == "xgboost":
                raise ValueError("xgboost keeps no checkpoints. Leave out --checkpoint.")
            model.set_params(checkpoint=self.checkpoint)
        if self.report is not None:
            import distmargin.report  # noqa: F401  # fails now if its extra is missing
        context = self._context(model)
        named = [*self.labels, self.weight, *self.init_score, *self.ignore, *self.categorical]
        fileset = FileSet(self.data, self.options, filter(None, [*named, *context.values()]))
        self._check_paths()
        roles = Roles.resolve(
            fileset,
            self.labels,
            self.weight,
            self.ignore,
            self.categorical,
            context,
            self.init_score,
        )
        if roles.labels[1:] and self.algorithm not in ("marginboost", "adaboost-mh", "regressor"):
            raise ValueError(f"{self.algorithm} takes one --label. Use marginboost for several.")
        if roles.init_score and self.algorithm not in ("marginboost", "regressor"):
            raise ValueError(f"{self.algorithm} takes no --init-score. Use marginboost.")
        if "standardize" in model.get_params().keys() - chosen:
            model.set_params(standardize=not fileset.is_sparse)

        # Dask would turn columns of Python objects into strings.
        as_read = dask.config.set({"dataframe.convert-string": False})
        with connected(self.scheduler, self.workers) as client, as_read:
            notes: list[str] = []
            with activity(f"Reading {self.data}"):
                data = TrainingData(fileset, roles, client, notes.append, is_regressor(model))
            _say_what_was_read(data, client)
            for note in notes:
                warn(note)
            planned = data.signature(allows_missing(model))
            self._check_against(model, data, planned)
            started = time.perf_counter()
            _fit(model, data)
            seconds = time.perf_counter() - started
        say(f"Trained {self.algorithm} in {seconds:.1f} s: {describe_fit(model)}")
        say_columns_used(model)
        save_model(model, planned, self.output)
        say(f"Wrote {self.output}")
        self._assess(model, Signature.of(model, planned.origin))

    def _context(self, model: Any) -> dict[str, str]:
        """The columns of --groups and --times, by their argument of `fit`."""
        given = {"groups": self.groups, "times": self.times}
        context = {argument: name for argument, name in given.items() if name is not None}
        for argument in context:
            if not has_fit_parameter(model, argument):
                raise ValueError(f"{self.algorithm} holds no rows out. Leave out --{argument}.")
        return context

    def _check_paths(self) -> None:
        training, test = (output.identities(each) for each in (self.data, self.test))
        if training & test:
            warn(
                f"--test {self.test} shares {counted(len(training & test), 'file')} with the "
                "training data, which flatters the model. Choose the files with a glob in quotes."
            )
        taken = training | test
        for option in ("output", "report", "checkpoint"):
            if (path := getattr(self, option)) is not None:
                output.check_writable(path, f"--{option}", taken)
                taken.add(output.identity(path))

    def _check_against(self, model: Any, data: TrainingData, planned: Signature) -> None:
        if not planned.allows_missing:
            data.require_complete_numbers(self.algorithm)
        if isinstance(getattr(model, "class_weight", None), dict):
            model.class_weight = algorithms.weights_by_class(model.class_weight, data.class_rows)
        codes = [i for i, column in enumerate(data.features) if column.kind == "code"]
        model.set_params(categorical_features=codes or None)
        if self.test is not None:
            next(iter(self._scored(self.test, planned)), None)

    def _scored(self, pattern: str, signature: Signature) -> ScoringData:
        return ScoringData(pattern, self.options, signature, needs_label=True)

    def _assess(self, model: Any, signature: Signature) -> None:
        """After the model is saved, so that a fault late in the test data does not cost the fit."""
        if self.test is None and self.report is None:
            return
        sample = None if self.report is None else RowSample()
        metrics = measure(model, self._scored(self.test or self.data, signature), sample)
        if self.test is not None:
            say_metrics(metrics, self.test)
        if self.report is not None:
            from distmargin.report import html_report

            source = f"the test data, {without_secrets(self.test or '')}."
            if self.test is None:
                source = (
                    "the training data, which flatters the model. Pass --test for fair figures."
                )
            page = html_report(
                {self.algorithm: model},
                {self.algorithm: metrics},
                X=sample and sample.rows,
                title=f"Model of {without_secrets(self.data)}",
                note=f"Measured on {source}",
            )
            with replacing(self.report) as stream:
                stream.write(page.encode(errors="replace"))
            say(f"Wrote {self.report}")


def _fit(model: Any, data: TrainingData) -> None:
    """The estimator judges the columns, and its advice is put in the command's terms."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_, **__: warn(
            str(message).replace("drop it from X", "leave it out with --ignore")
        )
        model.fit(*data.collections(), **data.named_context())


def _say_what_was_read(data: TrainingData, client: Any) -> None:
    fileset = data.fileset
    files = f"{len(fileset.files):,} files of " if len(fileset.files) > 1 else ""
    say(f"Read {counted(data.n_rows, 'row')} from {fileset.name} ({files}{fileset.first.summary})")
    classes = [f"{name} ({rows:,})" for name, rows in data.class_rows.items()]
    if classes:
        say(f"  {len(classes):,} classes in {data.label_names[0]}: {listed(classes, 12)}")
    else:
        say(f"  {data.task} to predict in {listed(data.label_names)}")
    if fileset.is_sparse:
        say(f"  {counted(data.n_features, 'sparse feature')}, numbered from {data.first_index}")
    # Only the fit tells categories from free text.
    say_kinds([(e.name, "string" if e.kind == "text" else e.kind) for e in data.features])
    if data.n_missing:
        say(f"  {counted(data.n_missing, 'missing cell')}")
    if data.weight:
        say(f"  weights from {data.weight}")
    if data.init_score:
        say(f"  scores to start from in {listed(data.init_score)}")
    for argument, column in data.context.items():
        say(f"  {argument} from {column.name}")
    if data.left_out:
        say(f"  left out: {listed([fileset.names[i] for i in data.left_out])}")
    if data.n_unlabelled:
        say(f"  left out: {counted(data.n_unlabelled, 'row')} without a label")
    if client is not None:
        workers = counted(len(client.nthreads()), "worker")
        sent = f"read here and sent to {workers}, which cannot reach the files"
        say(f"  read by {workers}" if data.is_read_by_workers else f"  {sent}")
