"""Slopes, intervals, masses and crossovers, on synthetic cells with known values."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import besovbnn as bb
from besovbnn.studies.analysis import intervals, tables
from besovbnn.studies.analysis.intervals import MetricSamples
from besovbnn.studies.cell_table import tabulate_cells
from besovbnn.studies.summaries import compute_midpoints

SIZES = 4 ** np.arange(4, 9)
SPACE = bb.Besov(2, 0.5)


def make_cell_grid(replicates, seeds):
    n, seed, _ = np.meshgrid(SIZES, range(seeds), range(replicates))
    return n.ravel(), seed.ravel()


def make_records(method, metric, formula, **fields):
    return [
        {"target": "t", "target_seed": 0, "method": method, "n": int(n), "replicate": replicate}
        | {"exact": False, "converged": True, "key": f"{method}{n}{replicate}", metric: formula(n)}
        | fields
        for n in SIZES
        for replicate in range(2)
    ]


def test_one_replicate_gives_the_ordinary_least_squares_interval():
    values = np.random.default_rng(0).normal(size=len(SIZES))
    fitted = stats.linregress(np.log(SIZES), values)
    half_width = stats.t.ppf(0.975, len(SIZES) - 2) * fitted.stderr
    interval = intervals.estimate_slope(MetricSamples.from_columns(SIZES, 0 * SIZES, values))
    assert interval == pytest.approx(
        (fitted.slope, fitted.slope - half_width, fitted.slope + half_width)
    )


def test_replicates_at_two_sizes_give_the_welch_interval():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, 3), rng.normal(0, 5, 6)
    samples = MetricSamples.from_columns([1] * 3 + [math.e] * 6, [0] * 9, [*first, *second])
    limits = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert intervals.estimate_slope(samples) == pytest.approx(
        (second.mean() - first.mean(), *limits)
    )


@pytest.mark.parametrize("name", ["rates", "classical", "comparison"])
def test_stored_tables_are_reproduced(name):
    bb.load_results(Path(__file__).parents[2] / "results" / name).check_tables()


@pytest.mark.statistical
@pytest.mark.parametrize(("replicates", "seeds"), [(4, 1), (1, 4), (2, 3)])
def test_intervals_cover_95_percent(replicates, seeds):
    rng, trials = np.random.default_rng(1), 600
    n, seed = make_cell_grid(replicates, seeds)
    slope_covered = crossover_covered = 0
    for _ in range(trials):
        slopes = -0.3 + (seeds > 1) * rng.normal(0, 0.03, seeds)  # one per target seed
        noise = rng.normal(size=len(n)) * 0.2 * (n / 256) ** -0.25  # heteroscedastic in n
        readings = MetricSamples.from_columns(n, seed, slopes[seed] * np.log(n / 9000) + noise)
        _, low, high = intervals.estimate_slope(readings)
        slope_covered += low < -0.3 < high
        _, low, high = intervals.estimate_crossover(readings)
        crossover_covered += low < 9000 < high
    error = math.sqrt(0.95 * 0.05 / trials)
    assert slope_covered / trials == pytest.approx(0.95, abs=3.5 * error)
    assert crossover_covered / trials == pytest.approx(0.95, abs=3.5 * error)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.floats(-1, 1), st.floats(-5, 5), st.integers(1, 3), st.integers(1, 3), st.randoms())
def test_adding_a_line_shifts_the_slope_and_its_interval(
    added_slope, intercept, replicates, seeds, random
):
    n, seed = make_cell_grid(replicates, seeds)
    values = np.random.default_rng(0).normal(size=len(n))
    before = np.array(intervals.estimate_slope(MetricSamples.from_columns(n, seed, values)))
    order = random.sample(range(len(n)), len(n))
    after = intervals.estimate_slope(
        MetricSamples.from_columns(
            n, seed, values + intercept + added_slope * np.log(n)
        ).select_cells(order)
    )
    np.testing.assert_allclose(after, before + added_slope, atol=1e-9)


def test_unidentified_estimates_and_limits_are_nan():
    assert np.isnan(
        intervals.estimate_slope(MetricSamples.from_columns([64, 64], [0, 0], [1, 2]))
    ).all()
    estimate, low, high = intervals.estimate_slope(
        MetricSamples.from_columns([64, 128], [0, 0], [0, -math.log(2)])
    )
    assert estimate == pytest.approx(-1) and math.isnan(low) and math.isnan(high)


def test_theorem_rate_gives_bound_slope_and_corrected_minimax_slope():
    rows = make_records("m", "error", lambda n: 0.1 * n**-0.4 * math.log(n) ** 1.5)
    rows[0]["converged"] = False
    (rate,) = tables.tabulate_rates(tabulate_cells(rows), {"t": SPACE}).itertuples()
    expected = np.polyfit(np.log(SIZES), np.log(SPACE.theorem_rate(SIZES)), 1)[0]
    assert [rate.slope, rate.bound_slope] == pytest.approx([expected, expected])
    assert [rate.corrected_slope, rate.minimax_slope] == pytest.approx([-0.4, -0.4])
    assert (rate.linear_slope, rate.cells, rate.unconverged, rate.failed) == (-0.25, 10, 1, 0)


@pytest.mark.parametrize(
    ("slope", "crossing", "position"),
    [
        (-0.4, 5000, "within the grid"),
        (-0.4, 1e7, "beyond the grid"),
        (-0.4, 20, "below the grid"),
        (-0.1, math.nan, "not gaining"),
    ],
)
def test_crossover_of_power_laws_is_located_from_the_error_metric(slope, crossing, position):
    pivot = 100 if math.isnan(crossing) else crossing
    rows = make_records("kernel", "error", lambda n: (n / pivot) ** -0.25)
    rows += make_records("m", "error", lambda n: (n / pivot) ** slope, distance=9.0)
    (row,) = tables.tabulate_crossovers(tabulate_cells(rows), ["kernel"]).itertuples()
    assert (row.position, row.crossover) == (position, pytest.approx(crossing, nan_ok=True))
    assert row.last_ratio == pytest.approx((SIZES[-1] / pivot) ** (slope + 0.25))


def test_mass_outside_the_ball_of_a_uniform_distance():
    quantiles = compute_midpoints(200).tolist()
    rows = make_records("m", "distance", lambda n: 0.5, quantiles=quantiles, mass_unbounded=0.25)
    masses = tables.tabulate_masses(tabulate_cells(rows), rows, {"t": SPACE}, [1.0, 0.1])
    balls = masses[masses["event"] == "distance > M eps_n"]
    expected = np.clip(1 - balls["multiple"] * SPACE.theorem_rate(balls["n"]), 0, 1)
    assert len(balls) == 10
    assert ((balls["mass_low"] <= expected) & (expected <= balls["mass_high"])).all()
    np.testing.assert_allclose(balls["mass"], expected, atol=0.0025)
    assert set(masses.loc[masses["event"] == "sup_norm > F", "mass"]) == {0.25}
