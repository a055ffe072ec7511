"""The links from the sums of a booster's trees to class probabilities."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import log_expit, softmax

from distmargin.losses import get_loss
from distmargin.trees.arrays import Scores

Link: TypeAlias = Literal["softmax", "logit", "one_against_all"]


def _softmax(sums: Scores) -> Scores:
    """The exponential loss's link, without the checks that would outlast a single row's trees."""
    with np.errstate(under="ignore"):
        odds = np.exp(sums - sums.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
    return np.asarray(odds)


def _logit(sums: Scores) -> Scores:
    return get_loss("logit").probabilities(sums - sums.mean(axis=1, keepdims=True))


def _one_against_all(sums: Scores) -> Scores:
    return np.asarray(softmax(log_expit(2 * sums), axis=1))


LINKS: dict[Link, Callable[[Scores], Scores]] = {
    "softmax": _softmax,
    "logit": _logit,
    "one_against_all": _one_against_all,
}
