"""What a rank needs to train, beyond its input. The factors are measured, and err low."""

from distmargin.boosting.dataset import Dataset, RawRows

_HISTOGRAMS = 5  # the fewest with which one thread grows a tree


def training_bytes(dataset: Dataset, raw: RawRows) -> float:
    """For the rows' state, the histograms and the validation scores. Trees are not counted."""
    training, n_classes = dataset.training, raw.objective.n_scores
    algorithm, params = raw.algorithm, raw.params
    n_rows, lanes = len(training), algorithm.lanes_for(n_classes)
    n_validated = len(dataset.validation or ())
    if algorithm.grows_a_tree_per_class and params.max_leaf_nodes != "auto":  # so no pilot
        lanes = 2
    return (
        n_rows * (36 + algorithm.bytes_per_class * n_classes)
        + sum(each.nbytes for each in training.binned)
        + _HISTOGRAMS * len(training.layout.slots) * 8 * lanes
        + n_validated * 8 * n_classes
        + 72 * len(dataset.bins.categorical)
    )
