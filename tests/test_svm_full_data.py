"""The SVM jobs as users run them, and the figures on full data."""

import re

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer
from svm_oracle import MACHINES, assert_same_optimum, objective
from test_jobs import JOBS, SUBMIT, run

from distmargin import LinearMultiSVC

# Each was certified to 1e-4 by a separate NumPy solver.
COVERTYPE_OPTIMA = {
    ("ova", -1): 274_938,
    ("mmr", -18): 0.953799,
    ("ww", -11): 178.455,
    ("ww", 0): 306_224,
    ("cs", 2): 1_029_690,
    ("llw", 7): 135_785_000,
    ("amo", -5): 12_416.5,
    ("ats", 5): 37_961_900,
    ("atm", -5): 12_416.5,
    ("rm", -4): 126_952,
}


def test_the_covertype_job_certifies_nine_machines(tmp_path):
    path = tmp_path / "small.parquet"
    pd.read_parquet(JOBS / "data" / "covertype.parquet").iloc[::200].to_parquet(path)
    result = run(SUBMIT, "--workers", 2, JOBS / "covertype_svms.py", "--data", path)
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[-9:]]
    assert [row[0] for row in rows] == MACHINES[:9]
    assert max(float(row[3]) for row in rows) <= 1e-3


def test_the_table_job_marks_the_fits_that_stop_short(data_dir):
    command = [SUBMIT, "--workers", 2, JOBS / "svm_table.py", "--data", data_dir, "--sets", "car"]
    for options, cut_short in [([], False), (["--max-seconds", 0], True)]:
        result = run(*command, *options)
        assert result.returncode == 0, result.stderr
        rows = re.findall(r"^car +[a-z]+ .* (\S+e\S\d\d)([* ])", result.stdout, re.MULTILINE)
        assert len(rows) == 9
        assert all((float(gap) > 1e-3) == (mark == "*") for gap, mark in rows)
        assert any(mark == "*" for _, mark in rows) == cut_short


@pytest.fixture(scope="module")
def covertype():
    frame = pd.read_parquet(JOBS / "data" / "covertype.parquet")
    return frame[~frame.pop("test")]


@pytest.mark.acceptance
@pytest.mark.filterwarnings("ignore:.*(has collapsed|large graph)")
@pytest.mark.parametrize(
    ("solver", "machine", "log2_c"),
    [
        *(("auto", *problem) for problem in COVERTYPE_OPTIMA),
        *(("bcd", *problem) for problem in [("mmr", -18), ("ww", -11), ("rm", -4)]),
    ],
)
def test_two_workers_reach_the_covertype_optimum(client, covertype, solver, machine, log2_c):
    model = LinearMultiSVC(machine=machine, C=2.0**log2_c, solver=solver, standardize=True)
    model.fit(dd.from_pandas(covertype, 2), "label")
    assert model.duality_gap_ <= 1e-3
    assert -1e-4 < model.objective_ / COVERTYPE_OPTIMA[machine, log2_c] - 1 < 1e-3


def read_text(folder):
    return load_svmlight_files([folder / "train.svm.bz2", folder / "test.svm.bz2"])


def in_halves(X):
    return da.from_array(sparse.csr_matrix(X), (-(-X.shape[0] // 2), -1), asarray=False)


@pytest.mark.acceptance
@pytest.mark.filterwarnings("ignore:.*large graph")
def test_sector_on_threads_and_on_workers(client, data_dir):
    X, y, test_X, test_y = read_text(data_dir / "sector")
    local, spread = (
        LinearMultiSVC(machine="cs", C=4, fit_intercept=False, n_jobs=n_jobs).fit(rows, y)
        for rows, n_jobs in [(X, 2), (in_halves(X), 1)]
    )
    assert_same_optimum(local, spread)
    for model in (local, spread):
        assert model.objective_ == pytest.approx(
            objective("cs", model.coef_, X, y.astype(int) - 1, 4)
        )
        assert model.objective_ * (1 - model.duality_gap_) <= 5952.7  # LIBLINEAR reaches that
        assert model.score(test_X, test_y) == pytest.approx(0.944, abs=0.002)


@pytest.mark.acceptance
@pytest.mark.filterwarnings("ignore:.*large graph")
def test_news20_on_workers_that_each_hold_half_the_classes(client, data_dir):
    X, y, test_X, test_y = read_text(data_dir / "news20_bydate")
    weighting = TfidfTransformer().fit(X)
    X = weighting.transform(X)
    model = LinearMultiSVC(machine="ww", C=2).fit(in_halves(X), y)
    assert_same_optimum(model, LinearMultiSVC(machine="ww", C=2).fit(X, y))
    assert model.score(weighting.transform(test_X), test_y) > 0.8
