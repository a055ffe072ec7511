import numpy as np
import pytest
from scipy.special import logsumexp

from distmargin.compute import blocks
from distmargin.compute.jit.kernel import kernel
from distmargin.losses import relative

pytestmark = pytest.mark.kernels

FORMULAS = {
    "exponential": lambda leads: np.exp(leads / 2).sum() - 1,
    "logit": lambda leads: np.logaddexp(0, leads).sum() - np.log(2),
    "multinomial": logsumexp,
}


@kernel
def evaluate(loss, terms, label, n_classes):
    relative.code(loss, terms, relative.LEADS)
    return relative.differentiate(loss, terms, label, n_classes)[0]


def compiled(name, scores, label):
    vectors = blocks.zeros(3, np.float32, blocks.width_for(max(len(scores), 8)))
    blocks.as_matrix(vectors)[0] = 99.0  # spare lanes must not matter
    blocks.as_matrix(vectors)[0, : len(scores)] = scores - scores[label]
    loss = evaluate(relative.RELATIVE_LOSSES[name], vectors, label, len(scores))
    assert not blocks.as_matrix(vectors)[1:, len(scores) :].any()
    return loss, *blocks.as_matrix(vectors)[1:, : len(scores)]


@pytest.mark.parametrize("name", relative.RELATIVE_LOSSES)
@pytest.mark.parametrize("n_classes", [2, 7, 16, 35])
def test_value_and_derivatives_match_the_formula(name, n_classes):
    rng = np.random.default_rng(0)
    for _ in range(10):
        scores, label = rng.normal(0, 3, n_classes), int(rng.integers(n_classes))
        step = 1e-3 * np.eye(n_classes)
        at, up, down = (
            np.array([FORMULAS[name](f - f[label]) for f in scores + sign * step])
            for sign in (0, 1, -1)
        )
        loss, gradient, curvature = compiled(name, scores, label)
        np.testing.assert_allclose(loss, at[0], rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(gradient, (down - up) / 2e-3, rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(curvature, (up - 2 * at + down) / 1e-6, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", relative.RELATIVE_LOSSES)
@pytest.mark.parametrize("label", [0, 1, 2])
def test_extreme_margins_stay_finite(name, label):
    loss, gradient, curvature = compiled(name, np.array([-1e6, 0, 1e6]), label)
    assert np.isfinite([loss, *gradient, *curvature]).all()
    assert curvature.min() >= 0
