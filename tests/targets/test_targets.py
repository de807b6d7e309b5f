"""Targets and designs."""

import math

import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from besovbnn import Besov
from besovbnn.targets import (
    CLASSICAL,
    KINDS,
    classical_target,
    embedded_target,
    function_target,
    sample_design,
    wavelet_target,
)

JUMPS = Besov(2, 0.5)


def assert_standardised_and_bounded(target):
    values = target(sample_design("uniform", 2**16, target.dim, 1))
    assert abs(values.mean()) < 0.02
    assert values.std() == pytest.approx(1, abs=0.04)
    assert np.abs(values).max() <= target.sup_norm < 12


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    excess=st.floats(0.3, 2.5),
    p=st.sampled_from([0.8, 1, 2, math.inf]),
    q=st.sampled_from([1, math.inf]),
    dim=st.integers(1, 3),
    kind=st.sampled_from(KINDS),
    seed=st.integers(0, 99),
)
def test_wavelet_targets_are_standardised_and_bounded(excess, p, q, dim, kind, seed):
    space = Besov(dim * max(1 / p - 0.5, 0) + excess, p, q, dim)
    assert_standardised_and_bounded(wavelet_target(space, seed, kind, levels=15 // dim))


@pytest.mark.parametrize("name", CLASSICAL)
def test_classical_targets_are_standardised_and_bounded(name):
    target = classical_target(name)
    assert_standardised_and_bounded(target)
    assert np.abs(target([0, 1])).max() <= target.sup_norm


@pytest.mark.parametrize("space", [Besov(1), JUMPS, Besov(0.7, 1)])
def test_more_levels_refine_the_same_bounded_function(space):
    x = np.random.default_rng(0).random(2**16)
    coarse, default, fine = (wavelet_target(space, levels=levels) for levels in (12, None, 22))
    assert np.std(default(x) - fine(x)) < (1e-4 if space.s >= 1 else 1e-3)
    assert fine.sup_norm == pytest.approx(coarse.sup_norm, rel=0.01)


@pytest.mark.parametrize(("s", "dim", "levels"), [(1, 1, 12), (2, 1, 12), (2, 2, 10)])
def test_dense_energy_follows_the_power_law_from_the_coarsest_level(s, dim, levels):
    x = sample_design("grid", 2 ** (levels * dim), dim, 0)
    values = wavelet_target(Besov(s, dim=dim))(x).reshape((2**levels,) * dim)
    energies = []
    for _ in range(levels):
        bands = pywt.dwtn(values, "db8", "periodization")
        values = bands.pop("a" * dim)
        energies.insert(0, sum(np.sum(band**2) for band in bands.values()))
    assert np.diff(np.log2(energies[:5])) / 2 == pytest.approx([-s] * 4, abs=0.1)


def test_jumps_target_has_five_discontinuities():
    target = wavelet_target(JUMPS)
    for n in (2**12, 2**18):
        steps = np.abs(np.diff(target(np.linspace(0, 1, n))))
        assert np.sum(steps > 0.5) == np.sum(steps > 0.02) == 5


def test_seed_determines_the_target():
    first, repeated, other = (wavelet_target(JUMPS, seed)([0.1, 0.6]) for seed in (3, 3, 4))
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("name", ["Blocks", "Bumps", "HeaviSine", "Doppler"])
def test_closed_forms_match_pywavelets(name):
    values = classical_target(name.lower(), standardise=False)(np.arange(1, 1025) / 1024)
    # Blocks has a jump at the grid point 1/4, where PyWavelets takes the midpoint.
    assert np.sum(~np.isclose(values, pywt.data.demo_signal(name, 1024))) <= (name == "Blocks")


@pytest.mark.parametrize("n", [49, 850])
def test_doppler_has_n_finite_values_at_sizes_where_pywavelets_fails(n):
    values = classical_target("doppler")(np.arange(1, n + 1) / n)
    assert values.shape == (n,)
    assert np.isfinite(values).all()


def test_cantor_and_inverse_log_values():
    cantor = classical_target("cantor", standardise=False)
    assert cantor([0, 1 / 9, 0.25, 0.5, 0.75, 1]) == pytest.approx([0, 0.25, 1 / 3, 0.5, 2 / 3, 1])
    inverse_log = classical_target("inverse_log", standardise=False)
    assert inverse_log([0, 2 / math.e]) == pytest.approx([0, -1])


def test_embedded_target_depends_only_on_its_coordinates():
    inner = function_target(lambda x: x[:, 0] - 2 * x[:, 1], 2, Besov(2, dim=2))
    outer = embedded_target(inner, 10, [7, 3])
    x = sample_design("uniform", 50, 10, 0)
    assert outer(x) == pytest.approx(x[:, 7] - 2 * x[:, 3])
    assert (outer.dim, outer.space, outer.intrinsic.dim) == (10, inner.space, 2)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["uniform", "grid", "nonuniform"]),
    n=st.integers(16, 3000),
    dim=st.integers(1, 4),
)
def test_designs_have_n_distinct_points_in_the_cube(kind, n, dim):
    x = sample_design(kind, n, dim, np.random.default_rng(0))
    assert np.unique(x, axis=0).shape == (n, dim)
    assert 0 <= x.min() < x.max() <= 1


@pytest.mark.statistical
def test_nonuniform_design_has_its_stated_density():
    x = sample_design("nonuniform", 20_000, 1, 0).ravel()
    assert stats.kstest(x, lambda t: (t + t**2) / 2).pvalue > 0.001


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wavelet_target(Besov(2, dim=4)), "limit of 3"),
        (lambda: wavelet_target(Besov(7)), "limit of 6"),
        (lambda: wavelet_target(JUMPS, kind="mixd"), "did you mean 'mixed'"),
        (lambda: wavelet_target(JUMPS, wavelet="bior2.2"), "orthogonal"),
        (lambda: wavelet_target(JUMPS, wavelet="db2"), "too rough"),
        (lambda: wavelet_target(JUMPS, wavelet="db4"), "too rough"),
        (lambda: classical_target("dopler"), "did you mean 'doppler'"),
        (lambda: classical_target("blocks")([1.5]), r"\[0, 1\]"),
        (lambda: classical_target("blocks")([math.nan]), "NaN"),
        (lambda: function_target(lambda x: x, 2), "must map shape"),
        (lambda: function_target(lambda x: x * math.inf), "NaN or infinity"),
        (lambda: function_target(lambda x: 0 * x, standardise=True), "constant"),
        (lambda: function_target(np.sin, sup_norm=0.5), "reaches 0.84"),
        (lambda: function_target(np.sin, 1, Besov(2, dim=2)), "dim = 1"),
        (lambda: embedded_target(classical_target("bumps"), 3, [0, 1]), "1 distinct"),
        (lambda: sample_design("grid", 100, 10, 0), r"at least 2\^10"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
