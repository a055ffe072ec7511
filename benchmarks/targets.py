"""Numbers, counts, quantiles and sets of labels with no arguments, against three libraries.

Each fit has one thread. The peers get a timestamp as a number, an hour and a weekday.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sets
from defaults import CAREFUL
from sklearn import metrics
from threadpoolctl import threadpool_limits
from timing import Stopwatch, header, row

Predict = Callable[[Any], Any]


class Job(NamedTuple):
    folder: str
    target: str | None  # None for the columns that begin with "label_"
    loss: str
    quantile: float = 0.5


JOBS = {
    "bike_hourly": Job("bike_hourly", "label", "squared_error"),
    "price": Job("diamonds_cut", "price", "squared_error"),
    "rings": Job("abalone", "label", "squared_error"),
    "be_claims": Job("be_claims", "label", "poisson"),
    "price_0.1": Job("diamonds_cut", "price", "quantile", 0.1),
    "price_0.9": Job("diamonds_cut", "price", "quantile", 0.9),
    "emotions": Job("emotions_multilabel", None, "log_loss"),
}


def load(job: Job) -> sets.Split:
    """Rows with a time are split by it. An exposure stays in X, as its logarithm."""
    folder = sets.data_folder() / job.folder
    if job.target is None:
        train, test = (pd.read_parquet(folder / f"{side}.parquet") for side in ("train", "test"))
        names = list(train.filter(like="label_"))
        X, X_test = train.drop(columns=names), test.drop(columns=names)
        return sets.Split(X, train[names].to_numpy(), X_test, test[names].to_numpy())
    X = pd.read_parquet(folder / "all.parquet")
    y = X.pop(job.target).to_numpy(float)
    is_test = sets.drawn(len(X), 0.3, seed=0)
    if "time" in X:
        is_test = (X["time"].rank(pct=True) > 0.7).to_numpy()
    if "exposure" in X:
        X["exposure"] = np.log(X["exposure"])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "datetime"]), "category"))
    return sets.Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def _ours(job: Job, X: Any, y: Any) -> Predict:
    from distmargin import BoostedRegressor, MarginBoostClassifier

    if job.loss == "log_loss":
        return MarginBoostClassifier(n_jobs=1, verbose=False).fit(X, y).predict_proba
    model = BoostedRegressor(loss=job.loss, quantile=job.quantile, n_jobs=1, verbose=False)
    context = {"times": "time", "init_score": "exposure"}
    return model.fit(X, y, **{key: name for key, name in context.items() if name in X}).predict


def _prepared(X: Any) -> tuple[Any, Any]:
    """The columns for a peer, and the scores to start from."""
    if "time" in X:
        when = X["time"].dt
        X = X.assign(time=X["time"].astype("int64"), hour=when.hour, weekday=when.weekday)
    return X.drop(columns="exposure", errors="ignore"), X.get("exposure")


def _first_scores(y: Any, offsets: Any) -> Any:
    """Given offsets, the peers no longer begin at the mean, so they are told it."""
    level = 0 if offsets is None else np.log(y.sum() / np.exp(offsets).sum())
    return lambda given: None if given is None else given.to_numpy() + level


def _lightgbm(job: Job, X: Any, y: Any, is_careful: bool = False) -> Predict:
    import lightgbm

    names = {"squared_error": "l2", "log_loss": "binary"}
    parameters = {"objective": names.get(job.loss, job.loss), "num_threads": 1, "verbose": -1}
    parameters["alpha"] = job.quantile
    X, offsets = _prepared(X)
    first = _first_scores(y, offsets)

    def rows(some: Any, **options: Any) -> Any:
        given = None if offsets is None else first(offsets[some])
        return lightgbm.Dataset(X[some], y[some], init_score=given, **options)

    if is_careful:
        held = sets.drawn(len(y), 0.1, seed=0)
        # Its cap on a leaf's step is in log-odds, and would cripple a regression.
        parameters |= CAREFUL | {"max_delta_step": 2 * (job.loss == "log_loss")}
        training, stop = rows(~held), lightgbm.early_stopping(50, verbose=False)
        validation = rows(held, reference=training)
        booster = lightgbm.train(parameters, training, 1000, [validation], callbacks=[stop])
    else:
        booster = lightgbm.train(parameters, rows(np.ones(len(y), bool)), 100)

    def predict(new: Any) -> Any:
        new, given = _prepared(new)
        return booster.predict(new, num_threads=1) * (1 if given is None else np.exp(first(given)))

    return predict


def _xgboost(job: Job, X: Any, y: Any) -> Predict:
    import xgboost

    options: dict[str, dict[str, Any]] = {
        "squared_error": {},
        "poisson": {"objective": "count:poisson"},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": job.quantile},
        "log_loss": {"objective": "binary:logistic"},
    }
    X, offsets = _prepared(X)
    first, model = _first_scores(y, offsets), xgboost.XGBRegressor(n_jobs=1, **options[job.loss])
    model.set_params(enable_categorical=True).fit(X, y, base_margin=first(offsets))
    return lambda new: model.predict(_prepared(new)[0], base_margin=first(_prepared(new)[1]))


def _catboost(job: Job, X: Any, y: Any) -> Predict:
    import catboost

    names = {"squared_error": "RMSE", "poisson": "Poisson", "log_loss": "Logloss"}
    loss = names.get(job.loss, f"Quantile:alpha={job.quantile}")
    X, offsets = _prepared(X)
    first, categories = _first_scores(y, offsets), list(X.select_dtypes("category"))
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    model = catboost.CatBoost({"loss_function": loss, **options})
    model.fit(X, y, cat_features=categories, baseline=first(offsets))

    def predict(new: Any) -> Any:
        new, given = _prepared(new)
        raw = model.predict(new, thread_count=1)
        if job.loss == "log_loss":
            return 1 / (1 + np.exp(-raw))
        return raw if given is None else np.exp(raw + first(given))

    return predict


FITS: dict[str, Callable[[Job, Any, Any], Predict]] = {
    "ours": _ours,
    "careful": functools.partial(_lightgbm, is_careful=True),
    "LightGBM": _lightgbm,
    "XGBoost": _xgboost,
    "CatBoost": _catboost,
}


class Score(NamedTuple):
    loss: float
    seconds: float  # of CPU
    check: str  # what else the predictions must get right


def _fit(job: Job, library: str, X: Any, y: Any) -> Predict:
    """A peer gets a model for each label."""
    if y.ndim == 1 or library == "ours":
        return FITS[library](job, X, y)
    models = [FITS[library](job, X, each) for each in y.T]
    return lambda new: np.column_stack([predict(new) for predict in models])


def score(name: str, library: str) -> Score:
    job = JOBS[name]
    X, y, X_test, y_test = load(job)
    with threadpool_limits(1):
        if library != "CatBoost":  # imports and kernels, which its own time dwarfs
            _fit(job, library, X[:: len(X) // 300], y[:: len(X) // 300])
        started = time.process_time()
        predict = _fit(job, library, X, y)
        seconds, found = time.process_time() - started, predict(X_test)
    if job.loss == "poisson":
        total = f"{found.sum() / y_test.sum():.1%} of the claims"
        return Score(metrics.mean_poisson_deviance(y_test, found), seconds, total)
    if job.loss == "quantile":
        loss = metrics.mean_pinball_loss(y_test, found, alpha=job.quantile)
        return Score(loss, seconds, f"{np.mean(y_test <= found):.1%} at or below")
    if job.loss == "log_loss":
        return Score(metrics.log_loss(y_test.ravel(), found.ravel()), seconds, "")
    return Score(metrics.root_mean_squared_error(y_test, found), seconds, "")


def table(names: list[str]) -> str:
    losses = {"squared_error": "RMSE", "poisson": "deviance", "quantile": "pinball"}
    lines = [header("Target", "Loss", "Ours", *[*FITS][1:], "Seconds", "Careful's", "Ours has")]
    for name in names:
        scores = {library: score(name, library) for library in FITS}
        figures = (f"{each.loss:.4g}" for each in scores.values())
        seconds = (f"{scores[each].seconds:.2g}" for each in ("ours", "careful"))
        loss = losses.get(JOBS[name].loss, "log loss")
        lines.append(row(f"`{name}`", loss, *figures, *seconds, scores["ours"].check))
    return "\n".join(lines)


def targets(_: Stopwatch) -> Iterator[str]:
    """Other targets than classes, with defaults, on one thread each"""
    yield table(list(JOBS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=JOBS, metavar="TARGET")
    print(table(parser.parse_args().names))
