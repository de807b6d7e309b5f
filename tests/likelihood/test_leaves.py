"""Inner products and squared errors on the leaves of a k-d tree, against direct sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn.inference.rjmcmc.chain import SparseChain
from besovbnn.inference.rjmcmc.sampler import create_problem
from besovbnn.inference.rjmcmc.tempering import LOG_LIKELIHOOD
from besovbnn.likelihood import leaf_features
from besovbnn.likelihood.leaves import MIN_LEAF_COUNT, build_leaves, select_leaf_count
from besovbnn.numerics.simd import LANES
from tests.support.exactness import evaluate_free_units, evaluate_layers, sample_prior_state
from tests.support.invariance import HOT, POSTERIOR

DESIGNS = {
    "uniform": lambda x: x,
    "duplicated": lambda x: x.round(1),
    "two values": np.sign,
    "collinear": lambda x: x[:, :1] * np.arange(1, x.shape[1] + 1) + 0.3,
    "constant column": lambda x: np.column_stack([x[:, 1:], np.full(len(x), 0.7)]),
    "offset": lambda x: x + 1e3,
    "unequal scales": lambda x: x * 1e3 ** np.arange(-1, x.shape[1] - 1),
}
DATA_STRATEGIES = {
    "dim": st.integers(1, 3),
    "n": st.integers(64, 700),
    "design": st.sampled_from(list(DESIGNS)),
    "seed": st.integers(0, 999),
}


def simulate_data(rng, n, dim, design):
    return DESIGNS[design](rng.uniform(-1, 1, (n, dim))), rng.standard_normal(n)


def create_sources(weights):
    indices = np.flatnonzero(weights)
    return np.array(list(zip(indices, weights[indices], strict=True)), leaf_features.SOURCE)


def sample_unit(rng, inputs, column_count):
    """Return the sources and values of a unit on the first `column_count` rows of `inputs`."""
    inputs = np.array(inputs[:column_count])
    weights = rng.standard_normal(column_count) * (rng.random(column_count) < 0.7)
    weights /= np.ptp(inputs, axis=1) + 1e-3
    weights[0] = rng.normal(0, 0.3) - weights[1:] @ inputs[1:].mean(1)  # near the data's centre
    return create_sources(weights), np.maximum(weights @ inputs, 0)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(**DATA_STRATEGIES, leaf_count=st.sampled_from([1, 16, 64]), node_count=st.integers(0, 3))
def test_inner_products_equal_direct_sums(dim, n, design, seed, leaf_count, node_count):
    rng, feature_count = np.random.default_rng(seed), 6
    x, y = simulate_data(rng, n, dim, design)
    leaves, inputs = build_leaves(x, y, leaf_count), [np.ones(n), *x.T]
    nodes, table = leaf_features.create_tables(leaves, node_count, feature_count)
    for node in range(node_count):  # each may read the earlier ones
        sources, values = sample_unit(rng, inputs, len(inputs))
        leaf_features.evaluate_node(leaves, nodes, sources, node)
        inputs.append(values)

    features, products = np.zeros((feature_count, n)), np.zeros(feature_count)
    slots = np.append(rng.permutation(feature_count), rng.integers(feature_count, size=3))
    for i, slot in enumerate(slots):  # the last three overwrite a slot
        sources, features[slot] = sample_unit(rng, inputs, dim + 1 + i % (node_count + 1))
        count, products[slot], y_product = leaf_features.evaluate_feature(
            leaves, nodes, table, sources, slot
        )
        others = np.setdiff1d(slots[:i], slot)
        leaf_features.compute_products(table, slot, count, leaves.leaf_size, others, products)
        used = [*others, slot]
        expected = np.vstack([features[used], y]) @ features[slot]
        np.testing.assert_allclose([*products[used], y_product], expected, rtol=1e-9, atol=1e-9 * n)


def test_a_feature_that_crosses_too_many_leaves_is_nan():
    x, node_count = np.linspace(0, 1, 1000)[:, None], leaf_features.CROSSING_FACTOR + 4
    leaves = build_leaves(x, x[:, 0], 128)
    nodes, table = leaf_features.create_tables(leaves, node_count, 1)
    for node, knot in enumerate(x[4::40, 0][:node_count] + 1e-4):
        leaf_features.evaluate_node(leaves, nodes, create_sources(np.array([-knot, 1.0])), node)
    sources = create_sources(np.append([0.0, 0.0], np.ones(node_count)))
    assert np.isnan(leaf_features.evaluate_feature(leaves, nodes, table, sources, 0)[1:]).all()
    assert leaf_features.evaluate_feature(leaves, nodes, table, sources[:3], 0)[1] > 0


@settings(derandomize=True, deadline=None, max_examples=200)
@given(n=st.integers(1, 2**24), dim=st.integers(1, 40))
def test_default_leaf_count_is_one_or_fills_whole_vectors(n, dim):
    count = select_leaf_count(n, dim)
    assert count == 1 or (MIN_LEAF_COUNT <= count <= n and count % LANES == 0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    **DATA_STRATEGIES,
    leaf_count=st.sampled_from([16, 64]),
    depth=st.integers(1, 3),
    level=st.sampled_from([POSTERIOR, HOT]),
)
def test_sweep_returns_the_squared_error_of_its_final_state(
    dim, n, design, seed, leaf_count, depth, level
):
    rng, prior = np.random.default_rng(seed), bb.RelaxedSpikeSlab(depth, 6, 0.5, 1e-14, 1.5)
    x, noise = simulate_data(rng, n, dim, design)
    y = np.abs(x[:, 0] - x[:, 0].mean()) / (x[:, 0].std() + 1e-9) + noise
    state = sample_prior_state(rng, prior, x)[0]
    state.scalars["noise_precision"] = 1.0
    problem = create_problem(x, y, prior, 1.0)._replace(leaves=build_leaves(x, y, leaf_count))
    chain = SparseChain(rng, state, problem)
    chain.has_knot_moves, chain.ladder.coefficients[0] = False, level
    for _ in range(3):
        chain.scan()
        weights, sizes, *_ = state = chain.get_state()
        layers = [weights[i, : sizes[i + 1], : sizes[i] + 1] for i in range(depth + 1)]
        rows = state.free_units[: state.scalars["free_count"][0]]
        f = evaluate_layers(layers, x) + rows[:, -1] @ evaluate_free_units(rows, x)
        error = -2 * chain.ladder.statistics[0, LOG_LIKELIHOOD]
        assert error == pytest.approx(np.sum((y - f) ** 2), rel=1e-6)
