"""The Gaussian process baseline, against scikit-learn and against its own prior."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import besovbnn as bb

NOISE_SD = 0.25
ORDERS = (0.5, 1.5, 2.5)


def simulate_data(n, dim, decimals=15):
    """Return x and y. Few `decimals` make ties in x."""
    rng = np.random.default_rng([n, dim])
    x = rng.random((n, dim)).round(decimals)
    return x, np.sin(9 * x[:, 0]) + x[:, -1] + NOISE_SD * rng.standard_normal(n)


def fit_reference(x, y, kernel, optimizer=None):
    covariance = ConstantKernel(kernel.amplitude**2) * Matern(kernel.length_scale, nu=kernel.nu)
    return GaussianProcessRegressor(covariance, alpha=NOISE_SD**2, optimizer=optimizer).fit(x, y)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    n=st.integers(2, 60),
    dim=st.sampled_from([1, 1, 3]),
    decimals=st.sampled_from([1, 15]),
    nu=st.sampled_from(ORDERS),
    log_amplitude=st.floats(-1, 2),
    log_length=st.floats(-4, 2),
)
@example(n=1024, dim=1, decimals=15, nu=2.5, log_amplitude=0.3, log_length=-0.5)
def test_posterior_equals_that_of_scikit_learn(n, dim, decimals, nu, log_amplitude, log_length):
    x, y = simulate_data(n, dim, decimals)
    lengths = 10**log_length * np.arange(1, dim + 1)
    options = {"nu": nu, "amplitude": 10**log_amplitude, "length_scale": lengths}
    fit = bb.fit_gaussian_process(x, y, NOISE_SD, **options)
    reference = fit_reference(x, y, fit.kernel)
    points = np.vstack([x[:5], x[:5] + 1e-12, 1.4 * simulate_data(61, dim)[0] - 0.2])
    mean, sd = reference.predict(points, return_std=True)
    np.testing.assert_allclose(fit.predict(points), mean, rtol=0, atol=1e-7)
    np.testing.assert_allclose(fit.predict_sd(points), sd, rtol=0, atol=1e-7)
    assert fit.log_evidence == pytest.approx(reference.log_marginal_likelihood_value_, abs=1e-6)


@pytest.mark.parametrize("dim", [1, 2])
def test_search_maximises_the_marginal_likelihood(dim):
    x, y = simulate_data(60, dim)
    fits = [bb.fit_gaussian_process(x, y, NOISE_SD, nu=nu) for nu in ORDERS]
    for fit in fits:
        start = fit.kernel._replace(amplitude=1.0, length_scale=np.ones(dim))
        expected = fit_reference(x, y, start, "fmin_l_bfgs_b").log_marginal_likelihood_value_
        assert fit.log_evidence == pytest.approx(expected, abs=0.01)
    rescaled = bb.fit_gaussian_process(1e6 * x + 1e9, 1e-3 * y, 1e-3 * NOISE_SD)
    best = max(fits, key=lambda fit: fit.log_evidence)
    np.testing.assert_allclose(1e3 * rescaled.predict(1e6 * x + 1e9), best.predict(x), atol=2e-3)


@pytest.mark.statistical
@pytest.mark.parametrize(("dim", "nu"), [(1, 0.5), (1, 1.5), (1, 2.5), (2, 2.5)])
def test_draws_have_the_posterior_mean_and_covariance(dim, nu):
    x, y = simulate_data(12, dim, decimals=1)
    fit = bb.fit_gaussian_process(x, y, NOISE_SD, nu=nu, amplitude=2.0, length_scale=0.3)
    points = np.vstack([x[:2], x[:1], 1.6 * simulate_data(6, dim)[0] - 0.3])
    mean, covariance = fit_reference(x, y, fit.kernel).predict(points, return_cov=True)
    draw_count, sd = 4000, np.sqrt(np.diag(covariance))
    scores = (fit.draw_values(points, draw_count) - mean) / sd
    errors = scores.T @ scores / draw_count - covariance / np.outer(sd, sd)
    assert np.abs(scores.mean(axis=0)).max() < 5 / draw_count**0.5
    assert np.abs(errors).max() < 5 * (2 / draw_count) ** 0.5


@pytest.mark.statistical
def test_bands_cover_a_draw_from_the_prior_at_their_level():
    rng, x, points = np.random.default_rng(0), simulate_data(30, 1)[0], simulate_data(40, 1)[0]
    options, count = {"nu": 1.5, "amplitude": 1.0, "length_scale": 0.2}, 1000
    truth = rng.multivariate_normal(np.zeros(70), Matern(0.2)(np.vstack([x, points])), count)
    data = truth[:, :30] + NOISE_SD * rng.standard_normal((count, 30))
    fits = [bb.fit_gaussian_process(x, y, NOISE_SD, **options) for y in data]
    # The posterior covariance does not depend on y, so one fit gives every band's offsets.
    bands = np.array(fits[0].compute_bands(points, 0.8, draws=5000)) - fits[0].predict(points)
    errors = truth[:, 30:] - [fit.predict(points) for fit in fits]
    assert np.mean((bands[0] <= errors) & (errors <= bands[1])) == pytest.approx(0.8, abs=0.03)
    is_covered = ((bands[2] <= errors) & (errors <= bands[3])).all(axis=1)
    assert is_covered.mean() == pytest.approx(0.8, abs=0.055)


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (8, {"nu": 1}, "nu must be 0.5, 1.5 or 2.5"),
        (8, {"length_scale": [1, 2, 3]}, "length_scale must be one number or 2"),
        (8, {"length_scale": -1}, "length_scale must be positive"),
        (8, {"amplitude": 1e9}, "noise_sd is 0.25, below 1e-05 times"),
        (4097, {}, "in d = 2 is 4097, past the limit of 4096"),
    ],
)
def test_invalid_arguments_are_named(n, options, message):
    with pytest.raises(ValueError, match=message):
        bb.fit_gaussian_process(*simulate_data(n, 2), NOISE_SD, **options)
