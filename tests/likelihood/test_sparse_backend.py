"""The CPU back end for sparse networks, against direct sums over the data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn.inference.rjmcmc.csr_builder import build_network
from besovbnn.inference.rjmcmc.initialisation import load_layers
from besovbnn.inference.rjmcmc.state import create_empty_state
from besovbnn.likelihood.sparse.backend import compute_squared_error, create_cpu_backend
from besovbnn.priors.sparse import build_size_prior
from tests.support.exactness import evaluate_layers, sample_prior_state


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    depth=st.integers(1, 5),
    dim=st.integers(1, 3),
    n=st.integers(2, 700),
    digits=st.sampled_from([0, 1, 12]),  # rounding to few digits makes ties in x
    seed=st.integers(0, 999),
)
def test_squared_error_matches_a_forward_pass(depth, dim, n, digits, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-2, 2, (n, dim)).round(digits), rng.standard_normal(n)
    state, _, layers = sample_prior_state(rng, bb.RelaxedSpikeSlab(depth, 7, 0.7, 1e-14, 1.0), x)
    for simplified in (False, True):
        error = compute_squared_error(
            create_cpu_backend(x, y), build_network(state, state.weights[-1, 0], simplified)
        )
        assert error == pytest.approx(np.sum((y - evaluate_layers(layers, x)) ** 2), rel=1e-9)


def test_log_likelihood_is_accurate_for_a_three_point_segment_in_a_million_points():
    n, rng = 2**20, np.random.default_rng(0)
    x = np.sort(rng.random(n))[:, None]
    y = (x[:, 0] > 0.9) + 0.25 * rng.standard_normal(n)
    backend, jump_index = create_cpu_backend(x, y), np.searchsorted(x[:, 0], 0.9)
    size_prior = build_size_prior(bb.SpikeSlab(1, 2, 6, 1e7), n, 1)
    for shift in range(-3, 3):
        left, right = x[[jump_index + shift, jump_index + shift + 3], 0] + 1e-9
        slope = 1 / (right - left)
        layers = [np.array([[-left, 1], [-right, 1]]), np.array([[0, slope, -slope]])]
        state = create_empty_state(size_prior, x.min(0), x.max(0))
        load_layers(state, layers)
        error = compute_squared_error(backend, build_network(state, state.weights[-1, 0], True))
        assert abs(error - np.sum((y - evaluate_layers(layers, x)) ** 2)) / (2 * 0.25**2) < 0.01
