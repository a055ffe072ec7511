"""The parameters and methods that the five boosters share."""

import copy
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.fitting.events import Setup
from distmargin.boosting.fitting.saved_setup import export_setup, read_setup
from distmargin.boosting.fitting.state import BoostingState
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.explaining import LeafNumbers, TreeContributions
from distmargin.boosting.model.gains import Gains
from distmargin.boosting.model.trees_frame import trees_frame
from distmargin.boosting.settings import MAX_LEAVES, Auto, BoostingParams, StopReason
from distmargin.boosting.validation.eval_metric import METRICS
from distmargin.compute.threads import Threads
from distmargin.data.one_row import Row
from distmargin.data.part import Part
from distmargin.data.table import Table
from distmargin.engines.choice import is_lazy
from distmargin.engines.supervisor import Callback
from distmargin.estimators.base import (
    BaseClassifier,
    check_warm_rounds,
    continued_history,
    evaluation_part,
)
from distmargin.estimators.predictor import Labels, Scorer
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.model_file import ModelFile, PathLike, require
from distmargin.trees.binning.edges import MAX_BINS

SHARED_DOCUMENTATION = """
    Parameters
    ----------
    n_estimators : int or "auto"
        The most boosting rounds. Only MarginBoost takes "auto", here and for `learning_rate`,
        `l2_regularization`, `max_features`, `subsample` and `validation_fraction`.

        With "auto" it rehearses on held-out rows to choose the rounds, the rate and a scale that
        calibrates its probabilities, and then trains on every row. With an `eval_set`, with
        `early_stopping=True` or from a million rows on, it stops early instead, within 1,000
        rounds, and fits the scale to the validation rows. Either way its scores begin at the
        logarithms of the classes' shares. With `early_stopping=False`, or under 64 rows, "auto"
        is 200. A number means no rehearsal and no scale, and the scores begin at zero.
    learning_rate : float or "auto"
        The factor on every tree's values. MarginBoost overshoots above 0.5. "auto" is 0.15, or
        after a rehearsal the rate between 0.05 and 0.15 that comes nearest to 130 rounds. It is
        halved with two classes, whose margin moves twice as far as either score.
    max_leaf_nodes : int, "auto", "n_classes" or None
        The most leaves of a tree, which grows best first. None allows 2**20, the limit.

        "auto" grows a pilot tree on three quarters of the rows. Its *full* size fits them, up to
        16,384 leaves (fewer beyond 128 classes), and its *best* size best predicts the other
        quarter. With m classes, GentleBoost takes full / 6 but at least 64, AdaBoost.ME and ML
        full / 3 but at least m, and AdaBoost.MH full / 2m but at least 2. MarginBoost takes
        best / 3, or twice that on wide dense data. Its floor is 8 leaves on very noisy data, and
        on clean data half the square root of the rows, between 16 and 64.
    max_depth : int or None
        The most splits between the root and a leaf.
    min_leaf_weight : float
        The least curvature (MarginBoost and GentleBoost) or boosting weight of a leaf. Boosting
        weights are normalised to the total of the sample weights.
    l2_regularization : float or "auto"
        Added to a leaf's weight or curvature wherever that divides. A split among more than eight
        categories also loses this much gain for each further one. "auto" begins at a hundredth of
        the rows, between 1 and 15, and falls with the square of the training loss: to 0.03 if the
        fit chooses its rounds, and otherwise to 1.
    max_bins : int or "auto"
        The most bins of a feature, up to 255. Missing values have one more. Bins have about equal
        weight, in a sample of 4,096 to 65,536 distinct rows. Very wide data gets fewer, to keep
        one histogram near 128 MiB.

        "auto" is 255, or 63 for numeric columns with under 10,000 rows. In rows of about 90 or
        more non-zero cells, a numeric column gets 15 unless it has 3% of the gain in a trial of
        two rounds. Beyond 4,096 columns, as in text, one gets at most an edge for every eight
        non-zero cells, which leaves out the rarest words.
    max_features : float or "auto"
        The chance that a feature is drawn at a node. The others are tried if those cannot split it.
        "auto" is 0.4. In rows of about 90 or more non-zero cells, it instead draws columns for each
        tree, favouring those that earlier trees used. That share is 3.5 over the square root of a
        row's cells, and each node sees 0.9 of them. On such data a number is much slower.
    subsample : float or "auto"
        The share of rows on which each tree grows. MarginBoost draws rows in proportion to their
        loss and weights them to undo the bias, so hard rows always shape the tree; its leaves'
        values use all rows. The others draw uniformly. "auto" is 0.5 from 20,000 rows on if the fit
        chooses its rounds, and otherwise 1.
    early_stopping : bool or "auto"
        Whether to stop when validation stops improving, and go back to its last improvement. With a
        number for `n_estimators`, "auto" does so with an `eval_set`, with a named `eval_metric`, or
        from 10,000 rows on. MarginBoost waits for 100,000 rows if its automatic size is over 64
        leaves, since such data gains more from training on every row. A fixed `max_leaf_nodes`
        loses that exception, so set this yourself when you compare tree sizes.
    validation_fraction : float or "auto"
        The share of rows held out, if there is no `eval_set`. "auto" is 0.1, or up to 0.2 in a
        rehearsal on small data.
    n_iter_no_change : int
        The rounds to wait for an improvement in `eval_metric`.
    eval_metric : str or callable
        What early stopping follows, which `history_` has as "validation_NAME". With "auto", a new
        low in either the error or the log loss is progress, and a rehearsal follows the log loss.

        The names are "error", "log_loss" (of probabilities raised to at least 1e-15),
        "balanced_error", "macro_f1" and "auc" (one against the rest, over the classes that have
        validation rows). Rows count by their sample weight times their class weight. For "auc",
        each worker receives up to 20 bytes a round for each validation row.

        Your own is `f(class_positions, probabilities)`, and returns a loss for each row that
        depends on that row alone. The metric is their weighted mean. For a metric that is no mean,
        pass an object that returns several numbers for each row, and whose method `finish(means)`
        turns their means into the metric. Its attributes `name` and `greater_is_better` are
        optional. Files keep only the name, so a loaded model needs `set_params` to fit again, and
        a checkpoint cannot tell two metrics of one name apart.

        A fit keeps a named or own metric's best round, the first of equals, even if it runs to
        `n_estimators`. With `early_stopping=False` and an `eval_set`, the metric is only recorded.
    categorical_features : list of names, positions or booleans, or None
        Columns to treat as categories, beside the string and category columns.
    class_weight : dict, "balanced" or None
        Factors on the sample weights of each class. "balanced" gives every class the same total.
    warm_start : bool
        Whether `fit` adds rounds to the fitted model, until it has `n_estimators` in all. It keeps
        the classes, the bins, the added columns, the automatic tree size and the scale. Early
        stopping never removes the rounds that it began with.

        Under `early_stopping="auto"` it holds rows out only if every earlier round was validated.
        They are the same rows if you keep `random_state` and `validation_fraction`. Validation on
        rows that earlier trees were trained on gives figures that are too good.
    random_state : int or None
        Seeds the validation split and the draws of rows and features. None takes a fresh seed.
    n_jobs : int or None
        Threads in this process or on each worker. None and -1 are all of them.
    verbose : bool or None
        Whether to show progress on standard error. None shows it once a fit has run for five
        seconds.
    callbacks : list of callables or None
        Called on the driver after each round with a frozen record of `round`, `metrics` and
        `seconds`. One that returns true ends the fit at that round.
    checkpoint : path, fsspec URL or None
        A file that keeps the fit's progress. The same call resumes from it, and `seconds` then
        includes the earlier run's. Other data or parameters are refused.

    Attributes
    ----------
    classes_ : array of shape (m,)
        The sorted labels.
    n_estimators_ : int
        The rounds in the model.
    max_leaf_nodes_ : int
        What `max_leaf_nodes` came to.
    learning_rate_ : float
        What `learning_rate` came to.
    stop_reason_ : str
        Why the fit ended:

        - "max_rounds": it ran `n_estimators` rounds.
        - "early_stopping": validation stopped improving, in the fit or in its rehearsal.
        - "perfect_fit": an AdaBoost tree made no error, or MarginBoost's loss fell below 1e-7.
        - "no_progress": a tree was no better than guessing, or had no split and no gain.
        - "callback": a callback returned true.
    history_ : DataFrame
        One row for each round that ran, with `round`, `train_loss` (the booster's own loss) and
        `seconds`. Validation adds `validation_error` and `validation_log_loss`. After a rehearsal,
        those are its figures at the same point.
    feature_importances_ : array of shape (p,)
        Each input column's share of the splits' total gain.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : array of shape (p,)
        Their names, if all are strings.
"""


@dataclass(frozen=True)
class _Probabilities:
    model: BoostedModel

    def scores(self, table: Table, threads: Threads) -> Array:
        return self.model.probabilities(table, threads)

    def row_scores(self, row: Row) -> Array:
        return self.model.row_probabilities(row)


@dataclass(kw_only=True, repr=False, eq=False)
class BoostedTrees(BaseClassifier):
    """A dataclass, so that a booster restates only the defaults that differ."""

    n_estimators: int | Auto = 200
    learning_rate: float | Auto = 1.0
    max_leaf_nodes: int | Literal["auto", "n_classes"] | None = "auto"
    max_depth: int | None = None
    min_leaf_weight: float = 0.0
    l2_regularization: float | Auto = 0.0
    max_bins: int | Auto = "auto"
    max_features: float | Auto = 1.0
    subsample: float | Auto = 1.0
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = 0.1
    n_iter_no_change: int = 20
    eval_metric: str | Callable[[Array, Array], Any] = "auto"
    categorical_features: Any = None
    class_weight: Any = None
    warm_start: bool = False
    random_state: int | None = 0
    n_jobs: int | None = None
    verbose: bool | int | None = None
    callbacks: Sequence[Callback] | None = None
    checkpoint: PathLike | None = None

    _algorithm: ClassVar[type[Booster]]
    _streams = True
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseClassifier._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, 1e6, closed="right")],
        "max_leaf_nodes": [
            Interval(Integral, 2, MAX_LEAVES, closed="both"),
            StrOptions({"auto", "n_classes"}),
            None,
        ],
        "max_depth": [Interval(Integral, 1, None, closed="left"), None],
        "min_leaf_weight": [Interval(Real, 0, None, closed="left")],
        "l2_regularization": [Interval(Real, 0, None, closed="left")],
        "max_bins": [Interval(Integral, 2, MAX_BINS, closed="both"), StrOptions({"auto"})],
        "max_features": [Interval(Real, 0, 1, closed="right")],
        "subsample": [Interval(Real, 0, 1, closed="right")],
        "early_stopping": ["boolean", StrOptions({"auto"})],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "eval_metric": [StrOptions({"auto", *METRICS}), callable],
    }

    # Groups that scikit-learn routes to a splitter must not leak across our own folds either.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train where the rows are: in this process, on the current Dask client or on Spark.

        Parameters
        ----------
        X : array, frame, Arrow table, sparse matrix, Dask collection or Spark frame
            The rows, of shape (n, p).
        y : array of shape (n,) or str
            The labels, or the name of their column in `X`.
        sample_weight : array of shape (n,), str or None
            The rows' weights, or the name of their column in `X`.
        groups : array of shape (n,), str or None
            Each row's group, such as its customer, or the name of their column in `X`, which stays
            a feature. Validation holds out whole groups.
        times : array of shape (n,), str or None
            Each row's time, as a number, a date or ISO 8601 text, or the name of their column in
            `X`, which stays a feature. Validation holds out the latest rows.
        eval_set : (X, y) or (X, y, sample_weight), or None
            Rows to score after each round, and to stop early on.
        X_val, y_val, sample_weight_val : as X, y and sample_weight, or None
            `eval_set` in the form that a Pipeline's `transform_input` can transform.
        """
        self._validate_params()
        continues = self.warm_start and self.__sklearn_is_fitted__()
        state = (
            self._fitted_state() if continues else BoostingState(self._algorithm, self._params())
        )
        n_earlier = state.n_rounds
        max_rounds = None if self.n_estimators == "auto" else self.n_estimators
        evaluation = evaluation_part(eval_set, X_val, y_val, sample_weight_val)
        history, _ = self._train(
            state, max_rounds, Part(X, y, sample_weight, groups, times), evaluation
        )
        assert state.setup is not None
        gains = self._gains.then(state.gains()) if continues else state.gains()
        if continues:
            history = continued_history(self.history_, n_earlier, history)
        self._adopt(state.setup.schema, history)
        self._keep(state.setup, state.model(), gains)
        self.stop_reason_ = state.ending.reason if state.ending else "callback"
        for message in state.ending.warnings if state.ending else ():
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Probabilities by the loss's link, shape (n, m). Lazy on Dask and Spark."""
        self._check_fitted()
        return self._predict(X, np.asarray, "probability", _Probabilities(self._model))

    def predict_contributions(self, X: Any) -> Any:
        """Each column's part of `decision_function`, by exact path-dependent TreeSHAP.

        The shape is (n, p + 1, m), or (n, p + 1) with two classes, where a positive part favours
        `classes_[1]`. The last of the p + 1 is the base value: the weighted mean score of the
        training rows. A derived column's part goes in halves to its two sources, and that of a
        large category's statistics to their column.

        Returns
        -------
        contributions : array, Dask collection or Spark frame
            For rows in memory a float64 array, dense even if `X` is sparse. On Dask and Spark it is
            lazy. A Dask frame's columns are named "COLUMN:CLASS", or "COLUMN" with two classes, and
            the base value's column is "(base)". A Spark frame gains the array column
            "contributions", whose entry `j * m + c` is for column j and class c.
        """
        check_is_fitted(self)
        return self._contributions(X, TreeContributions(self._model))

    def apply(self, X: Any) -> Any:
        """Each row's `leaf` in each `tree` of `trees_frame`, shape (n, trees).

        It is lazy on Dask, and on Spark it adds the column "leaves".
        """
        check_is_fitted(self)
        trees = range(self._model.round_starts[-1])
        return self._predict_columns(X, LeafNumbers(self._model), "leaves", lambda: trees, np.int32)

    def trees_frame(self) -> pd.DataFrame:
        """A row for each node. The leaves that a row of data reaches add up to its margins.

        | Column | Meaning |
        |---|---|
        | `round`, `tree` | Rounds count from 1 and trees from 0. A round can have several trees |
        | `node`, `depth` | The root is 0 in both. Splits come in the order chosen, then leaves |
        | `weight` | Of the training rows that reach the node; NaN in files before format 3 |
        | `feature` | The column of a split, which may be one that the model added |
        | `threshold` | A number goes left if it is at most this. Times count in days |
        | `categories` | The list of those that go left, if the column is categorical |
        | `missing_left` | Whether missing values and unseen categories go left |
        | `left`, `right` | The children's `node` |
        | `leaf` | A leaf's number, as `apply` gives it |
        | `value_CLASS` | What a leaf adds to that class's margin |
        """
        check_is_fitted(self)
        return trees_frame(self._model, self._schema)

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        check_is_fitted(self)
        labels = Labels(self.classes_)
        if is_lazy(X):
            for n_rounds in range(1, self.n_estimators_ + 1):
                yield self._predict(X, labels, "prediction", self._model.first(n_rounds))
        else:
            table = self._schema.table(self._schema.align(X, type(self).__name__))
            with self._local_threads() as threads:
                yield from map(labels, self._model.staged_sums(table, threads))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round."""
        check_is_fitted(self)
        if is_lazy(X):
            for n_rounds in range(1, self.n_estimators_ + 1):
                scorer = _Probabilities(self._model.first(n_rounds))
                yield self._predict(X, np.asarray, "probability", scorer)
        else:
            table = self._schema.table(self._schema.align(X, type(self).__name__))
            with self._local_threads() as threads:
                yield from self._model.staged_probabilities(table, threads)

    def truncated(self, n_rounds: int) -> Self:
        """A copy of the model as it was after `n_rounds` rounds, with the same parameters.

        It has that round's `history_` and `feature_importances_`. A model from a file before
        format 3 keeps the importances of the whole fit.
        """
        check_is_fitted(self)
        if not (isinstance(n_rounds, int | np.integer) and 1 <= n_rounds <= self.n_estimators_):
            raise ValueError(
                f"n_rounds is {n_rounds!r}, but the model has {self.n_estimators_} rounds. Pass a "
                "whole number from 1 to that."
            )
        short, model = copy.copy(self), self._model.first(int(n_rounds))
        short._keep(self._setup, model, self._gains.first(n_rounds, model.added))
        short.history_ = self.history_[self.history_["round"] <= n_rounds].copy()
        if n_rounds < self.n_estimators_:
            short.stop_reason_ = "max_rounds"
        return short

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        return np.asarray(self._gains.totals / (self._gains.totals.sum() or 1))

    @property
    def _scorer(self) -> Scorer:
        return self._model

    def _params(self) -> BoostingParams:
        given = {
            each.name: copy.deepcopy(getattr(self, each.name))
            for each in fields(BoostingParams)
            if hasattr(self, each.name)
        }
        if self.random_state is None:
            given["random_state"] = secrets.randbits(63)
        # NumPy's scalars, as a grid search passes them, would overflow or compile more kernels.
        return BoostingParams(
            **{k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        )

    def _fitted_state(self) -> BoostingState:
        check_warm_rounds(self.n_estimators, self.n_estimators_)
        return BoostingState(
            self._algorithm,
            self._params(),
            self._setup,
            self._model.rounds(),
            self._model.scales.tolist(),
            was_validated="validation_error" in self.history_.dropna(axis=1),
        )

    def _keep(self, setup: Setup, model: BoostedModel, gains: Gains) -> None:
        self._setup, self._model, self._gains = setup, model, gains
        self.n_estimators_, self.max_leaf_nodes_ = model.n_rounds, setup.max_leaves
        self.learning_rate_ = setup.learning_rate

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        decided, arrays = export_setup(self._setup)
        return (
            {**decided, "stop_reason": self.stop_reason_, "max_leaf_nodes": self.max_leaf_nodes_},
            {**arrays, **self._model.arrays(), **self._gains.arrays()},
        )

    def _restore(self, fitted: dict[str, Any], file: ModelFile) -> None:
        schema, max_leaves = self._schema, fitted["max_leaf_nodes"]
        model = BoostedModel.read(file, schema, self._algorithm, self._params())
        setup = read_setup(fitted, file, schema, model, max_leaves, self.learning_rate)
        self._keep(setup, model, Gains.read(file, self.n_features_in_, model.added))
        self.stop_reason_ = fitted["stop_reason"]
        require(self.stop_reason_ in get_args(StopReason), "the stop reason is unknown")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
