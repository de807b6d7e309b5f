"""The error rates and the power that theory/verdicts.md states, on synthetic slopes."""

import math
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from besovbnn.studies.analysis.intervals import MetricSamples, Slope, fit_slope
from besovbnn.studies.analysis.verdicts import ATTAINED, NOT_ATTAINED, Case
from besovbnn.theory.spaces import Besov

ROOT = Path(__file__).parents[2]
CELL_SD = 0.1


def make_case(slope, optimal=-1 / 3):
    return Case("spike_slab", "", "", "", 1, "primary", True, optimal, optimal, slope)


def read_design(study):
    """Return n and the seed of each cell on a bundled study's first target, and its exponent."""
    settings = tomllib.loads((ROOT / "sims" / f"{study}.toml").read_text(encoding="utf-8"))
    target = next(iter(settings["targets"].values()))
    grid = settings["sizes"], target.get("seeds", [0]), range(settings["replicates"])
    n, seed, _ = (axis.ravel() for axis in np.meshgrid(*grid, indexing="ij"))
    return n, seed, Besov(target["s"], dim=target.get("dim", 1)).minimax_slope


def make_expected_slope(n, seed, max_bias=0.0):
    """Return a slope with the true standard error of the design, by the textbook formulas."""
    centred = np.log(np.unique(n)) - np.log(np.unique(n)).mean()
    count, seed_count = len(n) / len(centred), len(set(seed))
    welch_dof = (count - 1) * (centred @ centred) ** 2 / np.sum(centred**4)
    standard_error = CELL_SD / math.sqrt(count * centred @ centred)
    bias = max_bias * np.abs(centred).sum() / (centred @ centred)
    return Slope(0.0, standard_error, seed_count - 1 if seed_count > 1 else welch_dof, bias)


def simulate_slopes(n, seed, trial_count, sd=CELL_SD, **sampler_error):
    """Fit `trial_count` data sets whose true slope is 0."""
    noise = sd * np.random.default_rng(0).normal(size=(trial_count, len(n)))
    return [fit_slope(MetricSamples.from_columns(n, seed, row), **sampler_error) for row in noise]


def count_answers(slopes, true_slope, answer, optimal=-1 / 3):
    shifted = (slope._replace(estimate=slope.estimate + true_slope) for slope in slopes)
    return sum(make_case(slope, optimal).rate_verdict == answer for slope in shifted)


def test_manual_states_the_power_of_each_bundled_study_with_roles():
    text = (ROOT / "theory" / "verdicts.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)` \| (\d+ to .*) \|$", text, re.M))
    expected = {}
    for path in (ROOT / "sims").glob("*.toml"):
        if "[roles" in path.read_text(encoding="utf-8"):
            n, seed, optimal = read_design(path.stem)
            case, biased = (make_case(make_expected_slope(n, seed, b), optimal) for b in (0, 0.03))
            design = f"{n.min()} to {n.max()} | {np.sum(n == n[0])} | {optimal:.2f}"
            powers = f"{case.power:.2f} | {biased.power:.2f} | {case.rejection_power:.2f}"
            expected[path.stem] = f"{design} | {powers}"
    assert rows == expected


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("sizes", "seed_count", "replicates"),
    [([2**10, 2**13, 2**16, 2**20], 5, 1), ([256, 1024, 4096], 1, 5), ([256, 1024, 4096], 1, 1)],
)
def test_error_rates_and_power_match_simulation(sizes, seed_count, replicates):
    grid = np.meshgrid(sizes, range(seed_count), range(replicates))
    n, seed, trial_count = grid[0].ravel(), grid[1].ravel(), 800
    expected = make_expected_slope(n, seed)
    case = make_case(expected if len(n) > len(sizes) else expected._replace(dof=len(n) - 2))
    slopes = simulate_slopes(n, seed, trial_count)
    for true_slope, answer, probability in [
        (-0.85 / 3, ATTAINED, 0.025),
        (-0.85 / 3, NOT_ATTAINED, 0.025),
        (-1 / 3, ATTAINED, case.power),
        (-1 / 4, NOT_ATTAINED, case.rejection_power),
    ]:
        count = count_answers(slopes, true_slope, answer)
        # Estimated degrees of freedom make the test conservative, as the manual says.
        minimum = probability - min(0.03, 0.15 * probability) * (replicates > 1)
        assert stats.binom.ppf(2e-5, trial_count, minimum) <= count, answer
        assert count <= stats.binom.isf(2e-5, trial_count, probability), answer


@pytest.mark.statistical
def test_bias_allowance_keeps_the_level_under_the_least_favourable_sampler_bias():
    n, trial_count = np.repeat([256, 1024, 4096], 5), 300
    bias = 2 * 0.03 / math.log(16)  # +3% at the smallest size and -3% at the largest
    allowed = simulate_slopes(n, 0 * n, trial_count, sd=0.02, max_biases=0.03)
    ignored = [slope._replace(max_bias=0.0) for slope in allowed]
    limit = stats.binom.ppf(0.9999, trial_count, 0.025)
    assert count_answers(allowed, -0.85 / 3 - bias, ATTAINED) <= limit
    assert count_answers(ignored, -0.85 / 3 - bias, ATTAINED) > trial_count / 2


@pytest.mark.parametrize("dof", [1, 4, 1000])
def test_power_increases_from_the_level_to_one(dof):
    powers = [Slope(0, 0.01, dof).compute_power(x) for x in [-9, *np.arange(0, 0.6, 0.01), 9]]
    assert (np.diff(powers) >= -1e-12).all()
    assert [powers[0], powers[1], powers[-1]] == pytest.approx([0, 0.025, 1], abs=1e-4)
    assert Slope(0, 0.0, dof).compute_power(0.01) == pytest.approx(1, abs=1e-4)
