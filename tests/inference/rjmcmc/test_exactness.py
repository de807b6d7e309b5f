"""The posteriors of `fit` agree with those of importance sampling from the prior."""

import numpy as np
import pytest

import besovbnn as bb
from besovbnn.inference.diagnostics import RULES, ConvergenceRule, compute_ess
from besovbnn.inference.rjmcmc import budget
from besovbnn.inference.rjmcmc.acceptance import Move
from besovbnn.inference.rjmcmc.sampler import SparsePlan
from tests.support import exactness

pytestmark = pytest.mark.statistical

REFERENCE_RUN = {"chains": 2, "draws": 1500, "effort": 0.05, "threads": 1}


@pytest.fixture(autouse=True)
def shorten_runs(monkeypatch):
    """Double a run until its effective sample sizes are 100, which is enough for z-scores."""
    monkeypatch.setitem(RULES, "strict", ConvergenceRule(max_rhat=1.05, min_ess=100))
    monkeypatch.setattr(SparsePlan, "can_double", lambda _, driver: driver.thin < 16)


def fit_and_compare(name):
    """Assert that the moments of a fit equal the reference's, and return its diagnostics."""
    x_new = exactness.REFERENCE_CASES[name]["x_new"]
    posterior = bb.fit(
        *exactness.load_reference_case(name),
        watch=lambda draws: draws.predict(x_new)[..., -1],
        **REFERENCE_RUN,
    )
    assert posterior.diagnostics.converged  # a chain that hardly moves would have small z-scores
    f, stats = posterior.predict(x_new), posterior.stats
    z = exactness.compute_reference_z_scores(name, f, stats["used_units"], stats.get("complexity"))
    assert np.abs(z).max() < 4
    return posterior.diagnostics


@pytest.mark.parametrize("name", exactness.REFERENCE_CASES)
def test_tempered_posterior_matches_importance_sampling(name):
    assert fit_and_compare(name).round_trips > 0


@pytest.mark.parametrize(
    ("name", "has_knot_moves"), [("two-layers", True), ("three-layers-2d", False)]
)
def test_untempered_posterior_matches_importance_sampling(name, has_knot_moves, monkeypatch):
    monkeypatch.setattr(budget, "should_temper", lambda *_: False)
    diagnostics = fit_and_compare(name)
    assert diagnostics.round_trips is None
    assert (Move.KNOT_SHIFT.stored_key in diagnostics.acceptance) == has_knot_moves


def test_unknown_noise_matches_importance_sampling():
    """With sigma integrated out, a prior draw has the weight (rate + SSE / 2)^-(shape + n / 2)."""
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 1, 6), np.array([0.1, -0.4, 0.5, 0.3, 1.1, 0.6])
    theta = rng.uniform(-2, 2, (400_000, 7))
    theta[rng.random(theta.shape).argsort(1) >= 5] = 0
    f = theta[:, :1] + sum(
        theta[:, [k]] * np.maximum(theta[:, [k + 1]] * x + theta[:, [k + 2]], 0) for k in (1, 4)
    )
    shape, rate = 0.5 + len(y) / 2, 0.5e-4 * y.var() + ((y - f) ** 2).sum(1) / 2
    expected = np.average([f[:, -1], shape / rate], axis=1, weights=rate**-shape)

    posterior = bb.fit(x, y, bb.SpikeSlab(1, 2, 5, 2.0), None, **REFERENCE_RUN)
    assert posterior.diagnostics.round_trips > 0
    draws = np.stack([posterior.predict([1.0])[..., 0], posterior.stats["noise_sd"] ** -2], -1)
    mcse = draws.std((0, 1)) / np.sqrt(compute_ess(draws, "mean"))
    assert (mcse < 0.05 * expected).all()
    assert (np.abs(draws.mean((0, 1)) - expected) < 4 * mcse).all()
