"""The samplers and approximations, on posteriors that are known in closed form."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import besovbnn as bb
from besovbnn.inference.approximate.swag import IterateMoments
from besovbnn.inference.approximate.variational import MeanField, compute_kl_divergence
from besovbnn.inference.dense import SAMPLERS
from besovbnn.inference.diagnostics import compute_ess
from besovbnn.inference.driver import Driver
from besovbnn.inference.gradient import hmc
from besovbnn.inference.gradient.batch import ChainBatch
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import DenseConfig
from besovbnn.inference.plan import stack_draws
from besovbnn.likelihood.dense.callback import bind_callback, create_placeholder_density
from besovbnn.likelihood.dense.density import DataRows, LogDensity, compute_log_density
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.networks.dense import DenseShape
from besovbnn.priors.noise import NoisePrior

STANDARD_PRIOR = LatentPrior.from_density(bb.Gaussian(1, 1).density)
SGMCMC_METHODS = ("sgld", "sghmc", "sgnht")
MAX_Z_SCORE = 4  # a test compares at most 9 moments, so it fails by chance under 1 time in 1000
MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[1.0, 1.6], [1.6, 4.0]])


def evaluate_standard_normal(position):
    return -position @ position / 2, -position


def compute_z_score(values, expected):
    """How many Monte Carlo standard errors the mean of one chain is from `expected`."""
    return (
        abs(values.mean() - expected) / values.std() * math.sqrt(compute_ess(values[None], "mean"))
    )


def assert_moments(draws, mean, covariance, bias=0.0):
    """The whitened draws have mean 0, and second moments within `bias` of the identity."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert compute_ess(white.T[None]).min() > 150
    for i, j in zip(*np.triu_indices(len(mean)), strict=True):
        products = white[i] * white[j]
        nearest = np.clip(products.mean(), (i == j) - bias, (i == j) + bias)
        assert compute_z_score(white[i], 0) < MAX_Z_SCORE
        assert compute_z_score(products, nearest) < MAX_Z_SCORE


@contextlib.contextmanager
def open_linear_model(design, y, batch_size, noise=None):
    """A chain for y = design @ weights + N(0, 1), under N(0, 1) priors."""

    def compute_error_and_gradient(weights, rows):
        residual = rows.y - rows.x[:, 1:] @ weights
        return residual @ residual, residual @ rows.x[:, 1:]

    size = design.shape[1]
    with bind_callback(
        create_placeholder_density(size, STANDARD_PRIOR, DataRows.create(design, y), batch_size),
        compute_error_and_gradient,
    ) as density:
        yield DenseChain(np.random.default_rng(0), density, np.zeros(size), noise)


def run_sampler(sampler, draw_count):
    """Return the statistics of one chain, each of shape (draw, ...)."""
    driver = Driver([ChainBatch([sampler])])
    driver.warm_up()
    return {name: values[0] for name, values in stack_draws(driver.sample(draw_count)).items()}


def run_mean_field(chain, step_count, draw_count):
    scale = np.ones_like(chain.position)
    return run_sampler(MeanField(chain, DenseConfig(), scale, step_count, draw_count), draw_count)


@pytest.fixture(scope="module")
def regression():
    """A design, y, and the posterior's mean and precision matrix."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(60), rng.normal(0.7, 1, 60), rng.normal(0, 2, 60)])
    y = design @ [1, -0.5, 0.3] + rng.standard_normal(60)
    precision = np.eye(3) + design.T @ design
    return design, y, np.linalg.solve(precision, design.T @ y), precision


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.statistical
def test_a_correlated_gaussian_is_recovered(method):
    precision = np.linalg.inv(COVARIANCE)

    def evaluate_gaussian(position):
        slope = precision @ (MEAN - position)
        return -slope @ (MEAN - position) / 2, slope

    options = {"sgld": {"step_size": 0.2}, "sghmc": {"step_size": 0.1}, "sgnht": {"step_size": 0.1}}
    draws = bb.sample_density(evaluate_gaussian, [0, 0], method, 3000, **options.get(method, {}))
    # SGLD's stationary covariance is known exactly.
    inflation = np.eye(2) - 0.2 * precision / 2 * (method == "sgld")
    assert_moments(draws.position[0], MEAN, np.linalg.inv(precision @ inflation))


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.statistical
def test_a_conjugate_linear_model_is_recovered(method, regression):
    design, y, mean, precision = regression
    sizes = {"sgld": 5e-4, "sghmc": 4e-3, "sgnht": 4e-3}
    options = DenseConfig(step_size=sizes.get(method), friction=0.1)
    with open_linear_model(design, y, 30) as chain:
        step_count = 80 if method in SGMCMC_METHODS else 30
        draws = run_sampler(SAMPLERS[method](chain, options, step_count), 1500)["position"]
    # The step adds h lambda / 2 to SGLD's stiffest variance, and half-batches add as much again.
    bias = 5e-4 * np.linalg.eigvalsh(precision).max() * (method in SGMCMC_METHODS)
    assert_moments(draws, mean, np.linalg.inv(precision), bias)


@pytest.mark.statistical
def test_gibbs_draws_conjugate_weights_and_an_unknown_noise_level_exactly(regression):
    design, y, *_ = regression
    grid = np.linspace(0.2, 3, 600)
    marginals = [stats.multivariate_normal(cov=design @ design.T + np.eye(60) / t) for t in grid]
    mass = stats.gamma.pdf(grid, 2, scale=1 / 3) * [marginal.pdf(y) for marginal in marginals]
    with open_linear_model(design, y, 60, NoisePrior(2, 3)) as chain:
        chain.block_ends = np.zeros(0, int)
        draws = run_sampler(SAMPLERS["gibbs"](chain, DenseConfig(warmup=10), 1), 3000)
    assert compute_z_score(draws["precision"], np.average(grid, weights=mass)) < MAX_Z_SCORE


@pytest.mark.statistical
def test_vi_reaches_the_mean_field_optimum_and_its_elbo(regression):
    design, y, mean, precision = regression
    with open_linear_model(design, y, 30) as chain:
        fitted = run_mean_field(chain, 30_000, 4000)
    sd = precision.diagonal() ** -0.5
    np.testing.assert_allclose((fitted["position"].mean(axis=0) - mean) / sd, 0, atol=0.15)
    np.testing.assert_allclose(fitted["position"].std(axis=0), sd, rtol=0.08)
    evidence = stats.multivariate_normal(cov=design @ design.T + np.eye(60)).logpdf(y)
    gap = (np.log(precision.diagonal()).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert fitted["elbo"].mean() == pytest.approx(evidence - gap, abs=0.15)


@pytest.mark.parametrize("batch_size", [10, 100])
@pytest.mark.parametrize("method", [*SGMCMC_METHODS, "vi"])
@pytest.mark.statistical
def test_minibatches_are_scaled_to_the_whole_sample(method, batch_size):
    y = 1.01 + stats.zscore(np.random.default_rng(0).standard_normal(100))
    with open_linear_model(np.ones((100, 1)), y, batch_size) as chain:
        if method == "vi":
            draws = run_mean_field(chain, 20_000, 600)["position"]
        else:
            options = DenseConfig(20, step_size=2e-4 if method == "sgld" else 4e-3, friction=0.1)
            draws = run_sampler(SAMPLERS[method](chain, options, 100), 600)["position"]
    assert_moments(draws, np.ones(1), np.eye(1) / 101, bias=0.1)


@pytest.mark.statistical
def test_hmc_repeats_the_state_after_a_rejection():
    draws = bb.sample_density(evaluate_standard_normal, [0], "hmc", 8000, step_size=1.9, steps=1)
    chain = draws.position[0, :, 0]
    assert len(chain) == 8000
    assert np.mean(np.diff(chain) != 0) == pytest.approx(0.55, abs=0.05)
    assert compute_z_score(chain**2, 1) < MAX_Z_SCORE


@pytest.mark.parametrize(("method", "variance"), [("sgld", 1 / (1 - 0.1 / 2)), ("sghmc", 1)])
@pytest.mark.statistical
def test_stationary_variance_matches_its_closed_form(method, variance):
    draws = bb.sample_density(
        evaluate_standard_normal, np.zeros(200), method, 500, step_size=0.1, warmup=20
    )
    squares = np.mean(draws.position[0] ** 2, axis=1)
    assert squares.mean() == pytest.approx(variance, abs=0.02)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 30))
def test_a_trajectory_is_reversible_and_nearly_conserves_energy(seed, steps):
    rng, shape = np.random.default_rng(seed), DenseShape(2, 2, 3)
    density = LogDensity.create(
        shape, STANDARD_PRIOR, DataRows.create(rng.random((9, 2)), rng.random(9)), 9
    )
    point, scale = rng.standard_normal((3, shape.size)), rng.uniform(0.5, 2, shape.size)
    energy = point[1] @ point[1] / 2 - compute_log_density(density, point[0], point[2])
    start = point.copy()
    for size in (1e-4, -1e-4):
        energies = [hmc.take_leapfrog_step(density, point, scale, size) for _ in range(steps)]
        np.testing.assert_allclose(energies, energy, atol=0.05)
        assert np.allclose(point, start, rtol=0, atol=1e-10) == (size < 0)


@pytest.mark.parametrize("method", ["nuts", "hmc", *SGMCMC_METHODS])
def test_divergences_are_counted_and_positions_stay_finite(method):
    draws = bb.sample_density(
        evaluate_standard_normal, [1.0], method, 20, step_size=100.0, warmup=0
    )
    assert draws.stats["divergences"].sum() > 0
    assert np.isfinite(draws.position).all()


@pytest.mark.statistical
def test_warm_up_finds_the_scales_and_the_acceptance_rate():
    sd = np.array([1e-2, 1, 30])
    draws = bb.sample_density(lambda z: (-np.sum((z / sd) ** 2) / 2, -z / sd**2), sd, warmup=500)
    assert draws.stats["step_size"].min() > 0.3  # with unit mass it would be under 0.02
    assert draws.stats["acceptance"].mean() == pytest.approx(0.85, abs=0.1)
    assert_moments(draws.position[0], np.zeros(3), np.diag(sd**2))


def test_exception_in_the_density_propagates():
    with pytest.raises(ZeroDivisionError):
        bb.sample_density(lambda position: 1 / 0, [0.0])


@pytest.mark.parametrize("options", [{}, {"step_size": 0.1}])
@pytest.mark.parametrize("outside", [-math.inf, math.nan])
@pytest.mark.parametrize("method", SAMPLERS)
def test_start_outside_the_support_raises_value_error(method, outside, options):
    def evaluate_exponential(position):
        return -position[0] if position[0] > 0 else outside, [-1.0]

    with pytest.raises(ValueError, match="not finite at the start"):
        bb.sample_density(evaluate_exponential, [-1.0], method, **options)


def test_the_kl_divergence_is_summed_over_weights():
    assert compute_kl_divergence(STANDARD_PRIOR, np.ones(100), np.ones(100)) == pytest.approx(50)


@pytest.mark.parametrize(("centre", "sd"), [(0, 0.1), (100, 0.01)])
@pytest.mark.statistical
def test_swag_draws_have_the_sd_of_the_iterates(centre, sd):
    rng, iterates = np.random.default_rng(0), IterateMoments(50, 20)
    for step in range(400):
        spread = rng.standard_normal(50) if centre else np.full(50, (-1) ** step)
        iterates.add_iterate((centre + sd * spread).astype(np.float32))
    assert np.std(iterates.draw_positions(rng, 4000) - centre) == pytest.approx(sd, rel=0.05)
