"""Kernel regression, with statsmodels as the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.nonparametric.kernel_regression import KernelReg

from besovbnn import classical_target, kernel_regression
from besovbnn.baselines.smoother import KernelSmoother

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def simulate_sample(n, dim, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n, dim))
    return x, np.sin(6 * x[:, 0]) + rng.normal(0, 0.3, n)


def create_reference(x, y, degree, bandwidth):
    return KernelReg(y, x, "c" * len(bandwidth), ["lc", "ll"][degree], bw=bandwidth)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    dim=st.sampled_from([1, 2, 3, 10]),
    degree=st.integers(0, 1),
    unit=st.sampled_from([1e-3, 1, 500]),
    ties=st.booleans(),
    seed=st.integers(0, 999),
)
def test_values_match_statsmodels(dim, degree, unit, ties, seed):
    x, y = simulate_sample(300, dim, seed)
    x = np.round(x, 1) if ties else x
    bandwidth = np.random.default_rng(seed).uniform(0.06, 0.12, dim) * dim
    fit = kernel_regression(unit * (x + 7), y, degree, unit * bandwidth)
    x_new = simulate_sample(20, dim, seed + 1)[0]
    expected = create_reference(x, y, degree, bandwidth).fit(x_new)[0]
    assert fit.predict(unit * (x_new + 7)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize(("dim", "tolerance"), [(1, 1e-5), (2, 3e-3), (3, 5e-3)])
def test_grid_algorithm_matches_direct_algorithm(dim, tolerance, degree):
    x, y = simulate_sample(8000, dim)
    smoother, bandwidth = KernelSmoother(x, y, degree), np.linspace(0.04, 0.06, dim) * dim
    x_new = np.r_[x[:1000], np.full((1, dim), 1.2)]
    error = smoother.predict(x_new, bandwidth, 0) - smoother.predict(x_new, bandwidth, np.inf)
    assert 0 < np.abs(error).max() < tolerance


@pytest.mark.parametrize(("dim", "degree", "digits"), [(1, 0, 9), (1, 1, 9), (1, 1, 1), (2, 1, 9)])
def test_score_is_leave_one_out_error_and_at_most_that_of_statsmodels(dim, degree, digits):
    x, y = simulate_sample(120 // dim, dim)
    x = np.round(x, digits)
    fit = kernel_regression(x, y, degree)
    reference = KernelReg(y, x, "c" * dim, ["lc", "ll"][degree])
    estimator = reference.est[reference.reg_type]
    assert fit.score == pytest.approx(reference.cv_loo(fit.bandwidth, estimator), rel=1e-4)
    assert fit.score <= reference.cv_loo(reference.bw, estimator) * (1 + 1e-4)


def test_bandwidth_is_positive_where_statsmodels_gives_a_negative_one():
    x = np.linspace(0, 1, 50)
    y = sum(np.sin(k * x) for k in (1, 2, 4, 6, 8, 10))
    y += np.random.default_rng(2).normal(0, 0.1, 50)
    assert kernel_regression(x, y).bandwidth == pytest.approx([0.0268], abs=1e-4)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_search_does_not_stop_at_a_local_optimum(seed, degree):
    rng = np.random.default_rng(seed)
    x = rng.random(256) if seed else np.linspace(0, 1, 256)
    y = classical_target("bumps")(x) + rng.normal(0, 0.25, 256)
    fit = kernel_regression(x, y, degree)
    for bandwidth in np.geomspace([1e-3], [1], 50):
        fitted = fit.smoother.compute_fitted_values(bandwidth, slice(None), leave_out=True)
        assert fit.score <= np.mean((fitted - y[np.argsort(x)]) ** 2) * (1 + 1e-9)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("n", [50, 20_000])
def test_fit_in_a_gap_extrapolates_the_nearest_data(n, degree):
    x = np.r_[np.linspace(0, 0.1, n), np.linspace(0.9, 1, n)]
    fit = kernel_regression(x, np.full(2 * n, 5.0), degree, 0.005)
    assert fit.predict([0.5]) == pytest.approx(5)
    fit = kernel_regression(x, np.where(x < 0.5, 5.0, 7.0), degree, 0.005)
    assert fit.predict(np.linspace(0, 0.45, 3000)) == pytest.approx(5, abs=1e-4)


def test_oracle_bandwidth_minimises_distance_to_truth():
    x, y = simulate_sample(500, 1)
    truth = np.sin(6 * x[:, 0])
    oracle = kernel_regression(x, y, bandwidth="oracle", truth=truth)
    errors = [
        np.mean((kernel_regression(x, y, bandwidth=h).predict(x) - truth) ** 2)
        for h in (oracle.bandwidth, 0.9 * oracle.bandwidth, 1.1 * oracle.bandwidth, "cv")
    ]
    assert oracle.score == pytest.approx(errors[0], rel=1e-3)
    assert np.argmin(errors) == 0


def test_irrelevant_coordinates_get_large_bandwidths():
    bandwidth = kernel_regression(*simulate_sample(300, 5)).bandwidth
    assert bandwidth[1:].min() > 3 * bandwidth[0]


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_dates_give_the_same_prediction_in_every_unit(unit):
    days, y = np.arange(100), np.sqrt(np.arange(100))
    dates = np.datetime64("2020-01-01", "us") + days.astype("timedelta64[D]")
    predictions = kernel_regression(dates, y, bandwidth=3 * 86400).predict(
        dates.astype(f"M8[{unit}]")
    )
    assert predictions == pytest.approx(kernel_regression(days, y, bandwidth=3).predict(days))


def test_column_that_varies_by_rounding_is_treated_as_constant():
    fit = kernel_regression([0.3, 0.1 + 0.2] * 10, [0.0, 2.0] * 10)
    assert fit.predict(np.float32([0.3])) == pytest.approx(1.0)


@pytest.mark.parametrize("x", [[0, 1], [2, 2, 2], [[0, 1], [1, 1], [2, 1]]])
def test_degenerate_samples_give_finite_fits(x):
    assert np.isfinite(kernel_regression(x, np.arange(len(x))).predict(x)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 2}, "degree"),
        ({"bandwidth": -1}, "positive"),
        ({"bandwidth": 1e-300}, "within a factor"),
        ({"bandwidth": [1, 2]}, "one positive number or 1"),
        ({"bandwidth": "orcle"}, "did you mean 'oracle'"),
        ({"bandwidth": "oracle"}, "truth must be given"),
        ({"bandwidth": "oracle", "truth": [1, 2]}, "truth must have shape"),
        ({"y": [0, np.nan, 1]}, "y holds NaN"),
        ({"x": np.zeros((2**14 + 1, 10)), "y": np.zeros(2**14 + 1)}, "limit of 16384"),
    ],
)
def test_invalid_input_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        kernel_regression(**{"x": [0, 1, 2], "y": [0, 1, 0], **options})
