"""Slow, obvious NumPy versions of the grower and the boosters, written from the definitions.

They work on raw values and floats: no bins, histograms or integers.
"""

import heapq
import itertools

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax

TIE = 1 + 1e-9


def candidate_splits(column, is_categorical):
    """Masks of the rows that go left."""
    if is_categorical:
        codes = np.nan_to_num(column, nan=-1)
        present = np.unique(codes)
        for size in range(1, len(present)):
            for subset in itertools.combinations(present[1:], size):
                yield np.isin(codes, subset)
        return
    missing = np.isnan(column)
    values = np.unique(column[~missing])
    for value in values:
        yield column <= value
    if missing.any():
        for value in values[:-1]:
            yield (column <= value) | missing


def grow(X, sums, weights, max_leaves, l2=0.0, min_weight=0.0, max_depth=np.inf, categorical=()):
    """A priority-queue grower. Returns each row's leaf, and the gains in the order taken."""

    def score(rows):
        return (sums[rows].sum(axis=0) ** 2).sum() / (weights[rows].sum() + l2)

    def push(rows, path):
        best, choice = score(rows), None
        for feature in range(X.shape[1] if len(path) < max_depth else 0):
            for left in candidate_splits(X[rows, feature], feature in categorical):
                sides = rows[left], rows[~left]
                if min(weights[side].sum() for side in sides) >= max(min_weight, 1e-300):
                    candidate = score(sides[0]) + score(sides[1])
                    if candidate > best * TIE:
                        best, choice = candidate, sides
        if choice:
            heapq.heappush(queue, (-float(np.float32(best - score(rows))), path, choice))

    queue, gains, leaves = [], [], np.zeros(len(X), int)
    push(np.arange(len(X)), ())
    while queue and len(gains) < max_leaves - 1:
        gain, path, sides = heapq.heappop(queue)
        gains.append(-gain)
        leaves[sides[1]] = len(gains)
        for side, rows in enumerate(sides):
            push(rows, (*path, side))
    return leaves, np.array(gains)


def leaf_totals(leaves, values):
    """For each row, the sum of `values` over its leaf."""
    totals = np.zeros((leaves.max() + 1, *values.shape[1:]))
    np.add.at(totals, leaves, values)
    return totals[leaves]


def classify(X, y, w, m, max_leaves):
    by_class = np.eye(m)[y] * w[:, None]
    return leaf_totals(grow(X, by_class, w, max_leaves)[0], by_class).argmax(axis=1)


def centred(scores):
    return scores - scores.mean(axis=1, keepdims=True)


def gentleboost(X, y, weight, m, max_leaves, rate=1.0, l2=0.0):
    G = np.zeros((len(y), m))
    while True:
        w = weight * np.exp(-centred(G)[np.arange(len(y)), y])
        w *= weight.sum() / w.sum()
        for j in range(m):
            z = (y == j) - 1 / m
            leaves, _ = grow(X, (w * z)[:, None], w * z**2, max_leaves, l2)
            G[:, j] += rate * leaf_totals(leaves, w * z) / (leaf_totals(leaves, w * z**2) + l2)
        yield centred(G)


def adaboost_me(X, y, weight, m, max_leaves, rate=1.0):
    w, votes = weight / weight.sum(), np.zeros((len(y), m))
    while True:
        predicted = classify(X, y, w, m, max_leaves)
        error = w[predicted != y].sum()
        alpha = rate * (np.log((1 - error) / error) + np.log(m - 1))
        w = w * np.exp(alpha * (predicted != y))
        w /= w.sum()
        votes += alpha * np.eye(m)[predicted]
        yield centred(votes)


def adaboost_ml(X, y, weight, m, max_leaves, rate=1.0):
    f, own = np.zeros((len(y), m)), (np.arange(len(y)), y)
    while True:
        predicted = classify(X, y, weight * expit(-f[own]), m, max_leaves)
        g = np.where(np.eye(m)[predicted], np.sqrt((m - 1) / m), -np.sqrt(1 / (m * (m - 1))))

        def risk(gamma, f=f, g=g):
            return weight @ np.logaddexp(0, -f[own] - gamma * g[own])

        f = f + rate * g * minimize_scalar(risk, (0, 1), tol=1e-12).x
        yield f


def adaboost_mh(X, y, weight, m, max_leaves, rate=1.0):
    F = np.zeros((len(y), m))
    while True:
        for c in range(m):
            sign = np.where(y == c, 1, -1)
            w = weight * np.exp(-sign * F[:, c])
            said = 2 * classify(X, (y == c).astype(int), w, 2, max_leaves) - 1
            error = w[said != sign].sum() / w.sum()
            F[:, c] += rate * said * np.log((1 - error) / error) / 2
        yield centred(F)


def log_shares(y, weight, m):
    """Smoothed and centred, in steps of 2**-12."""
    logs = np.log(np.bincount(y, weight, m) / weight.sum() + 0.01 / m)
    return np.rint((logs - logs.mean()) * 2**12) / 2**12


def marginboost(X, y, weight, m, max_leaves, rate, l2, loss):
    f, own = np.tile(log_shares(y, weight, m), (len(y), 1)), np.eye(m, dtype=bool)[y]
    while True:
        leads = f - f[own][:, None]
        if loss == "multinomial":
            p = softmax(f, axis=1)
            G, H = own - p, p * (1 - p)
        else:
            push = np.exp(leads / 2) / 2 if loss == "exponential" else expit(leads)
            bend = push / 2 if loss == "exponential" else push * (1 - push)
            G = np.where(own, (push * ~own).sum(axis=1, keepdims=True), -push)
            H = np.where(own, (bend * ~own).sum(axis=1, keepdims=True), bend)
        G, H = G * weight[:, None], H * weight[:, None]
        leaves, _ = grow(X, G, H.sum(axis=1) / 2, max_leaves, l2)
        f = f + centred(
            np.clip(rate * leaf_totals(leaves, G) / (leaf_totals(leaves, H) + l2), -2, 2)
        )
        yield f
