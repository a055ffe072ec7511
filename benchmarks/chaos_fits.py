"""The fits of `chaos.py`. Importing this runs each once, so forked workers hold their kernels."""

import gc
import warnings
from typing import Any

from simulator import in_process
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

import distmargin

N_WORKERS = 3

TREES: dict[str, Any] = {"max_leaf_nodes": 12, "subsample": 0.8, "early_stopping": True}
MODELS = {
    "MarginBoost, defaults": distmargin.MarginBoostClassifier(),
    "Regressor, tuned": distmargin.BoostedRegressor(n_estimators=10),
    "MarginBoost": distmargin.MarginBoostClassifier(n_estimators=12, **TREES),
    "GentleBoost": distmargin.GentleBoostClassifier(n_estimators=4, **TREES),
    "AdaBoost.ME": distmargin.AdaBoostMEClassifier(n_estimators=12, **TREES),
    "AdaBoost.ML": distmargin.AdaBoostMLClassifier(n_estimators=8, **TREES),
    "AdaBoost.MH": distmargin.AdaBoostMHClassifier(n_estimators=4, **TREES),
    "SVM, Newton": distmargin.LinearMultiSVC(solver="newton", tol=1e-4),
    "SVM, descent": distmargin.LinearMultiSVC(solver="bcd", C=0.01),
}
TURNS = [*MODELS, *list(MODELS)[1:]]  # the default fit costs about as much as all the others


def rows(seed: int) -> Any:
    return make_classification(600, 6, n_informative=4, n_classes=3, random_state=seed)


warnings.simplefilter("ignore", ConvergenceWarning)  # the trees are small on purpose
X, y = rows(0)
for model in MODELS.values():
    clone(model.set_params(verbose=False, n_jobs=1)).fit(in_process(X, y, N_WORKERS), "label")
gc.freeze()  # or a worker's collector would copy every page that it has inherited
