"""The warm-up reaches every kernel, and a wheel built with it leaves nothing to compile."""

import importlib
import os
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from distmargin.cli.main import main
from distmargin.compute.jit import targets
from distmargin.compute.jit.dispatch import Kernel
from distmargin.warmup import building

ROOT = Path(__file__).parents[2]


def all_kernels():
    paths = [p for p in ROOT.glob("distmargin/**/*.py") if "\n@kernel\n" in p.read_text()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    members = [each for name in names for each in vars(importlib.import_module(name)).values()]
    return {each for each in members if isinstance(each, Kernel)}


def test_kernels_are_built_for_a_cpu_without_being_run(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    exercise = partial(exec, "import distmargin.svm.dual.exchange as e; e.pack(e.np.ones(3))", {})
    cpus = ["generic", next(iter(targets.PORTABLE))]
    (need,) = building.warm_up([exercise], cpus, 1, tmp_path / "output")
    assert need.kernel == "distmargin.svm.dual.exchange:_gather"
    folders = {path.parent.name.rpartition("-")[0] for path in tmp_path.glob("output/*/*")}
    assert folders == set(cpus)


@pytest.mark.parametrize(
    ("options", "cure"), [(["--cpu", "z80"], "generic"), (["--output", "kernels"], "--cpu")]
)
def test_the_command_refuses_what_it_cannot_build(options, cure):
    result = CliRunner().invoke(main, ["warmup", *options])
    assert result.exit_code == 2
    assert cure in result.output


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, ROOT / "deploy/build_wheel.py", "--output", folder], check=True)
    (built,) = folder.glob("*.whl")
    return built


@pytest.mark.acceptance
def test_the_wheel_holds_every_kernel_for_every_common_cpu(wheel):
    wanted = {f"{each.__module__}.{each.__name__}" for each in all_kernels()}
    folders = list(zipfile.Path(wheel, "distmargin/compiled/").iterdir())
    assert sorted(each.name.rpartition("-")[0] for each in folders) == sorted(targets.COMMON)
    for folder in folders:
        missing = wanted - {entry.name.partition("-")[0] for entry in folder.iterdir()}
        assert not missing, "Reach these in distmargin/warmup/exercises.py."


OTHER_FITS = """
import warnings
import dask.dataframe as dd, distmargin, numpy as np, pandas as pd
from distributed import Client
from distmargin.report import html_report

assert ".whl" in distmargin.__file__
warnings.simplefilter("ignore")
random = np.random.default_rng(1)
loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(n_workers=2, threads_per_worker=2, **loopback):
    for n_classes, n_rows in (2, 70), (5, 70_000), (9, 900), (17, 300), (27, 500), (130, 600):
        y = np.arange(n_rows) % n_classes
        X = (random.normal(size=(n_rows, 3)) + y[:, None]).astype(np.float32)
        frame = pd.DataFrame(X).add_prefix("x").assign(text=(y % 3).astype(str), y=y)
        X.flags.writeable = False
        for name in distmargin.__all__[:-2]:
            model = getattr(distmargin, name)(verbose=False)
            short = {"n_estimators": 2, "max_iter": 2, "n_components": 30}
            model.set_params(**{k: v for k, v in short.items() if k in model.get_params()})
            model.fit(X, y).predict(X[:1])
            model.fit(dd.from_pandas(frame, 3), "y").score(frame, "y")
        frame["note"] = [f"kind {each} of row {row}" for row, each in enumerate(y)]
        frame["when"] = pd.date_range("2024", periods=n_rows, freq="5h", tz="Asia/Tokyo")
        model = distmargin.MarginBoostClassifier(verbose=False, callbacks=[lambda p: p.round > 1])
        model.fit(dd.from_pandas(frame, 3), "y", times="when").predict(frame.iloc[0].to_dict())
        wide = np.tile(X[:900], 100) + random.normal(size=300)
        distmargin.MarginBoostClassifier(n_estimators=2, verbose=False).fit(wide, y[:900])
"""


@pytest.mark.acceptance
def test_fits_unlike_the_exercises_compile_nothing_from_the_wheel_as_a_zip(wheel, tmp_path):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    variables |= {"PYTHONPATH": str(wheel), "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-P", "-c", OTHER_FITS], env=variables, check=True)
    assert not [path.name for path in tmp_path.glob("*/*/*")]
