"""The settings that the search tries, for each task and library."""

from contenders import Settings


def _around(centre: Settings, *changes: Settings) -> list[Settings]:
    return [centre, *({**centre, **change} for change in changes)]


# Clipped steps let LightGBM take a high rate.
_CLIPPED = {"learning_rate": 0.5, "max_delta_step": 2, "num_leaves": 2047, "min_data_in_leaf": 5}

_QUICK = {
    **{"max_leaf_nodes": 6500, "learning_rate": 0.5, "l2_regularization": 0.15},
    **{"max_features": 1.0, "subsample": 0.4},
}

CANDIDATES: dict[str, dict[str, list[Settings]]] = {
    "covertype": {
        "MarginBoost": _around(
            {**_QUICK, "derived_features": False},
            {"max_leaf_nodes": 5000},
            {"subsample": 0.3},
            {"max_bins": 127},
            {"max_leaf_nodes": 5000, "subsample": 0.3},
            {"max_features": 0.7, "subsample": 0.3},
            {"derived_features": "auto"},
            {"derived_features": "auto", "max_leaf_nodes": 5000, "max_features": 0.7},
        ),
        "LightGBM": _around(
            {"num_leaves": 1023, "learning_rate": 0.3, "reg_lambda": 1, "force_row_wise": True},
            {"learning_rate": 0.5},
            {"learning_rate": 0.5, "num_leaves": 2047},
            {"learning_rate": 0.5, "num_leaves": 511},
            {"learning_rate": 0.4, "reg_lambda": 0.1, "min_data_in_leaf": 5},
            {"learning_rate": 0.4, "data_sample_strategy": "goss"},
            {"learning_rate": 0.5, "max_delta_step": 2},
            _CLIPPED,
            {"learning_rate": 0.4, "force_row_wise": False, "force_col_wise": True},
            {**_CLIPPED, "num_leaves": 4095},
            {**_CLIPPED, "reg_lambda": 0.3, "min_data_in_leaf": 20},
            {**_CLIPPED, "learning_rate": 0.7, "max_delta_step": 1.5},
            {**_CLIPPED, "learning_rate": 0.7, "max_delta_step": 3},
            {**_CLIPPED, "bagging_fraction": 0.5, "bagging_freq": 1},
            {**_CLIPPED, "data_sample_strategy": "goss", "top_rate": 0.2, "other_rate": 0.2},
            *_around(
                {**_CLIPPED, "reg_lambda": 0.3, "min_data_in_leaf": 20, "max_bin": 127},
                {"max_bin": 63},
                {"max_bin": 255, "reg_lambda": 0.1},
                {"max_bin": 255, "learning_rate": 0.6},
                {"max_bin": 255, "num_leaves": 1500},
                {"max_bin": 255, "num_leaves": 3000},
                {"max_bin": 255, "min_data_in_leaf": 40},
                {"max_bin": 255, "min_sum_hessian_in_leaf": 0.5},
                {"max_bin": 255, "feature_fraction_bynode": 0.8},
                {"max_bin": 255, "use_quantized_grad": True, "num_grad_quant_bins": 64},
            ),
        ),
        "XGBoost": _around(
            {"max_depth": 20, "eta": 0.5, "min_child_weight": 1},
            {"max_depth": 14},
            {"max_depth": 28, "eta": 0.7},
            {"eta": 0.7, "min_child_weight": 0.1},
            {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 1024, "eta": 0.7},
            {"eta": 0.9, "max_delta_step": 1.5, "min_child_weight": 0.1, "max_depth": 24},
            {"eta": 1.0, "max_delta_step": 1.5, "min_child_weight": 0.3, "colsample_bynode": 0.7},
            {"max_depth": 26, "eta": 0.35, "colsample_bynode": 0.7},
            {"multi_strategy": "multi_output_tree"},
        ),
        "CatBoost": _around(
            {"grow_policy": "Depthwise", "depth": 16, "learning_rate": 0.5, "bootstrap_type": "No"},
            {"grow_policy": "SymmetricTree", "depth": 12, "learning_rate": 0.7},
            {
                "grow_policy": "Lossguide",
                "max_leaves": 2048,
                "l2_leaf_reg": 1,
                "random_strength": 0,
            },
        ),
    },
    "letter": {
        "LightGBM": _around(
            {"num_leaves": 31, "learning_rate": 0.1, "force_row_wise": True},
            {"learning_rate": 0.2, "reg_lambda": 0.1},
            {"feature_fraction_bynode": 0.4},
            {
                "num_leaves": 63,
                "feature_fraction_bynode": 0.4,
                "learning_rate": 0.2,
                "reg_lambda": 0.01,
            },
        ),
        "MarginBoost": _around(
            {"max_leaf_nodes": 256, "max_features": 0.25, "derived_features": False},
            {"max_leaf_nodes": 128},
            {"max_leaf_nodes": 128, "learning_rate": 0.3, "l2_regularization": 0.1},
            {"learning_rate": 0.2, "l2_regularization": 0.1},
        ),
    },
    "to_lowest": {
        "MarginBoost": _around(
            {**_QUICK, "learning_rate": 0.35, "max_features": 0.7},
            {"learning_rate": 0.45},
            {"learning_rate": 0.3, "max_features": 0.5},
            {"max_leaf_nodes": 9000},
        ),
    },
    "lowest": {
        "LightGBM": [
            {"num_leaves": 1023, "learning_rate": 0.15, "reg_lambda": 0.1, "force_row_wise": True},
            {**_CLIPPED, "learning_rate": 0.15, "reg_lambda": 1, "force_row_wise": True},
        ],
        "XGBoost": [{"max_depth": 20, "eta": 0.3, "min_child_weight": 0.1}],
        "CatBoost": [
            {"grow_policy": "Lossguide", "max_leaves": 2048, "depth": 16, "learning_rate": 0.5}
        ],
    },
}
