"""Calling a function in Python on a Spark Connect server, which executors can reach.

Spark asks a Python data source for its schema in a process beside its driver. That takes no task
slot, and several such calls can run at once.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyspark.errors import PySparkException

from distmargin._version import __version__

T = TypeVar("T")


class NoPythonError(Exception):
    """The server may not run Python, or lacks distmargin."""


def call_on_server(session: Any, function: Callable[[], T]) -> T:
    """Return or raise what `function` does. `prepare` the session first."""
    # Spark hides an option of this name from its logs.
    reader = session.read.format("distmargin").option("secret", pickle.dumps(function).hex())
    outcome = pickle.loads(bytes.fromhex(reader.load().schema[0].name))
    if isinstance(outcome, Exception):
        raise outcome
    return cast(T, outcome)


def prepare(session: Any) -> None:
    from pyspark.sql.datasource import DataSource  # which Spark 3.5 lacks

    # Nested, so that it travels by value.
    class Call(DataSource):  # type: ignore[misc]
        @classmethod
        def name(cls) -> str:
            return "distmargin"

        def schema(self) -> str:
            try:
                outcome = pickle.loads(bytes.fromhex(self.options["secret"]))()
            except Exception as error:
                outcome = error
            return f"`{pickle.dumps(outcome).hex()}` int"

    try:
        session.dataSource.register(Call)
        version = call_on_server(session, _version)
    except (PySparkException, ImportError, AttributeError) as error:
        raise NoPythonError(str(error).strip().partition("\n")[0]) from error
    if version != __version__:
        raise NoPythonError(f"It has distmargin {version}, but the client has {__version__}.")


def _version() -> str:
    return __version__
