"""The file from which the same call resumes a fit after its driver has died."""

import functools
import json
import os
import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from distmargin import model_file
from distmargin._storage import is_folder, without_secrets
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.fingerprint import Fingerprint, fingerprint
from distmargin.data.part import RankData
from distmargin.data.schema import Schema, Task
from distmargin.engines import config
from distmargin.engines.base import Program
from distmargin.engines.state import Progress, Record, ResumableState
from distmargin.model_file import ModelFile, require

FORMAT_VERSION = 1

# Each write holds the whole model. Spacing them by their own cost keeps the total linear.
_SHARE_OF_TIME = 0.05
_CHOSEN_BY_THE_FIT = ("auto", "narrow")
_CURE = "Delete it to begin again, or pass another path as checkpoint."


class Checkpoint:
    """One fit's checkpoint. `parameters` are JSON values, and all that shapes the model.

    `warm_start` is the last round of the model that the fit starts from, if there is one.
    """

    def __init__(
        self,
        path: model_file.PathLike,
        estimator: str,
        parameters: Mapping[str, Any],
        warm_start: Progress | None,
        tasks: Sequence[Task] = ("classes",),
    ) -> None:
        self._tasks = tasks
        self._path = os.fspath(path)
        self.name = without_secrets(self._path)
        self._estimator, self._warm_start = estimator, warm_start
        start = warm_start and {"round": warm_start.round, **warm_start.metrics}
        self._parameters = json.loads(json.dumps({**parameters, "warm_start": start}))
        self._categorical = self._parameters.get("categorical_features")
        self._interval = config.checkpoint_interval()
        self._due = 0.0
        self._held = 0, False  # the file's rounds, and whether their fit had finished

    def resume(self, state: ResumableState) -> Record:
        """Bring `state` to where the file's fit had come, if there is a file."""
        if is_folder(self._path):
            raise IsADirectoryError(
                f"checkpoint={self.name!r} is a folder. Give the path of a file, such as fit.ckpt."
            )
        try:
            with model_file.read(self._path) as file:
                outcome = self._read(file, state)
        except FileNotFoundError:
            return Record()
        except ValueError as error:
            cause = str(error.__cause__ or error).replace(self._path, self.name)
            outcome = f"is damaged, or is not one that this version can read ({cause})"
        if isinstance(outcome, str):
            raise ValueError(f"The checkpoint {self.name} {outcome}. {_CURE}")
        self._held = len(outcome.history), outcome.is_finished
        return outcome

    def guard(self, program: Program, record: Record) -> Program:
        """Put the check of the data before `program`, which a finished fit no longer needs."""
        return functools.partial(
            _check_then_run,
            None if record.is_finished else program,
            record.fingerprint,
            self._categorical,
            self._parameters.get("text_features"),
            self._tasks,
            self.name,
        )

    def save_if_due(self, state: ResumableState, record: Record) -> None:
        """A first write that fails shows a wrong path. A later one must not cost the fit."""
        if time.monotonic() >= self._due:
            self.save(state, record, must_work=not self._due)

    def save(self, state: ResumableState, record: Record, must_work: bool) -> None:
        """Write anything new. A failure is an error if `must_work`, and otherwise a warning."""
        news = len(record.history), record.is_finished
        if not record.history or news == self._held:
            return
        began = time.monotonic()
        try:
            self._write(state, record)
        except Exception as error:  # each file system has errors of its own
            cause = str(error).replace(self._path, self.name)
            problem = f"The checkpoint {self.name} could not be written ({cause})."
            if must_work:
                self._held = news  # so that the fit's end does not try again
                raise OSError(
                    f"{problem} Check the path, its permissions and its space."
                ) from error
            warnings.warn(f"{problem} Any earlier one is whole.", RuntimeWarning, stacklevel=2)
        else:
            self._held = news
        now = time.monotonic()
        self._due = now + max(self._interval, (now - began) / _SHARE_OF_TIME)

    @property
    def n_rounds(self) -> int:
        """How many of this fit's rounds the file holds."""
        return self._held[0]

    def _write(self, state: ResumableState, record: Record) -> None:
        assert record.fingerprint is not None
        saved, arrays = state.export()
        digest, schema, covers_names = record.fingerprint
        header = {
            "checkpoint_version": FORMAT_VERSION,
            "estimator": self._estimator,
            "parameters": self._parameters,
            "fingerprint": digest,
            "fingerprint_schema": schema and schema.to_json(),
            "fingerprint_covers_names": covers_names,
            "finished": record.is_finished,
            "history": [[each.round, dict(each.metrics), each.seconds] for each in record.history],
            "state": saved,
        }
        model_file.write(self._path, header, arrays)

    def _read(self, file: ModelFile, state: ResumableState) -> Record | str:
        """The file's record, or why it is not this fit's."""
        header = file.header
        if "checkpoint_version" not in header:
            return "is a saved model, which a fit will not overwrite"
        if header["checkpoint_version"] != FORMAT_VERSION:
            return f"has format {header['checkpoint_version']!r}, which needs a newer distmargin"
        if header["estimator"] != self._estimator:
            return f"belongs to a {header['estimator']}, not a {self._estimator}"
        history = [_progress(*each) for each in header["history"]]
        if history[-1] == self._warm_start:  # the model that this fit extends wrote it
            return Record()
        for name, value in header["parameters"].items():
            given = self._parameters[name]
            # A later release may choose by itself what was then a fixed default.
            may_differ = given in _CHOSEN_BY_THE_FIT and file.version < model_file.FORMAT_VERSION
            if value != given and not may_differ:
                return f"comes from other parameters: {name} was {value!r}, and is now {given!r}"
        require(re.fullmatch("[0-9a-f]{64}", header["fingerprint"]), "it has no fingerprint")
        if file.version < 4:
            _migrate(header)
        if (schema := header["fingerprint_schema"]) is not None:
            schema = Schema.from_json(schema)
        else:  # the model's own at least says which columns held categories
            self._categorical = list(Schema.from_json(header["state"]["schema"]).categories)
        covers_names = header["fingerprint_covers_names"] is True
        first = state.n_rounds + 1
        state.restore(header["state"], file)
        numbers = [each.round for each in history]
        require(numbers == list(range(first, first + len(history))), "it lacks a round")
        is_finished = header["finished"] is True
        # Early stopping takes rounds back.
        is_whole = state.n_rounds <= numbers[-1] if is_finished else state.n_rounds == numbers[-1]
        require(is_whole, "its history does not match its model")
        return Record(
            history, Fingerprint(header["fingerprint"], schema, covers_names), is_finished
        )


def _migrate(header: dict[str, Any]) -> None:
    """Bring the header of a file before model format 4 up to date."""
    schema = header["state"]["schema"]
    # The command gave its times as numbers of days, and now gives them as they are.
    schema["takes_days"] = not schema.get("times")
    # A warm start's model has the schema of other rows than those in the digest.
    header["fingerprint_schema"] = None if header["parameters"]["warm_start"] else schema
    # Before format 3, a Polars frame was read as an array.
    header["fingerprint_covers_names"] = header["format_version"] == 3 or bool(schema["names"])


def _progress(number: Any, metrics: Any, seconds: Any) -> Progress:
    figures = {name: float(value) for name, value in metrics.items()}
    return Progress(int(number), MappingProxyType(figures), float(seconds))


def _check_then_run(
    program: Program | None,
    expected: Fingerprint | None,
    categorical_features: Any,
    text_features: Any,
    tasks: Sequence[Task],
    name: str,
    data: RankData,
    collective: Collective,
    threads: Threads,
) -> Iterator[Any]:
    # The ranks compare, since they do not wait for the driver before they use the saved state.
    other_data = (
        f"The checkpoint {name} comes from other data: a column, cell, label or weight differs, "
        f"in the training rows or in eval_set. {_CURE}"
    )
    try:
        found = fingerprint(
            data, expected, categorical_features, text_features, tasks, collective, threads
        )
    except ValueError as error:
        if expected is None:
            raise
        raise ValueError(f"{other_data} ({error})") from error
    if expected and found.digest != expected.digest:
        raise ValueError(other_data)
    yield found
    if program is not None:
        yield from program(data, collective, threads)
