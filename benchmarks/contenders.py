"""MarginBoost and its peers behind one interface, each through its own fastest route."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import catboost
import lightgbm
import xgboost
from sets import Split

from distmargin import MarginBoostClassifier

Settings: TypeAlias = dict[str, Any]
# Called after each round, with the test error if that is watched. Returning true ends the fit.
Observer: TypeAlias = Callable[[float | None], bool]


class Contender(ABC):
    @abstractmethod
    def fit(
        self, data: Split, settings: Settings, rounds: int, threads: int, observe: Observer,
        watch: bool = False,
    ) -> Any:  # fmt: skip
        """Train from rows in memory, binning included. `watch` scores the test rows each round."""

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X)

    def first(self, model: Any, rounds: int) -> Any:
        """The model of the first rounds."""
        return model[:rounds]

    def save(self, model: Any, path: str) -> None:
        model.save_model(path)

    def file_bytes(self, model: Any) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.save(model, path := f"{folder}/model.ubj")
            return Path(path).read_bytes()


def racer(rounds: int, settings: Settings) -> Settings:
    """MarginBoost's parameters in a race: so many rounds, on every row unless the settings say."""
    fixed = {"early_stopping": False, "subsample": 1.0, "category_penalty": 1.0}
    return {"n_estimators": rounds, "ignored_features": None, **fixed, **settings}


class MarginBoost(Contender):
    def fit(
        self, data: Split, settings: Settings, rounds: int, threads: int, observe: Observer,
        watch: bool = False,
    ) -> Any:  # fmt: skip
        model = MarginBoostClassifier(
            n_jobs=threads,
            verbose=False,
            callbacks=[lambda progress: observe(progress.metrics.get("validation_error"))],
            **racer(rounds, settings),
        )
        return model.fit(data.X, data.y, eval_set=data[2:] if watch else None)

    def first(self, model: Any, rounds: int) -> Any:
        return model.truncated(rounds)

    def save(self, model: Any, path: str) -> None:
        model.save(path)


class LightGBM(Contender):
    def fit(
        self, data: Split, settings: Settings, rounds: int, threads: int, observe: Observer,
        watch: bool = False,
    ) -> Any:  # fmt: skip
        fixed = {"objective": "multiclass", "num_class": data.y.max() + 1, "metric": "multi_error"}
        if data.y.max() == 1:
            fixed = {"objective": "binary", "metric": "binary_error"}
        parameters = {**fixed, "num_threads": threads, "verbose": -1, **settings}
        rows = lightgbm.Dataset(data.X, data.y, params=parameters)
        booster = lightgbm.Booster(parameters, rows)
        if watch:
            booster.add_valid(
                rows.create_valid(data.X_test, data.y_test, params=parameters), "test"
            )
        for _ in range(rounds):
            booster.update()
            if observe(booster.eval_valid()[0][2] if watch else None):
                break
        return booster

    def first(self, model: Any, rounds: int) -> Any:
        return lightgbm.Booster(model_str=model.model_to_string(num_iteration=rounds))

    def predict(self, model: Any, X: Any) -> Any:
        scores = model.predict(X, raw_score=True)
        return scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)


class XGBoost(Contender):
    def fit(
        self, data: Split, settings: Settings, rounds: int, threads: int, observe: Observer,
        watch: bool = False,
    ) -> Any:  # fmt: skip
        fixed = {"objective": "multi:softmax", "num_class": data.y.max() + 1, "nthread": threads}
        if data.y.max() == 1:
            fixed = {"objective": "binary:logistic", "nthread": threads}
        options = {"max_bin": settings.get("max_bin", 256), "nthread": threads}
        rows = xgboost.QuantileDMatrix(data.X, data.y, **options)
        test = [xgboost.DMatrix(data.X_test, nthread=threads)] if watch else []
        booster = xgboost.Booster({**fixed, **settings}, [rows, *test])
        for number in range(rounds):
            booster.update(rows, number)
            if observe((booster.predict(test[0]).round() != data.y_test).mean() if watch else None):
                break
        return booster

    def predict(self, model: Any, X: Any) -> Any:
        return model.inplace_predict(X).round()


class CatBoost(Contender):
    def fit(
        self, data: Split, settings: Settings, rounds: int, threads: int, observe: Observer,
        watch: bool = False,
    ) -> Any:  # fmt: skip
        class Callback:
            def after_iteration(self, info: Any) -> bool:
                error = 1 - info.metrics["validation"]["Accuracy"][-1] if watch else None
                return not observe(error)

        model = catboost.CatBoostClassifier(
            iterations=rounds,
            loss_function="MultiClass",
            eval_metric="Accuracy" if watch else None,
            use_best_model=False,
            thread_count=threads,
            allow_writing_files=False,
            verbose=False,
            **settings,
        )
        test = (data.X_test, data.y_test) if watch else None
        return model.fit(data.X, data.y, eval_set=test, callbacks=[Callback()])

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X).ravel()


CONTENDERS: dict[str, Contender] = {
    each.__name__: each() for each in (MarginBoost, LightGBM, XGBoost, CatBoost)
}
