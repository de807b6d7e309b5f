"""The log-posterior of a fully connected network under each kind of weight prior."""

import numpy as np
import pytest
from scipy import stats

import besovbnn as bb
from besovbnn.inference.diagnostics import compute_ess
from besovbnn.likelihood.dense.density import DataRows, LogDensity, compute_log_density
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.networks.dense import DenseShape

# Each prior, and an independent implementation of sampling from it.
PRIORS = {
    "gaussian": (bb.Gaussian(1, 2, 0.8), lambda rng, size: rng.normal(0, 0.8, size)),
    "laplace": (bb.Laplace(1, 2, 0.6), lambda rng, size: rng.laplace(0, 0.6, size)),
    "student": (bb.StudentT(1, 2, 0.6, 4), lambda rng, size: 0.6 * rng.standard_t(4, size)),
    "horseshoe": (
        bb.Horseshoe(1, 2, 0.5),
        lambda rng, size: rng.normal(0, 0.5, size) * rng.standard_cauchy(size),
    ),
    "wide-spike": (
        bb.RelaxedSpikeSlab(1, 2, 0.6, 0.1, 2.0),
        lambda rng, size: np.where(
            rng.random(size) < 0.6, rng.uniform(-2, 2, size), rng.normal(0, 0.1, size)
        ),
    ),
    "custom": (
        bb.Custom(1, 2, stats.logistic(0, 0.5)),
        lambda rng, size: rng.logistic(0, 0.5, size),
    ),
}


@pytest.mark.parametrize("name", PRIORS)
def test_log_density_gradient_matches_finite_differences(name):
    rng, shape = np.random.default_rng(0), DenseShape(2, 2, 3)
    rows = DataRows.create(rng.random((20, 2)), rng.standard_normal(20))
    density = LogDensity.create(shape, LatentPrior.from_density(PRIORS[name][0].density), rows, 1)
    position, (gradient, scratch) = rng.standard_normal(shape.size), np.empty((2, shape.size))
    compute_log_density(density, position, gradient)
    differences = [
        compute_log_density(density, position + step, scratch)
        - compute_log_density(density, position - step, scratch)
        for step in 1e-7 * np.eye(shape.size)
    ]
    np.testing.assert_allclose(np.array(differences) / 2e-7, gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "method", "fit_device"),
    [
        *((name, method, "cpu") for name in PRIORS for method in ("nuts", "gibbs")),
        ("gaussian", "hmc", "cpu"),
        pytest.param("gaussian", "hmc", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_posterior_moments_match_importance_sampling(name, method, fit_device, request):
    if fit_device == "cuda":
        request.getfixturevalue("require_gpu")
    prior, draw_weights = PRIORS[name]
    x, y = np.array([0.0, 0.3, 0.6, 1.0]), np.array([0.9, 0.1, -0.4, 1.2])
    w = draw_weights(np.random.default_rng(0), (7, 400_000, 1))
    f = w[4] + w[5] * np.maximum(w[0] + w[1] * x, 0) + w[6] * np.maximum(w[2] + w[3] * x, 0)
    likelihood = stats.norm.pdf(y, f, 0.6).prod(axis=1)
    options = {"steps": 31, "effort": 1e-3, "threads": 1, "device": fit_device}
    draws = bb.fit(x, y, prior, 0.6, method, 2, 1000, **options).predict(x)
    importance_ess = likelihood.sum() ** 2 / np.sum(likelihood**2)
    for power in (1, 2):
        values = draws**power
        variance = values.var(axis=(0, 1)) * (1 / compute_ess(values, "mean") + 1 / importance_ess)
        difference = values.mean(axis=(0, 1)) - np.average(f**power, axis=0, weights=likelihood)
        assert np.abs(difference / np.sqrt(variance)).max() < 4
