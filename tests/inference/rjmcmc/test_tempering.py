"""The tempering path, the spacing of its levels, and the counters of a ladder."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn.inference.rjmcmc import config, path
from besovbnn.inference.rjmcmc.acceptance import create_acceptance_counts
from besovbnn.inference.rjmcmc.tempering import FREE_UNITS, _propose_swaps, create_ladder
from besovbnn.priors.sparse import build_size_prior
from tests.support.invariance import HOT, POSTERIOR

PRIORS = [
    bb.SpikeSlab(1, 4, 1, 2.0),
    bb.SpikeSlab(2, 24, 67, 16.0),
    bb.RelaxedSpikeSlab(3, 8, 0.9, 1e-14, 2.0),
    bb.Adaptive(),
]


def run_swaps(ladder, scan_count):
    """Propose the swaps of `scan_count` scans, and return the ladder's round trips so far."""
    rng, counts = np.random.default_rng(0), create_acceptance_counts()
    for _ in range(scan_count):
        _propose_swaps(rng, counts, ladder)
    return ladder.scalars["round_trips"][0]


@pytest.mark.parametrize("dim", [1, 2, 30])
@pytest.mark.parametrize("prior", PRIORS)
def test_path_is_the_posterior_at_zero_and_has_free_units_elsewhere(prior, dim):
    positions = np.array([0.0, 1e-9, 1e-3, 0.5, 1.0])
    coefficients = path.compute_coefficients(positions, build_size_prior(prior, 100, dim), dim, 0.3)
    # The factors for inner units and weights do not matter where there is no free unit.
    assert list(np.delete(coefficients[0], [1, 2])) == list(np.delete(POSTERIOR, [1, 2]))
    assert np.isfinite(coefficients.ravel()[1:]).all()
    assert (np.diff(coefficients[:4, FREE_UNITS]) > 0).all()
    assert (np.diff(coefficients[:, -1]) <= 0).all()
    assert coefficients[-1, -1] == pytest.approx(0.3)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0, 1)), min_size=1, max_size=60))
def test_respaced_positions_increase_from_zero_to_one(pairs):
    gaps, rates = np.array(pairs).T
    positions = path.respace_positions(np.append(0.0, np.cumsum(gaps) / gaps.sum()), rates)
    assert positions[0] == 0 and positions[-1] == pytest.approx(1)
    assert (np.diff(positions) > 0).all()
    assert 2 <= len(positions) <= config.MAX_LEVEL_COUNT


def test_levels_are_added_where_swaps_are_rejected():
    positions = np.linspace(0, 1, 9)
    low, high = (
        path.respace_positions(positions, np.repeat([0.3, rate], 4)) for rate in (0.3, 0.9)
    )
    np.testing.assert_allclose(low[2:], np.linspace(0, 1, len(low))[2:])
    assert len(high) > len(low)
    assert np.sum(high > 0.5) > 2 * np.sum(high < 0.5)


@pytest.mark.parametrize("level_count", [2, 4, 7])
def test_accepting_every_swap_gives_one_round_trip_in_two_scans(level_count):
    ladder = create_ladder(np.array([HOT] * level_count))
    assert run_swaps(ladder, level_count - 1) == 0
    initial_count = run_swaps(ladder, 2 * level_count)
    assert run_swaps(ladder, 100) == initial_count + 50
    assert not path.compute_rejection_rates([ladder]).any()


def test_a_single_level_makes_no_round_trip():
    assert run_swaps(create_ladder(np.array([POSTERIOR])), 10) == 0


def test_replicas_with_free_units_never_reach_the_posterior():
    ladder = create_ladder(np.array([POSTERIOR, HOT, HOT]))
    ladder.statistics[1:, FREE_UNITS] = 1
    assert run_swaps(ladder, 50) == 0 and ladder.replicas[0] == 0
    assert list(path.compute_rejection_rates([ladder])) == [1, 0]


def test_rejection_rates_are_pooled_over_all_scans():
    ladders = [create_ladder(np.array([HOT, HOT._replace(unit=HOT.unit + 1)])) for _ in range(2)]
    ladders[0].statistics[1, FREE_UNITS] = 2
    run_swaps(ladders[0], 1)
    run_swaps(ladders[1], 3)
    assert path.compute_rejection_rates(ladders) == pytest.approx([(1 - math.exp(-2)) / 4])
