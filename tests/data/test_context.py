"""Groups, times and first scores stay with their rows, and mean the same in any type."""

import datetime as dt
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from context_samples import FRAME, NAMED, context_of, expected_context, labels_of
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate

from distmargin import MarginBoostClassifier
from distmargin.compute.comm.collective import Collective
from distmargin.data.part import Part, RankData, unpack
from distmargin.data.shard import load_shard
from distmargin.engines.base import WorkerLostError
from distmargin.engines.choice import InProcessRanks
from distmargin.xgboost import XGBMarginClassifier

X, Y = np.arange(4.0)[:, None], [0, 1, 0, 1]
MOMENTS = pd.to_datetime(["2024-03-05 12:00", "1969-12-31 00:00", "2024-03-05 18:00"] * 2)[:4]
DAYS = [19787.5, -1, 19787.75, 19787.5]


def shard_of(**context):
    return load_shard([Part(X, Y, **context)], Collective.alone())


def booster(**parameters):
    return MarginBoostClassifier(n_estimators=3, max_leaf_nodes=4, **parameters)


@pytest.mark.parametrize(
    "convert",
    [
        lambda each: np.array(each, np.int8),
        lambda each: np.array(each, np.float32),
        lambda each: np.array(each, object),
        lambda each: pd.Categorical(each, categories=[9, 3, 0, -3]),
        lambda each: pd.array(each, "Int64"),
        lambda each: list(map(Decimal, each)),
        pa.array,
        pl.Series,
    ],
)
def test_a_number_is_one_group_in_any_type(convert):
    expected = shard_of(groups=[3, -3, 0, 3]).groups
    assert pd.factorize(expected)[0].tolist() == [0, 1, 2, 0]
    np.testing.assert_array_equal(
        shard_of(groups=convert([3, -3, 0, 3])).groups, expected, strict=True
    )


@pytest.mark.parametrize("convert", [np.array, pd.Series, pd.Categorical, pa.array, pl.Series])
def test_a_string_is_one_group_in_any_type(convert):
    names = ["é", "", "e", "é"]
    expected = shard_of(groups=names).groups
    assert pd.factorize(expected)[0].tolist() == [0, 1, 2, 0]
    np.testing.assert_array_equal(shard_of(groups=convert(names)).groups, expected)


def test_close_numbers_are_different_groups():
    pieces = [
        np.array([2**60, 2**60 + 1, -1, -(2**63)]),
        np.array([2**64 - 1, 2**63, 1, np.float64(0.5).view(np.uint64)], np.uint64),
        np.array([0.5, -0.5, 2.0**64, 1e300]),
    ]
    assert len({each for piece in pieces for each in shard_of(groups=piece).groups}) == 12
    assert pd.factorize(shard_of(groups=MOMENTS).groups)[0].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        pd.Categorical(DAYS),
        MOMENTS.as_unit("s").to_numpy(),
        MOMENTS.as_unit("ns").tz_localize("UTC").tz_convert("Asia/Tokyo"),
        list(MOMENTS.to_pydatetime()),
        MOMENTS - dt.datetime(1970, 1, 1),
        MOMENTS.strftime("%Y-%m-%d %H:%M"),
        pd.Categorical(MOMENTS.strftime("%Y-%m-%dT%H:%M:%SZ")),
        ["2024-03-05T13:00+01:00", "1969-12-31T00:00Z", "2024-03-05T13:00-05:00", "2024-03-05T12Z"],
    ],
)
def test_times_in_any_form(times):
    np.testing.assert_array_equal(shard_of(times=times).times, np.array(DAYS), strict=True)


def test_scores_are_a_matrix_and_the_rest_is_absent():
    shard = shard_of(init_score=[1, 2, 3, 4], weights=[1, 0, 1, 1])
    np.testing.assert_array_equal(shard.init_score, np.array([[1.0], [3], [4]]), strict=True)
    assert shard.groups is shard.times is shard_of().init_score is None


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"groups": [1, 2, 3]}, "X has 4 rows but groups has 3"),
        ({"groups": ["a", None, "b", "b"]}, "groups is missing .* in 1 or more rows"),
        ({"groups": [1, np.inf, 2, np.inf]}, "groups is infinite in 2 or more rows"),
        ({"groups": [1, "1", 2, 2]}, "groups holds values of type int, str"),
        ({"groups": np.ones((4, 2))}, r"groups has the shape \(4, 2\)"),
        ({"groups": 3}, "groups is 3, but must be a value for each row"),
        ({"groups": "user"}, "X has no column named 'user'"),
        ({"times": MOMENTS.insert(0, pd.NaT)[:4]}, "times is missing"),
        ({"times": ["2024-01-01", ""] * 2}, "times is missing"),
        ({"times": [1, 2, 3, -np.inf]}, "times is infinite"),
        ({"times": ["03/05/2024"] * 4}, "other text than ISO 8601"),
        ({"times": ["2024-01-01T10:00", "2024-01-01T10:00Z"] * 2}, "with a time zone in some"),
        ({"init_score": np.ones((5, 2))}, "X has 4 rows but init_score has 5"),
        ({"init_score": [[0, np.nan]] * 4}, "init_score is missing"),
        ({"init_score": [0, 0, 0, -np.inf]}, "init_score is infinite"),
        ({"init_score": np.array(list("abcd"))}, "init_score must hold numbers"),
    ],
)
def test_bad_values_are_named(context, message):
    with pytest.raises(ValueError, match=message):
        shard_of(**context)


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [("groups", Y, list("0101")), ("times", DAYS, MOMENTS), ("init_score", Y, np.ones((4, 2)))],
)
def test_ranks_must_hold_the_same_kind(field, first, second):
    ranks = [RankData([Part(X, Y, **{field: each})]) for each in (first, second)]
    with pytest.raises(ValueError, match=f"{field} holds .* in some rows and .* in others"):
        context_of(Part(InProcessRanks(ranks), Y))


def test_named_groups_and_times_stay_features_and_scores_do_not():
    found = context_of(Part(FRAME, **NAMED))
    assert found == expected_context()
    assert found["names"] == ["row", "user", "day"]
    kept = FRAME[FRAME["weight"] > 0]
    assert [row[3:] for row in found["rows"]] == kept[["s0", "s1"]].to_numpy().tolist()
    assert [row[2] for row in found["rows"]] == (kept["day"] - pd.Timestamp(0)).dt.days.tolist()
    hashes = np.array([row[1] for row in found["rows"]], np.uint64)
    np.testing.assert_array_equal(pd.factorize(hashes)[0], pd.factorize(kept["user"])[0])


def test_a_rank_without_rows_has_empty_arrays():
    ranks = [RankData([]), RankData([Part(FRAME[:0], **NAMED), Part(FRAME, **NAMED)])]
    assert context_of(Part(InProcessRanks(ranks), "label")) == expected_context()


def lazy(values, n_parts):
    """A frame or series whose rows are not in its graph, so that they are worth spilling."""
    pieces = [values.iloc[rows] for rows in np.array_split(np.arange(len(values)), n_parts)]
    blocks = [dask.delayed(lambda piece=piece: piece)() for piece in pieces]
    return dd.from_delayed(blocks, meta=values[:0], verify_meta=False)


@pytest.mark.parametrize(("on_cluster", "spills"), [(False, False), (False, True), (True, True)])
def test_dask_gives_the_same_values(on_cluster, spills, request):
    if on_cluster:
        request.getfixturevalue("client")
    features, scores = FRAME[["row", "user", "day"]], FRAME[["s0", "s1"]]
    shuffled = lazy(FRAME, 3).shuffle("user")
    columns = [shuffled[name] for name in ("label", "weight", "user", "day")]
    labels, weights = FRAME["label"].tolist(), lazy(FRAME["weight"], 3)
    wholes = [
        Part(lazy(FRAME, 3), **NAMED),
        Part(shuffled[list(features)], *columns, shuffled[list(scores)].to_dask_array()),
        Part(lazy(features, 3), labels, weights, lazy(FRAME["user"], 5), "day", lazy(scores, 2)),
        Part(lazy(features, 4), labels, weights, "user", FRAME["day"], scores.to_numpy()),
    ]
    with dask.config.set({"distmargin.spill-after": 0}):
        for whole in wholes:
            assert context_of(whole, streams=spills) == expected_context()
        with pytest.raises(ValueError, match="X has 60 rows but times has 59"):
            context_of(Part(lazy(FRAME, 3), "label", times=da.arange(59)), streams=spills)


@pytest.mark.parametrize("spills", [False, True])
def test_labels_travel_as_a_matrix_or_as_names(spills):
    tags, expected = FRAME[["s0", "s1"]], FRAME[["row", "s0", "s1"]].to_numpy().tolist()
    with dask.config.set({"distmargin.spill-after": 0}):
        for features in (FRAME, lazy(FRAME, 3)):
            for labels in (["s0", "s1"], tags, da.from_array(tags.to_numpy(), (25, 1))):
                assert labels_of(Part(features, labels), streams=spills) == expected


def test_labels_that_are_spelt_like_columns_are_labels():
    shard = load_shard(
        [Part(pd.DataFrame(np.eye(2), columns=["a", "b"]), ["b", "a"])], Collective.alone()
    )
    assert (shard.labels.tolist(), shard.schema.names) == ([1, 0], ("a", "b"))


@pytest.mark.parametrize("field", ["groups", "times"])
def test_a_checkpoint_belongs_to_its_groups_and_times(field, tmp_path):
    features, values, path = FRAME[["s0"]], FRAME["row"] // 3, tmp_path / "fit.ckpt"
    stopped = booster(checkpoint=path, callbacks=[lambda each: each.round == 1])
    stopped.fit(features, FRAME["label"], **{field: values})
    for other in (None, values[::-1]):
        with pytest.raises(ValueError, match="comes from other data"):
            booster(checkpoint=path).fit(features, FRAME["label"], **{field: other})
    resumed = booster(checkpoint=path).fit(
        features[::-1], FRAME["label"][::-1], **{field: values[::-1]}
    )
    assert resumed.history_["seconds"][0] == stopped.history_["seconds"][0]


@pytest.mark.parametrize("field", ["groups", "times"])
def test_rows_that_are_read_again_must_have_the_same_context(field):
    values = np.arange(60) // 3

    def change_and_lose(progress):
        if values[0] == 0:
            values[0] = 1
            raise WorkerLostError("A worker left.")

    with pytest.raises(ValueError, match="data changed when a lost partition was computed"):
        booster(callbacks=[change_and_lose]).fit(FRAME[["s0"]], FRAME["label"], **{field: values})


@pytest.mark.parametrize("model", [booster(), XGBMarginClassifier(n_estimators=2, n_jobs=1)])
def test_scikit_learn_routes_groups_and_times(model):
    features, labels, groups = FRAME[["s0"]], FRAME["label"], FRAME["user"]
    folds, gaps = GroupKFold(2), {"times": FRAME["day"].where(FRAME["row"] % 4 > 0)}
    with sklearn.config_context(enable_metadata_routing=True):
        assert model.get_metadata_routing().consumes("fit", ["groups", "times"]) == {"groups"}
        model = sklearn.clone(model).set_fit_request(groups=True, times=True)
        search = GridSearchCV(model, {"learning_rate": [0.3]}, cv=folds, error_score="raise")
        search.fit(features, labels, groups=groups, times=FRAME["day"])
        with pytest.raises(ValueError, match="times is missing"):
            cross_validate(model, features, labels, cv=folds, params={"groups": groups, **gaps})
    model.fit(features, labels, groups=groups, times=FRAME["day"], eval_set=(features, labels))


@pytest.mark.parametrize("convert", [list, pd.Series, lambda tags: list(map(set, tags))])
def test_lists_of_tags_point_to_a_binarizer(convert):
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        unpack(Part(np.eye(2), convert([["a", "b"], ["a"]])))
