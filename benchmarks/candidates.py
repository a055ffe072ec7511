"""The settings that the search tries, for each task and library."""

from contenders import Settings


def _around(centre: Settings, *changes: Settings) -> list[Settings]:
    return [centre, *({**centre, **change} for change in changes)]


# Clipped steps let LightGBM take a high rate.
_CLIPPED = {"learning_rate": 0.5, "max_delta_step": 2, "num_leaves": 2047, "min_data_in_leaf": 5}

CANDIDATES: dict[str, dict[str, list[Settings]]] = {
    "covertype": {
        "MarginBoost": _around(
            {"max_leaf_nodes": 5000, "learning_rate": 0.5, "max_features": 1.0, "subsample": 0.4},
            {"subsample": 1.0},
            {"subsample": 0.3},
            {"subsample": 0.5},
            {"max_leaf_nodes": 3000},
            {"max_leaf_nodes": 7000},
            {"l2_regularization": 0.3},
            {"l2_regularization": 0.5, "max_leaf_nodes": 4000},
            {"l2_regularization": 0.5, "max_leaf_nodes": 6000},
            {"learning_rate": 0.45},
            {"learning_rate": 0.55},
            {"min_leaf_weight": 0.5},
            {"max_features": 0.8},
            {"l2_regularization": 0.1},
            {"l2_regularization": 0.3, "subsample": 0.3},
            {"l2_regularization": 0.3, "max_leaf_nodes": 4000},
            *_around(
                {"l2_regularization": 0.3, "max_leaf_nodes": 6500},
                {"max_bins": 127},
                {"max_bins": 63},
                {"subsample": 0.3},
                {"subsample": 0.25},
                {"max_leaf_nodes": 8000},
                {"learning_rate": 0.55},
                {"max_features": 0.8},
                {"l2_regularization": 0.15},
            ),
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
            {"max_leaf_nodes": 256, "learning_rate": 0.2, "max_features": 0.25},
            {"max_leaf_nodes": 128},
            {"max_leaf_nodes": 128, "learning_rate": 0.4},
            {"loss": "logit", "l2_regularization": 0.1},
        ),
    },
    "lowest": {
        "MarginBoost": _around(
            {"max_leaf_nodes": 6000, "learning_rate": 0.15, "max_features": 0.8, "subsample": 0.5},
            {"learning_rate": 0.1, "l2_regularization": 0.3, "max_features": 1.0},
        ),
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
