"""The greedy least-squares network."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from besovbnn import Besov, sparse_least_squares
from besovbnn.baselines.relu import NetworkSize


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    size=st.builds(
        NetworkSize, st.integers(1, 4), st.integers(1, 20), st.integers(10, 60), st.floats(1, 30)
    ),
    dim=st.integers(1, 4),
    n=st.integers(2, 80),
    scale=st.sampled_from([0, 1, 1e4]),
)
def test_network_respects_size_limits(size, dim, n, scale):
    rng = np.random.default_rng(n)
    x, y = rng.random((n, dim)), scale * rng.normal(size=n)
    network = sparse_least_squares(x, y, size)
    assert network.size.depth == size.depth
    assert (np.array(network.size) <= size).all()
    assert np.sum((network.predict(x) - y) ** 2) <= y @ y * (1 + 1e-9) + 1e-12


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_selection_matches_brute_force_forward_selection(depth):
    rng = np.random.default_rng(0)
    x = rng.random(60)
    y = np.sin(7 * x) + rng.normal(0, 0.1, 60)

    def compute_squared_error(knots):
        design = np.column_stack([np.ones(60), *(np.maximum(x - knot, 0) for knot in knots)])
        return np.sum((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)

    knots = []
    for _ in range(4):
        knots.append(min(x, key=lambda knot: compute_squared_error([*knots, knot])))
    network = sparse_least_squares(x, y, NetworkSize(depth, 4, 100, 50.0))
    assert np.sum((network.predict(x) - y) ** 2) == pytest.approx(compute_squared_error(knots))


@pytest.mark.parametrize(
    ("x", "schedule", "message"),
    [
        (np.arange(9.0), Besov(1), r"\[0, 1\]"),
        (np.zeros(9), (2, 3), "schedule"),
        (np.zeros(9), NetworkSize(2, 3, 4, 2.0), "sparsity"),
        (np.zeros(2**18), Besov(1), "past the limit"),
    ],
)
def test_invalid_input_raises_value_error(x, schedule, message):
    with pytest.raises(ValueError, match=message):
        sparse_least_squares(x, x, schedule)
