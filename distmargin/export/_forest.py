"""A forest's summed leaf values, by ONNX's TreeEnsemble."""

import functools
from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.data.schema import Schema
from distmargin.export._derived import derived_columns
from distmargin.export._graph import Graph, check_size
from distmargin.export._inputs import Inputs
from distmargin.trees.binning.edges import Bins
from distmargin.trees.forest import Forest, Tree, TreeStructure

_AT_MOST, _MEMBER_OF = 0, 6  # TreeEnsemble's modes
_BYTES_PER_SPLIT = 48  # with its leaf's index
_FIRST_MEMBER = 1  # stands for bin 0, since ONNX's reference evaluator ends a set at a zero
_TREES_AT_ONCE = 16  # a row holds this many vector leaves in memory while they are summed


def forest_scores(graph: Graph, inputs: Inputs, model: BoostedModel, schema: Schema) -> str:
    """The scores before centring, shape (n, m)."""
    forest = model.forest
    n_values = len(forest.sizes) * forest.n_classes or forest.values.size
    n_members = int(np.bitwise_count(forest.categories).sum())
    check_size(
        _BYTES_PER_SPLIT * len(forest.splits) + 8 * n_members + n_values * forest.values.itemsize
    )
    bins = forest.bins
    binned = {
        feature: inputs.look_up(feature, *_category_bins(bins, feature, len(values)))
        for feature, values in schema.categories.items()
    }
    matrix = inputs.matrix(np.arange(schema.n_features), binned)
    if derived := derived_columns(graph, inputs, model.derived, schema):
        matrix = graph("Concat", matrix, *derived, axis=1)
    return graph("Mul", _sums(graph, matrix, forest), model.scale)


def _sums(graph: Graph, matrix: str, forest: Forest) -> str:
    walk = functools.partial(_walk, graph, matrix, forest.bins)
    trees = [_with_a_split(tree, forest.bins) for tree in forest.trees() or [_zero_tree(forest)]]
    is_scalar = forest.values.shape[1] == 1 and not len(forest.sizes)
    # ONNX Runtime merges neighbouring sets whose leaves have equal values, whatever their classes.
    if is_scalar and all(np.ptp(tree.classes) == 0 for tree in trees):
        return walk([tree.structure for tree in trees], *_scalars(trees), forest.n_classes)

    # A leaf of TreeEnsemble holds one number, so here each tree reports its leaf's index.
    sums = []
    for first in range(0, len(trees), _TREES_AT_ONCE):
        some = trees[first : first + _TREES_AT_ONCE]
        owners = np.repeat(np.arange(len(some)), [len(tree.structure.splits) + 1 for tree in some])
        leaves = graph.to_index(
            walk([tree.structure for tree in some], np.arange(len(owners)), owners, len(some))
        )
        if is_scalar:
            values, classes = (graph("Gather", each, leaves) for each in _scalars(some))
            shape = graph("Concat", graph("Shape", leaves, end=1), [forest.n_classes], axis=0)
            zeros = graph("Expand", 0.0, shape)
            sums.append(graph("ScatterElements", zeros, classes, values, axis=1, reduction="add"))
        else:
            vectors = np.concatenate([tree.dense_values(forest.n_classes) for tree in some])
            found = graph("Gather", graph.to_float(vectors), leaves)
            sums.append(graph("ReduceSum", found, [1], keepdims=0))
    return functools.reduce(functools.partial(graph, "Add"), sums)


def _scalars(trees: Sequence[Tree]) -> tuple[Array, Array]:
    """Each leaf's one value, and its class."""
    values = np.concatenate([tree.values[:, 0] for tree in trees], dtype=np.float64)
    return values, np.concatenate([tree.classes for tree in trees], dtype=np.int32)


def _category_bins(bins: Bins, feature: int, n_categories: int) -> tuple[Array, int]:
    """Each category's bin, and the bin of missing and new ones, as members of sets."""
    common = bins.edges[bins.starts[feature] : bins.starts[feature + 1]].astype(np.int64)
    found = np.full(n_categories, len(common))
    found[common] = np.arange(len(common))
    return found + _FIRST_MEMBER, len(common) + 1 + _FIRST_MEMBER


def _zero_tree(forest: Forest) -> Tree:
    """Stands in for a forest of no trees, which TreeEnsemble does not take."""
    structure = TreeStructure(forest.splits, forest.categories, np.empty(0))
    return Tree(structure, np.zeros((1, 1)), np.zeros(1, np.int16))


def _with_a_split(tree: Tree, bins: Bins) -> Tree:
    """TreeEnsemble's roots are splits, so a lone leaf goes on both sides of one."""
    if len(tree.structure.splits):
        return tree
    split = np.zeros(1, tree.structure.splits.dtype)
    split["children"] = ~0, ~1
    sets = np.ones((int(bins.categorical[0]), 4), np.uint64)
    twice = (np.concatenate([each, each]) for each in (tree.values, tree.classes, tree.sizes))
    return Tree(TreeStructure(split, sets, np.zeros(1)), *twice)


def _walk(
    graph: Graph,
    matrix: str,
    bins: Bins,
    structures: Sequence[TreeStructure],
    values: Array,
    targets: Array,
    n_targets: int,
) -> str:
    """For each row and target, the sum of `values` over the leaves that the row reaches."""
    sizes = np.array([len(structure.splits) for structure in structures])
    nodes = np.concatenate([structure.splits for structure in structures])
    sets = np.concatenate([structure.categories for structure in structures])
    roots = np.cumsum(sizes) - sizes
    first_leaves = roots + np.arange(len(roots))

    is_leaf = nodes["children"] < 0
    children = np.where(
        is_leaf,
        np.repeat(first_leaves, sizes)[:, None] + ~nodes["children"],
        np.repeat(roots, sizes)[:, None] + nodes["children"],
    )
    is_set = bins.categorical[nodes["feature"]]

    # ONNX Runtime deals the sets to the nodes as listed, and the reference evaluator depth first.
    order = _depth_first(children, is_leaf, roots)
    children[~is_leaf] = np.argsort(order)[children[~is_leaf]]
    sets = sets[(np.cumsum(is_set) - 1)[order][is_set[order]]]
    nodes, is_set = nodes[order], is_set[order]
    children, is_leaf = children[order], is_leaf[order]
    return graph(
        "TreeEnsemble",
        matrix,
        n_targets=n_targets,
        tree_roots=roots.tolist(),
        nodes_featureids=nodes["feature"].tolist(),
        nodes_modes=np.where(is_set, _MEMBER_OF, _AT_MOST).astype(np.uint8),
        nodes_splits=_thresholds(bins, nodes),
        nodes_missing_value_tracks_true=(nodes["missing_left"] & ~is_set).astype(int).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=targets.tolist(),
        leaf_weights=values.astype(np.float64),
        **({"membership_values": _members(sets)} if len(sets) else {}),
    )


def _depth_first(children: Array, is_leaf: Array, roots: Array) -> Array:
    """All splits, each before its left subtree and then its right one."""
    lefts, rights = np.where(is_leaf, -1, children).T.tolist()
    order, waiting = [], roots[::-1].tolist()
    while waiting:
        if (split := waiting.pop()) >= 0:
            order.append(split)
            waiting += rights[split], lefts[split]
    return np.array(order)


def _thresholds(bins: Bins, nodes: Array) -> Array:
    """The largest number that goes left. A feature's last bin has no edge, and ends at infinity."""
    edge = bins.starts[nodes["feature"]] + nodes["threshold"]
    has_edge = edge < bins.starts[nodes["feature"] + 1]
    return np.append(bins.edges, np.inf)[np.where(has_edge, edge, -1)]


def _members(sets: Array) -> Array:
    """The bins in each set of bits, with NaN after each set."""
    bits = np.unpackbits(sets.astype("<u8").view(np.uint8), axis=1, bitorder="little")
    found = np.nonzero(np.pad(bits, [(0, 0), (0, 1)], constant_values=1))[1]
    return np.where(found == bits.shape[1], np.nan, found + _FIRST_MEMBER)
