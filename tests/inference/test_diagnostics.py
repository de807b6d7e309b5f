"""The convergence rule, and the warnings that `fit` issues."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn.inference.chain_statistics import compute_ess, compute_rhat
from besovbnn.inference.diagnostics import Diagnostics, compute_diagnostics, find_outlier_chains

SHORT_RUN = {"chains": 2, "draws": 20, "effort": 0.001}
PRIOR = bb.SpikeSlab(1, 12, 25, 16.0)


def simulate_data(noise_sd, row_count=200):
    rng = np.random.default_rng(0)
    x = rng.random(row_count)
    return x, np.sin(6 * x) + rng.normal(0, noise_sd, row_count)


def collect_warnings(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        bb.fit(*arguments, **options)
    return caught


def test_constant_short_or_separated_chains_are_unconverged():
    rng = np.random.default_rng(0)
    log_likelihood, f = rng.standard_normal((4, 1000)), rng.standard_normal((4, 1000, 10))
    diagnostics = compute_diagnostics(log_likelihood, f, {})
    assert diagnostics.converged
    assert not compute_diagnostics(np.ones((4, 1000)), f, {}).converged
    assert not compute_diagnostics(log_likelihood, np.ones_like(f), {}).converged
    assert not compute_diagnostics(log_likelihood[:, :15], f[:, :15], {}).converged
    assert not diagnostics.include_distance(f[..., 0] + [[3], [0], [0], [0]]).converged
    f[0] += 3
    assert not compute_diagnostics(log_likelihood, f, {}).converged


@settings(derandomize=True, deadline=None, max_examples=25)
@given(chain_count=st.integers(2, 5), draw_count=st.integers(8, 60), decimals=st.integers(1, 8))
def test_rhat_and_ess_equal_those_of_arviz(chain_count, draw_count, decimals):
    steps = np.random.default_rng(draw_count).standard_normal((chain_count, draw_count, 3))
    draws = (steps + 0.3 * steps.cumsum(axis=1)).round(decimals)  # rounding makes ties
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(compute_rhat(draws), array_stats.rhat(draws, **axes))
    np.testing.assert_allclose(compute_ess(draws), array_stats.ess(draws, **axes))


MARGINAL_PASS = Diagnostics(
    *(1.009, 400, 400, np.repeat([1.009, 1.049, 2.0], [51, 39, 10]), np.ones(100), {}),
    **{"rhat_distance": 1.009, "ess_distance": 400, "round_trips": 1},
    **{"distance_mean": 1.0, "distance_mcse": 0.02},
)


@pytest.mark.parametrize(
    "change",
    [
        *({name: 1.01} for name in ("rhat_log_likelihood", "rhat_distance")),
        *({name: 399} for name in ("ess_bulk", "ess_tail", "ess_distance")),
        {"rhat_f": np.repeat([1.0, 1.01], [49, 51])},
        {"rhat_f": np.repeat([1.0, 1.05], [89, 11])},
        {"round_trips": 0},
    ],
)
def test_each_limit_of_the_strict_rule_is_necessary(change):
    assert MARGINAL_PASS.converged is True
    assert dataclasses.replace(MARGINAL_PASS, **change).converged is False


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"distance_mcse": 0.021}, False),
        ({"round_trips": 0}, False),
        ({"round_trips": 0, "distance_change": 0.03}, True),
        ({"round_trips": 0, "distance_change": 0.031}, False),
    ],
)
def test_stable_needs_a_small_error_and_convergence_or_a_small_change(change, expected):
    assert dataclasses.replace(MARGINAL_PASS, **change).stable is expected


def test_stored_posterior_keeps_its_rule(tmp_path):
    stored = bb.load(Path(__file__).parents[1] / "stored" / "posterior-1.npz")
    assert stored.diagnostics.rule == "lenient"
    for rule in ("lenient", "strict"):
        diagnostics = dataclasses.replace(MARGINAL_PASS, ess_bulk=100, barrier=2.5, rule=rule)
        diagnostics = dataclasses.replace(diagnostics, rhat_f=np.ones(3))
        dataclasses.replace(stored, diagnostics=diagnostics).save(tmp_path / rule)
        loaded = bb.load(tmp_path / rule).diagnostics
        np.testing.assert_equal(vars(loaded), vars(diagnostics))
        assert loaded.converged == (rule == "lenient")


def test_only_a_chain_far_above_the_best_is_an_outlier():
    errors = np.random.default_rng(0).normal([[100], [103], [140], [98]], 1, (4, 30))
    assert find_outlier_chains(errors) == [2]
    assert find_outlier_chains(errors[:, :3]) == []


@pytest.mark.parametrize(
    ("prior", "method"),
    [(PRIOR, "exact"), (bb.Gaussian(1, 4), "nuts"), (bb.Gaussian(1, 4), "sgld")],
)
def test_unconverged_fit_warns_at_the_call_site(prior, method):
    (warning,) = collect_warnings(*simulate_data(0.2), prior, None, method, **SHORT_RUN)
    assert warning.category is bb.ConvergenceWarning
    assert warning.filename == __file__
    assert "R-hat is" in str(warning.message)


def test_converged_fit_and_approximation_do_not_warn():
    x, y = simulate_data(2.0, 8)
    assert collect_warnings(x, y, bb.SpikeSlab(1, 2, 3, 2.0), 2.0, draws=200) == []
    x, y = simulate_data(0.2)
    assert collect_warnings(x, y, bb.Gaussian(2, 16), 0.2, "dropout", 2, 20, effort=0.05) == []


@pytest.mark.parametrize(
    ("x_scale", "noise_sd", "message"),
    [
        (1e-6, 0.2, r"far above noise_sd.* x lies in \[.*e-0\d\], and y has mean .* and sd 0\.7"),
        (1, 0.1, "far above noise_sd.*leave it unknown$"),
        (1, 1.0, "far below noise_sd"),
    ],
)
def test_residuals_that_contradict_noise_sd_warn(x_scale, noise_sd, message):
    x, y = simulate_data(0.2)
    with pytest.warns(UserWarning, match=message):
        bb.fit(x_scale * x, y, bb.Gaussian(2, 8), noise_sd, "hmc", 2, 20, effort=0.03, warmup=30)
