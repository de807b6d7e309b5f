"""Wavelet thresholding on grids and random designs, and against Donoho and Johnstone (1994)."""

import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st

from besovbnn import Besov, classical_target, sample_design, wavelet_target, wavelet_threshold

# Mean squared errors at n = 2048 and sd(f)/sigma = 7: the ideal oracle, then VisuShrink.
PUBLISHED_RISKS = {
    "blocks": (0.097, 0.874),
    "bumps": (0.111, 1.058),
    "heavisine": (0.028, 0.076),
    "doppler": (0.042, 0.324),
}


def make_grid(*shape):
    axes = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(shape))


def simulate_errors(x, truth, replicate_count=10, **options):
    """Return the mean squared error of each replicate, with noise of sd 1."""
    fits = [
        wavelet_threshold(x, truth + noise, 1.0, **options).predict(x)
        for noise in np.random.default_rng(0).normal(size=(replicate_count, len(x)))
    ]
    return np.mean(np.square(fits - truth), axis=1)


@pytest.mark.statistical
@pytest.mark.parametrize("name", PUBLISHED_RISKS)
def test_visushrink_risk_matches_published_table(name):
    x = np.arange(1, 2049) / 2048
    truth = 7 * classical_target(name)(x)
    theta = np.concatenate(pywt.wavedec(truth, "sym8", "periodization", level=6))
    errors = simulate_errors(x, truth, 200, rule="soft", boundary="periodic", coarse_level=5)
    ideal_risk, published_error = PUBLISHED_RISKS[name]
    assert np.mean(theta**2 / (1 + theta**2)) == pytest.approx(ideal_risk, rel=0.2)
    # The table shows one realisation. For HeaviSine, those vary by more than a tenth of the mean.
    assert abs(published_error - errors.mean()) < max(0.2 * published_error, 3 * errors.std())


@pytest.mark.statistical
@pytest.mark.parametrize("boundary", ["reflect", "periodic"])
@pytest.mark.parametrize("n", [1000, 1021, 1023, 1024, 1025, 1500])
def test_bumps_risk_does_not_depend_on_dyadic_grid_size(n, boundary):
    x = make_grid(n)
    assert simulate_errors(x, 7 * classical_target("bumps")(x), boundary=boundary).mean() < 0.65


@pytest.mark.statistical
def test_grid_with_missing_points_keeps_its_resolution():
    x = np.delete(make_grid(1000), np.s_[5::11])
    assert simulate_errors(x, 7 * classical_target("bumps")(x)).mean() < 0.8


@pytest.mark.statistical
@pytest.mark.parametrize("shape", [(63, 63), (100, 37), (12, 255), (15, 15, 15), (31, 9, 20)])
def test_discontinuity_is_denoised_on_non_dyadic_grid(shape):
    x = make_grid(*shape)
    assert simulate_errors(x, 7.0 * (np.sum((x - 0.45) ** 2, axis=1) < 0.1)).mean() < 0.62


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    shape=st.lists(st.integers(2, 21), min_size=1, max_size=3),
    replicate_count=st.integers(1, 3),
    boundary=st.sampled_from(["reflect", "periodic"]),
)
def test_zero_threshold_reproduces_shuffled_replicated_grid(shape, replicate_count, boundary):
    rng = np.random.default_rng(0)
    x, y = 3 + 7 * make_grid(*shape), rng.normal(size=np.prod(shape))
    rows = rng.permutation(replicate_count * len(x)) % len(x)
    rounded = x[rows] + rng.normal(0, 1e-13, x[rows].shape)
    fit = wavelet_threshold(rounded, y[rows], 1e-12, boundary=boundary)
    assert fit.values == pytest.approx(y.reshape(shape), abs=1e-8)
    assert fit.predict(x) == pytest.approx(y, abs=1e-8)


def test_replicates_are_equivalent_to_their_mean_with_less_noise():
    x, y = make_grid(300), np.random.default_rng(0).normal(size=(4, 300))
    y += 7 * classical_target("bumps")(x)
    replicated = wavelet_threshold(np.tile(x, (4, 1)), y.ravel(), 1.0)
    assert replicated.values == pytest.approx(wavelet_threshold(x, y.mean(axis=0), 0.5).values)


def test_calendar_months_form_a_regular_grid():
    months, y = np.arange("2000-01", "2025-01", dtype="M8[M]"), np.sin(np.arange(300))
    assert wavelet_threshold(months, y, 1e-12).predict(months.astype("M8[ns]")) == pytest.approx(y)


def test_random_design_is_binned_on_a_dyadic_grid():
    x = sample_design("uniform", 1500, 1, 0)
    assert wavelet_threshold(x, np.zeros(1500), 1.0).values.shape == (256,)


def test_periodic_transform_is_orthonormal():
    """A negligible threshold reproduces y, and a huge one projects it orthogonally."""
    x, y = np.arange(256), np.random.default_rng(0).normal(size=256)
    options = {"wavelet": "db4", "boundary": "periodic"}
    assert wavelet_threshold(x, y, 1e-12, **options).values == pytest.approx(y)
    coarse = wavelet_threshold(x, y, 1e12, **options).values
    assert np.sum(coarse**2) + np.sum((y - coarse) ** 2) == pytest.approx(np.sum(y**2))


@pytest.mark.statistical
@pytest.mark.parametrize("design", ["uniform", "nonuniform", "grid"])
@pytest.mark.parametrize("space", [Besov(2, 0.5), Besov(2, dim=2)])
def test_error_decreases_faster_than_linear_rate(space, design):
    target, rng, errors = wavelet_target(space), np.random.default_rng(0), []
    for n in (1000, 256_000):
        x = sample_design(design, n, space.dim, rng)
        truth = target(x)
        fit = wavelet_threshold(x, truth + rng.normal(0, 0.25, n), 0.25)
        errors.append(np.sqrt(np.mean((fit.predict(x) - truth) ** 2)))
    assert np.log(errors[1] / errors[0]) / np.log(256) < -0.28


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.arange(400), {"noise_sd": 0}, "noise_sd"),
        (np.arange(400), {"noise_sd": 1e-200}, "noise_sd"),
        (np.arange(400), {"noise_sd": 1e200}, "noise_sd"),
        (np.arange(400), {"rule": "sof"}, "did you mean 'soft'"),
        (np.ones(400), {}, "constant"),
        (np.r_[np.arange(399), 1e6], {}, "gaps"),
        (np.r_[0:200, 5000:5200], {}, "gaps"),
        (np.ones((400, 4)), {}, "limit of 3"),
    ],
)
def test_invalid_input_raises_value_error(x, options, message):
    with pytest.raises(ValueError, match=message):
        wavelet_threshold(x, np.zeros(400), **{"noise_sd": 1, **options})
