"""The risk of the best linear estimator."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize

from besovbnn import Besov, linear_risk


@pytest.mark.parametrize("space", [Besov(2, 0.5), Besov(1, 1, 1), Besov(1.5, 1, 3), Besov(1)])
def test_linear_risk_decreases_at_linear_rate(space):
    low, high = np.sqrt(linear_risk(space, [1e6, 1e12]))
    assert math.log(high / low) / math.log(1e6) == pytest.approx(space.linear_slope, abs=0.002)


@pytest.mark.parametrize("space", [Besov(1.5, 1), Besov(1.5, 1, 1), Besov(1, 4, 3)])
def test_linear_risk_is_the_minimax_value_of_levelwise_shrinkage(space):
    """Exchange the order of optimisation: minimise the worst-case risk over the weights."""
    n, level = 300, np.arange(14)
    # A level's largest squared norm is attained by one coefficient if p <= 2, else by equal ones.
    energy = 4.0 ** (-level * (space.s + 0.5 - 1 / space.p)) * 2 ** (
        level * max(1 - 2 / space.p, 0)
    )
    dual = math.inf if space.q <= 2 else 1 / (1 - 2 / space.q)

    def compute_risk(weights, bias):
        return bias + (1 + 2.0**level @ weights**2) / n

    def compute_max_bias(weights):
        biases = (1 - weights) ** 2 * energy
        return biases if math.isinf(dual) else np.linalg.norm(biases, dual)

    result = minimize(
        lambda v: n * compute_risk(v[1:], v[0]),
        np.r_[1, np.zeros(14)],
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda v: n * (v[0] - compute_max_bias(v[1:]))},
        options={"maxiter": 1000, "ftol": 1e-10},
    )
    assert linear_risk(space, n) == pytest.approx(result.fun / n, rel=1e-3)


def test_linear_risk_rejects_multivariate_space():
    with pytest.raises(ValueError, match="limit of 1"):
        linear_risk(Besov(2, dim=2), 100)


@pytest.mark.parametrize("value", [1e-200, 1e-60, 1e60, 1e200])
@pytest.mark.parametrize("name", ["noise_sd", "radius"])
def test_extreme_scale_raises_value_error(name, value):
    with pytest.raises(ValueError, match=name):
        linear_risk(Besov(1, 1, 1), 100, **{name: value})


@pytest.mark.parametrize("noise_sd", [1e-29, 1e29])
def test_linear_risk_is_bracketed_at_extreme_noise(noise_sd):
    risk = linear_risk(Besov(1, 1, 1), [1, 1e15], noise_sd)
    assert (risk >= noise_sd**2 / np.array([1, 1e15])).all()
    assert (risk <= linear_risk(Besov(1, 1), [1, 1e15], noise_sd)).all()
