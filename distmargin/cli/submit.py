"""`dask-submit`: run a script with a default Dask client in place.

The script runs in this very process, so its streams, signals and exit status need no forwarding.
A local cluster lives in a second process, the keeper, which runs this file. Keeping them apart
means that workers never import the script (so it needs no `__main__` guard), that Ctrl-C reaches
only the script, and that the thread limits which Dask sets for workers do not bind the script.

Every `dask` command loads this module, so Dask is imported only where it is used.
"""

from __future__ import annotations

import atexit
import builtins
import io
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import click

# Dask gives a busy worker about five seconds to close, and then kills it.
_CLOSE_SECONDS = 20
_INTERRUPTED = 128 + signal.SIGINT


# Option parsing stops at SCRIPT, so whatever follows belongs to the script.
@click.command(name="submit", context_settings={"allow_interspersed_args": False})
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    envvar="DASK_SCHEDULER_ADDRESS",
    show_envvar=True,
    help="Use this scheduler instead of starting a local cluster.",
)
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(min=1),
    help="Start N local workers or, given a scheduler, wait until it has N.",
)
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def submit(scheduler: str | None, workers: int | None, script: str, args: tuple[str, ...]) -> None:
    """Run a Python script with a default Dask client in place.

    Everything after SCRIPT is passed to the script. The exit status is the script's.
    """
    try:
        source = Path(script).read_bytes()
    except OSError as error:
        raise click.ClickException(
            f"cannot read {script} ({error.strerror}); give the path of a Python file"
        ) from None
    directory = str(Path(script).resolve().parent)

    try:
        if scheduler:
            _on_termination(lambda: None)
            _connect(scheduler, workers)
        else:
            cluster = _LocalCluster(workers, [directory, *sys.path])
            # Exit handlers run in reverse: the script's own, the client's, and then this one.
            atexit.register(cluster.close)
            _on_termination(cluster.close)
            _connect(cluster.address(), None)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)

    sys.argv = [script, *args]
    sys.path.insert(0, directory)
    _run_as_main(source, os.path.abspath(script))


def _connect(address: str, workers: int | None) -> None:
    """Make a client of this scheduler the default, until the process exits."""
    import dask.config
    from distributed import Client

    # `Client()` reads the setting here, and the variable in any process that the script starts.
    dask.config.set({"scheduler-address": address})
    os.environ["DASK_SCHEDULER_ADDRESS"] = address
    try:
        client = Client(address)
        atexit.register(client.close)
        if workers is not None and (present := len(client.nthreads())) < workers:
            click.echo(f"Waiting for workers: {address} has {present} of {workers}", err=True)
            client.wait_for_workers(workers)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise click.ClickException(
            f"cannot reach the scheduler at {address} ({cause}); "
            "check the address and that the scheduler is running"
        ) from None


def _run_as_main(source: bytes, path: str) -> None:
    """Run the source as `python path` would."""
    # Unlike runpy's, this module stays `__main__` for the script's threads and exit handlers.
    # Dask sends the functions of `__main__` by value, so workers do not need the file.
    main = ModuleType("__main__")
    vars(main).update(__file__=path, __builtins__=builtins)
    sys.modules["__main__"] = main
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Logs and pipes see progress as it is made.
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except (Exception, KeyboardInterrupt) as error:
        # Left to click, some errors would become a bare "Aborted!". The first frame is ours.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)


def _on_termination(clean_up: Callable[[], None]) -> None:
    """Clean up before dying of SIGTERM or SIGHUP, unless the script sets its own handler."""

    def die(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        clean_up()
        signal.raise_signal(number)
        os._exit(128 + number)  # A container's first process is immune to the default action.

    # A fit with a checkpoint takes SIGTERM over from the default action, and so from this handler.
    vars(die)["acts_as_default"] = True
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Respect nohup.
            signal.signal(number, die)


class _LocalCluster:
    """A handle on the keeper, which closes its cluster when our end of a pipe closes.

    The kernel closes that end however this process dies, so not even SIGKILL leaves orphans.
    """

    def __init__(self, workers: int | None, import_path: list[str]) -> None:
        self._owner = os.getpid()
        self._pipe, theirs = Pipe()
        # A fork of the script must not hold the pipe open.
        os.register_at_fork(after_in_child=self._pipe.close)
        with theirs:
            self._keeper = subprocess.Popen(
                # -P keeps this file's neighbours off the import path.
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env={**os.environ, "PYTHONUNBUFFERED": "1"},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._pipe.send((workers, import_path))

    def address(self) -> str:
        """Wait until the workers are up, and return the scheduler's address."""
        import distributed  # noqa: F401  # A slow import, overlapped with the keeper's start.

        try:
            return str(self._pipe.recv())
        except (EOFError, OSError):
            raise click.ClickException(
                "the local cluster did not start; correct the error above, or use --scheduler"
            ) from None

    def close(self) -> None:
        """Close the cluster and wait until its processes have gone."""
        if os.getpid() != self._owner:  # Forks inherit exit handlers and signal handlers.
            return
        self._pipe.close()
        try:
            self._keeper.wait(_CLOSE_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            with suppress(ProcessLookupError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()


def dask_cluster(workers: int | None) -> Any:
    """A `LocalCluster` of processes that share this machine's cores, and listen only on it."""
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.deploy.utils import nprocesses_nthreads

    workers = workers or nprocesses_nthreads()[0]
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, CPU_COUNT // workers),
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # The default listens on every interface.
    )


def _keep_cluster(pipe: Connection) -> None:
    """Run a LocalCluster until the other end of the pipe closes."""
    from distributed import Status

    # Workers inherit the path, so they and the scheduler can import the script's siblings.
    workers, sys.path[:] = pipe.recv()
    try:
        with dask_cluster(workers) as cluster:
            with suppress(EOFError, ConnectionError):
                pipe.send(cluster.scheduler_address)
                pipe.recv()
            # After the script's `client.shutdown()`, Dask would dial the dead scheduler for 30 s.
            cluster.shutdown_scheduler = cluster.scheduler.status == Status.running
    finally:
        # The keeper leads its own process group: whatever else is left in it, a task started.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _keep_cluster(Connection(int(sys.argv[1])))
