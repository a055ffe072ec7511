"""One factor on all scores, fitted to held-out rows: the inverse of a temperature.

Boosting goes on ranking the classes better long after it has become too sure of them. With the
factor fitted as the rounds go, the validation loss shows the first and is blind to the second.
"""

from distmargin.boosting.validation.evaluation import Measures

_LARGEST_SCALE = 1.0  # too timid scores want more rounds instead
_SMALLEST_SCALE = 0.05
_LARGEST_CHANGE = 1.25  # in one step


def next_scale(scale: float, measures: Measures) -> float:
    """One Newton step. One a round keeps up, because the best scale moves slowly."""
    if not measures.curvature > 0:
        return scale
    stepped = scale - measures.slope / measures.curvature
    stepped = min(max(stepped, scale / _LARGEST_CHANGE), scale * _LARGEST_CHANGE)
    return min(max(stepped, _SMALLEST_SCALE), _LARGEST_SCALE)
