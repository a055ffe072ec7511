"""What a user sees while a fit waits for the compiler."""

import time
from types import SimpleNamespace

import dask.array as da
import numpy as np

from distmargin.data.part import Part
from distmargin.engines import progress
from distmargin.engines.choice import engine_for
from distmargin.engines.supervisor import supervise


def compiling_program():
    """Made here, so that workers get it by value."""

    def program(data, collective, threads):
        from distmargin.compute.jit.kernel import kernel

        unique = time.time_ns()
        yield kernel(lambda: unique)() == unique

    return program


def assert_tells_of_compiling(training, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    engine, seen = engine_for(training, None, 1), ""
    with progress.ProgressDisplay("Model", None, None) as display:
        events = []
        state = SimpleNamespace(program=compiling_program, absorb=events.append)
        supervise(engine, state, [], 0, on_compiling=display.note)
        assert events == [True]
        while "Model is compiling kernel 1" not in seen:
            time.sleep(0.01)
            seen += capsys.readouterr().err


def test_a_local_fit_says_that_it_compiles(monkeypatch, capsys):
    assert_tells_of_compiling(Part(np.ones((4, 1)), np.arange(4) % 2), monkeypatch, capsys)


def test_dask_workers_say_that_they_compile(client, monkeypatch, capsys):
    training = Part(da.ones((4, 1), chunks=2), da.arange(4, chunks=2) % 2)
    assert_tells_of_compiling(training, monkeypatch, capsys)
