"""Early stopping on a named metric, and going back to an earlier round."""

import zipfile

import numpy as np
import pytest
from samples import mixed_frame, numbers, on_ranks, slanted
from sklearn import metrics

import distmargin
from distmargin import AdaBoostMHClassifier, MarginBoostClassifier

FRAME = mixed_frame(1500).iloc[:, [*range(6), -1]].assign(w=np.linspace(0.1, 3, 1500))


def area(y, p, w):
    if p.shape[1] == 2:
        return metrics.roc_auc_score(y, p[:, 1], sample_weight=w)
    return metrics.roc_auc_score(y, p, sample_weight=w, multi_class="ovr")


def brier(y, p):
    return ((p - np.eye(p.shape[1])[y]) ** 2).sum(axis=1)


class FirstClassF2:
    name, greater_is_better = "f2", True

    def __call__(self, y, p):
        said = p.argmax(axis=1) == 0
        return np.column_stack([said & (y == 0), said, y == 0])

    def finish(self, means):
        both, said, true = means
        return 5 * both / (4 * true + said)


ORACLES = {
    "error": lambda y, p, w: metrics.zero_one_loss(y, p.argmax(1), sample_weight=w),
    "log_loss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "balanced_error": lambda y, p, w: (
        1 - metrics.balanced_accuracy_score(y, p.argmax(1), sample_weight=w)
    ),
    "macro_f1": lambda y, p, w: metrics.f1_score(y, p.argmax(1), average="macro", sample_weight=w),
    "auc": area,
    "average_precision": lambda y, p, w: metrics.average_precision_score(
        y, p[:, 1] if p.shape[1] == 2 else p, sample_weight=w
    ),
    "brier": lambda y, p, w: metrics.brier_score_loss(y, p, sample_weight=w, scale_by_half=False),
    "f2": lambda y, p, w: metrics.fbeta_score(y == 0, p.argmax(1) == 0, beta=2, sample_weight=w),
}
OWN = {"brier": brier, "f2": FirstClassF2()}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ORACLES)
def test_each_metric_is_scikit_learns_and_its_best_round_is_kept(name, n_classes):
    held = *numbers(400, n_classes, seed=1), np.random.default_rng(0).uniform(0.1, 3, 400)
    model = MarginBoostClassifier(
        n_estimators=25, learning_rate=0.5, n_iter_no_change=30, eval_metric=OWN.get(name, name)
    ).fit(*numbers(300, n_classes), eval_set=held)
    curve = model.history_[f"validation_{name}"]
    wanted = curve if name in ("macro_f1", "auc", "average_precision", "f2") else -curve
    if name in ("auc", "average_precision"):
        loss = model.history_["validation_log_loss"]
        wanted = wanted.where(loss[0] - loss >= 0.95 * (loss[0] - loss.min()))
    best = wanted.argmax()
    assert (model.n_estimators_, len(curve)) == (best + 1, 25)
    # The first rounds have few distinct scores, and so many ties.
    expected = [ORACLES[name](held[1], p, held[2]) for p in model.staged_predict_proba(held[0])]
    np.testing.assert_allclose(curve[: best + 1], expected, rtol=1e-10)


@pytest.mark.parametrize("n_estimators", [100, "auto"])
@pytest.mark.parametrize("name", ["macro_f1", "auc", "f2"])
def test_a_fit_stops_in_the_same_round_on_any_layout(name, n_estimators):
    def fit(data):
        model = MarginBoostClassifier(
            n_estimators=n_estimators, eval_metric=OWN.get(name, name), n_iter_no_change=3
        )
        if n_estimators == "auto":
            model.set_params(learning_rate=0.3, validation_fraction=0.5)
        model.fit(data, "label", "w")
        assert model.stop_reason_ == "early_stopping"
        if n_estimators != "auto":
            assert model.history_[f"validation_{name}"].argmax() + 1 == model.n_estimators_
        return model.history_.drop(columns="seconds").to_dict(), model.validation_

    assert fit(on_ranks(FRAME.sort_values("label"), 3, weights="w")) == fit(FRAME)


def test_another_link_and_a_fit_that_only_records():
    X, y = numbers(300, seed=1)
    model = AdaBoostMHClassifier(n_estimators=8, eval_metric="auc", early_stopping=False)
    model.fit(*numbers(), eval_set=(X, y))
    assert model.n_estimators_ == 8
    expected = area(y, model.predict_proba(X), None)
    assert model.history_["validation_auc"].iloc[-1] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n_estimators", [40, "auto"])
def test_an_own_metric_resumes_and_saves_without_its_code(tmp_path, n_estimators):
    def crash(progress):
        if progress.round == 3:
            raise KeyboardInterrupt

    X, y = numbers()
    options = {"n_estimators": n_estimators, "eval_metric": brier, "n_iter_no_change": 4}
    whole = MarginBoostClassifier(**options).fit(X, y)
    model = MarginBoostClassifier(**options, checkpoint=tmp_path / "fit", callbacks=[crash])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    model.set_params(callbacks=None).fit(X, y).save(tmp_path / "model")
    loaded = distmargin.load(tmp_path / "model")
    assert loaded.history_.drop(columns="seconds").equals(whole.history_.drop(columns="seconds"))
    np.testing.assert_array_equal(loaded.predict_proba(X), whole.predict_proba(X))
    names = zipfile.ZipFile(tmp_path / "model").namelist()
    assert all(name.endswith((".npy", ".json")) for name in names)
    with pytest.raises(ValueError, match=r"your own brier.*set_params"):
        loaded.fit(X, y)


@pytest.mark.parametrize(
    "metric", [lambda y, p: ("mine", 0.5, False), lambda p, dataset: dataset.get_label()]
)
def test_a_metric_in_another_librarys_form_is_shown_ours(metric):
    with pytest.raises(TypeError, match="one loss for each row"):
        MarginBoostClassifier(n_estimators=2, eval_metric=metric).fit(*numbers())


@pytest.mark.parametrize("name", ["auc", "average_precision"])
def test_a_ranking_metric_leaves_predictions_of_a_rare_class(name):
    y = np.arange(12_000) % 60 == 0
    X = np.random.default_rng(0).normal(size=(len(y), 3)) + 3.5 * y[:, None]
    for options in ({}, {"n_estimators": 200}):
        model = MarginBoostClassifier(eval_metric=name, **options).fit(X[:3000], y[:3000])
        assert model.predict(X[3000:])[y[3000:]].mean() > 0.7
    MarginBoostClassifier(eval_metric=name).fit(X[:200], y[:200])  # four rows of that class


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (metrics.log_loss, "one number for each row"),
        (lambda y, p: p, "finish"),
        (lambda y, p: np.full(len(y), np.nan), "NaN or infinity"),
        ("auc", "needs two classes"),
        ("f1", "macro_f1"),
    ],
)
def test_metrics_that_cannot_work_are_refused(metric, message):
    X, y = numbers()
    held = (X[y == 0], y[y == 0]) if metric == "auc" else (X, y)
    with pytest.raises(ValueError, match=message):
        MarginBoostClassifier(n_estimators=2, eval_metric=metric).fit(X, y, eval_set=held)


def test_a_truncated_model_is_the_shorter_fit(tmp_path):
    frame = slanted(2500)
    short = MarginBoostClassifier(n_estimators=3).fit(frame, "label")
    long = MarginBoostClassifier(n_estimators=5, warm_start=True).fit(frame, "label")
    long.set_params(n_estimators=8).fit(frame, "label").save(tmp_path / "model")
    cut = distmargin.load(tmp_path / "model").truncated(6).truncated(3)
    assert long.derived_features_
    np.testing.assert_array_equal(cut.predict_proba(frame), short.predict_proba(frame))
    np.testing.assert_allclose(cut.feature_importances_, short.feature_importances_, atol=1e-6)
    assert (cut.n_estimators_, len(cut.history_), long.truncated(2).n_estimators_) == (3, 3, 2)
    assert long.n_estimators_ == 8
    for wrong in (0, 9, 2.0):
        with pytest.raises(ValueError, match="has 8 rounds"):
            long.truncated(wrong)


def test_stages_keep_each_rounds_own_scale():
    X, y = numbers(noise=3)
    model = MarginBoostClassifier(learning_rate=0.5, eval_metric="error")
    model.fit(X, y, eval_set=(held := numbers(seed=1, noise=3)))
    stages = list(model.staged_predict_proba(held[0]))
    assert len(set(model._model.scales)) > 1
    for n_rounds, stage in enumerate(stages, 1):
        np.testing.assert_array_equal(stage, model.truncated(n_rounds).predict_proba(held[0]))
    losses = [metrics.log_loss(held[1], each) for each in stages]
    np.testing.assert_allclose(model.history_["validation_log_loss"][: len(losses)], losses)
