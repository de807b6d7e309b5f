"""Every log quantity against mpmath at 400 digits, using independent formulas."""

import itertools
import math
import sys

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import besovbnn as bb

mp = mpmath.mp.clone()
mp.dps = 400
SPACE = bb.Besov(1.5, 1, dim=2)
SIZES = [(100, 2, 40, 120, 0.5), (10**6, 13, 4000, 10**5, 20.0), (10**12, 50, 10**6, 10**9, 1e6)]


def compute_normal_tail(z):
    # mpmath's erfc has an intermediate overflow at large z; U(1/2, 1/2, x) does not.
    if z < 1e100:
        return mp.erfc(z / mp.sqrt(2))
    return mp.exp(-(z**2) / 2) * mp.hyperu(0.5, 0.5, z**2 / 2) / mp.sqrt(mp.pi)


def create_student_functions(df):
    df = mp.mpf(df)
    return (
        lambda z: (1 + z**2 / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5)),
        lambda z: mp.betainc(df / 2, 0.5, 0, df / (df + z**2), regularized=True),
    )


def compute_horseshoe_tail(z):
    """The series of e^x E1(x), with x = z^2 / 2, integrated term by term."""
    x = z**2 / 2
    if x > 250:  # asymptotic; the last term is below 1e-80 of the first
        terms = [(-1) ** k * mp.factorial(k) / ((k + 0.5) * x**k) for k in range(100)]
        return mp.fsum(terms) / mp.sqrt(x * mp.pi**3)
    total, power, digamma, log_x = 0, mp.sqrt(x), -mp.euler, mp.log(x)
    for k in range(1500):
        total += power / (k + 0.5) * (digamma - log_x + 1 / mp.mpf(k + 0.5))
        power, digamma = power * x / (k + 1), digamma + mp.one / (k + 1)
    return 1 - total / mp.pi**1.5


# The density and the two-sided tail at unit scale.
REFERENCE_FUNCTIONS = {
    "gaussian": (mp.npdf, compute_normal_tail),
    "laplace": (lambda z: mp.exp(-z) / 2, lambda z: mp.exp(-z)),
    "cauchy": (lambda z: 1 / (mp.pi * (1 + z**2)), lambda z: 2 * mp.acot(z) / mp.pi),
    "uniform": (lambda z: mp.mpf(z <= 1) / 2, lambda z: max(1 - z, mp.zero)),
    "t3": create_student_functions(3),
    "logistic": (lambda z: mp.sech(z / 2) ** 2 / 4, lambda z: 2 / (1 + mp.exp(z))),
    "horseshoe": (
        lambda z: mp.exp(z**2 / 2) * mp.e1(z**2 / 2) / mp.sqrt(2 * mp.pi**3),
        compute_horseshoe_tail,
    ),
}


def assert_close(value, expected):
    if expected < -sys.float_info.max:  # below the float64 range
        assert value == -math.inf
    else:
        assert abs(value - expected) <= 1e-8 * max(1, abs(expected))


def assert_matches_mpmath(g, components, n, depth, width, sparsity, bound):
    """`parts` lists the (weight, family, scale) of each component of g."""
    result = bb.check_conditions(
        g, SPACE, n, depth=depth, width=width, sparsity=sparsity, bound=bound, K=5, K0=6
    )
    n, bound = mp.mpf(n), mp.mpf(bound)
    eps = n ** (-mp.mpf(3) / 10) * mp.log(n) ** 1.5
    a = eps / (72 * depth * max(bound, 1) ** (depth - 1) * mp.mpf(width + 1) ** depth)

    def compute_tail(t):
        return mp.fsum(
            weight * REFERENCE_FUNCTIONS[family][1](t / scale)
            for weight, family, scale in components
        )

    density_at_bound = mp.fsum(
        weight * REFERENCE_FUNCTIONS[family][0](bound / scale) / scale
        for weight, family, scale in components
    )
    assert_close(result.log_a, mp.log(a))
    assert_close(result.log_tail, mp.log(compute_tail(a)))
    assert_close(result.log_eta, -5 * n * eps**2 / sparsity)
    assert_close(result.log_g_at_bound, mp.log(density_at_bound))
    assert_close(result.log_v, mp.log(compute_tail(bound)))
    if compute_tail(bound) > 0 and mp.log(compute_tail(bound)) < -1e-3:
        assert_close(result.margin_13, mp.log(-mp.log(compute_tail(bound)) / (6 * n * eps**2)))


PRIOR_FACTORIES = {
    "gaussian": lambda scale: bb.Gaussian(2, 3, scale),
    "laplace": lambda scale: bb.Laplace(2, 3, scale),
    "t3": lambda scale: bb.StudentT(2, 3, scale, df=3),
    "horseshoe": lambda scale: bb.Horseshoe(2, 3, scale),
}
SCIPY_FAMILIES = {"gaussian": stats.norm, "cauchy": stats.cauchy, "logistic": stats.logistic}
SCIPY_VARIABLES = {"gaussian": stats.Normal(), "cauchy": stats.make_distribution(stats.cauchy)()}
SCALES = [1e-100, 1e-14, 1e-4, 1.0]


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("family", PRIOR_FACTORIES)
def test_continuous_prior_matches_mpmath(family, sizes):
    for scale in SCALES:
        assert_matches_mpmath(PRIOR_FACTORIES[family](scale), [(1, family, scale)], *sizes)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("family", SCIPY_FAMILIES)
def test_frozen_scipy_distribution_matches_mpmath(family, sizes):
    """The logistic has no closed form in the package, so it goes through the quadrature."""
    for scale in SCALES:
        assert_matches_mpmath(SCIPY_FAMILIES[family](scale=scale), [(1, family, scale)], *sizes)


@pytest.mark.parametrize("sizes", SIZES)
def test_relaxed_prior_matches_mpmath(sizes):
    bound = sizes[-1]
    for spike, slab, sd in itertools.product(
        ["gaussian", "laplace"], ["uniform", "gaussian"], [1e-300, 1e-100, 1e-4]
    ):
        prior = bb.RelaxedSpikeSlab(2, 3, 1e-3, sd, bound, spike=spike, slab=slab)
        scale = mp.mpf(sd) / (mp.sqrt(2) if spike == "laplace" else 1)
        assert_matches_mpmath(
            prior, [(1 - mp.mpf(1e-3), spike, scale), (1e-3, slab, bound)], *sizes
        )


@pytest.mark.parametrize("sizes", SIZES[:2])
@pytest.mark.parametrize("family", ["gaussian", "cauchy"])
def test_log_density_function_matches_mpmath(family, sizes):
    for scale in (1e-100, 1.0):
        assert_matches_mpmath(
            SCIPY_FAMILIES[family](scale=scale).logpdf, [(1, family, scale)], *sizes
        )


def test_spike_scale_below_float64_range_matches_mpmath():
    n, depth, width, sparsity, bound = SIZES[-1]
    sizes = {"depth": depth, "width": width, "sparsity": sparsity, "bound": bound}
    density = bb.design_prior("relaxed", SPACE, n, **sizes).density
    assert density.components[0].log_scale < -1400
    spike, slab = density.components
    weight = mp.exp(slab.log_weight)
    components = [(1 - weight, "gaussian", mp.exp(spike.log_scale)), (weight, "uniform", bound)]
    assert_matches_mpmath(density, components, *SIZES[-1])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    family=st.sampled_from(["gaussian", "cauchy"]),
    log_n=st.floats(2, 12),
    depth=st.integers(2, 50),
    width=st.integers(10, 10**6),
    log_bound=st.floats(-1, 6),
    log_scale=st.floats(-100, 2),
)
def test_random_sizes_and_scales_match_mpmath(family, log_n, depth, width, log_bound, log_scale):
    scale, sizes = 10**log_scale, (round(10**log_n), depth, width, 3 * width, 10**log_bound)
    assert_matches_mpmath(SCIPY_FAMILIES[family](scale=scale), [(1, family, scale)], *sizes)


@pytest.mark.parametrize("cutoff", [1e-12, 0.5, 3, 1e30])
@pytest.mark.parametrize("family", ["gaussian", "cauchy"])
def test_truncated_scipy_variable_matches_mpmath(family, cutoff):
    variable = 0.5 * stats.truncate(SCIPY_VARIABLES[family], -cutoff, cutoff)
    density, (pdf, tail) = bb.Custom(1, 1, variable).density, REFERENCE_FUNCTIONS[family]
    removed_mass = tail(mp.mpf(cutoff))
    for z in map(mp.mpf, [1e-20 * cutoff, 0.9 * cutoff]):
        assert_close(density.log_density(float(z / 2)), mp.log(2 * pdf(z) / (1 - removed_mass)))
        expected = mp.log((tail(z) - removed_mass) / (1 - removed_mass))
        assert_close(density.log_tail(math.log(z / 2)), expected)
    assert density.log_density(0.6 * cutoff) == density.log_tail(math.log(cutoff)) == -math.inf


@pytest.mark.parametrize("df", [0.3, 3, 1000])
@pytest.mark.parametrize("z", [1e-9, 0.5, 7, 60, 1e7, 1e11, 1e200])
def test_student_t_matches_mpmath_on_every_branch(df, z):
    density, (pdf, tail) = bb.Density.named("student_t", 0, df), create_student_functions(df)
    assert_close(float(density.log_density(z)), mp.log(pdf(mp.mpf(z))))
    assert_close(density.log_tail(math.log(z)), mp.log(tail(mp.mpf(z))))


@pytest.mark.parametrize("z", [1e-30, 2e-9, 4e-9, 0.3, 3, 28, 29, 4e8, 5e8])
def test_horseshoe_matches_mpmath_on_every_branch(z):
    density, (pdf, tail) = bb.Density.named("horseshoe", 0), REFERENCE_FUNCTIONS["horseshoe"]
    assert_close(float(density.log_density(-z)), mp.log(pdf(mp.mpf(z))))
    assert_close(density.log_tail(math.log(z)), mp.log(tail(mp.mpf(z))))


@pytest.mark.parametrize("g", [bb.Gaussian(2, 3), stats.norm(), stats.norm().logpdf])
def test_normal_tail_at_40_sd_does_not_underflow(g):
    result = bb.check_conditions(g, SPACE, 100, bound=40.0)
    assert result.log_v - math.log(2) == pytest.approx(-804.608, abs=1e-3)
