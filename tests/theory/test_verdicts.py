"""Verdicts against the derivations in theory/conditions.md, and input validation."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import besovbnn as bb

SPACE, N = bb.Besov(1, 1), 1000
SIZES = {"depth": 3, "width": 40, "sparsity": 120, "bound": 20.0}
LOG_SPARSITY_FRACTION = math.log(120 / 3401)
SLAB = stats.uniform(-20, 40)
LAPLACE = stats.make_distribution(stats.laplace)()
SPIKE = stats.norm(scale=1e-20)

SPACES = st.builds(bb.Besov, s=st.floats(0.2, 12), dim=st.integers(1, 6))
property_settings = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def run_check(g, **overrides):
    return bb.check_conditions(g, SPACE, N, **SIZES | overrides)


def get_status(result, name):
    return result.verdicts[name].status


@pytest.mark.parametrize(
    ("g", "failed"),
    [
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 20.0), []),
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 20.0, spike="laplace"), []),
        (bb.RelaxedSpikeSlab(3, 40, 0.04, 1e-20, 20.0), ["(11)"]),
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 19.0), ["(12)"]),
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 21.0), ["(13)"]),
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 20.0, slab="gaussian"), ["(13)"]),
        (bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-20, 20.0, slab="gaussian", slab_sd=1e-3), ["(13)"]),
        (bb.Gaussian(3, 40), ["(11)", "(13)"]),
        (bb.Laplace(3, 40), ["(11)", "(13)"]),
        (bb.StudentT(3, 40), ["(11)", "(13)"]),
        (bb.Horseshoe(3, 40), ["(11)", "(12)", "(13)"]),
        (bb.Gaussian(3, 40, 1e-200), ["(12)"]),
        (bb.Laplace(3, 40, 1e-14), ["(12)"]),
        (bb.StudentT(3, 40, 1e-14), ["(13)"]),
        (bb.Horseshoe(3, 40, 1e-14), ["(12)", "(13)"]),
        (SLAB, ["(11)"]),
        (stats.triang(0.5, -20, 40), ["(11)", "(12)"]),
        (stats.dgamma(0.5), ["(11)", "(12)", "(13)"]),
        (stats.dgamma(2), ["decreasing", "(11)", "(13)"]),
        (stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=3)]), ["decreasing", "(11)", "(13)"]),
        ([(0.98, SPIKE), (0.02, SLAB)], []),
        ([(0.98, stats.logistic(0, 1e-20)), (0.02, stats.truncnorm(-2.1, 2.1, 0, 20 / 2.1))], []),
        ([(0.98, stats.cauchy(0, 1e-20)), (0.02, SLAB)], ["(13)"]),
        ([(0.98, SPIKE), (0.01, SLAB), (0.01, stats.uniform(-1, 2))], ["(12)"]),
        ([(0.98, SPIKE), (0.01, SLAB), (0.01, stats.triang(0.5, -1, 2))], []),
        (
            stats.Mixture(
                [stats.Normal(sigma=1e-20), stats.Uniform(a=-20, b=20)], weights=[0.98, 0.02]
            ),
            [],
        ),
    ],
)
def test_failed_conditions_match_derivation(g, failed):
    result = run_check(g)
    assert result.failed == failed
    assert result.status == ("fails" if failed else "holds")


@property_settings
@given(SPACES, st.floats(1, 12), st.sampled_from(["gaussian", "laplace"]))
def test_relaxed_prior_for_space_satisfies_all_conditions(space, log_n, spike):
    n, constants = round(10**log_n), bb.Constants(0.25, 8, 4, 4)
    prior = bb.RelaxedSpikeSlab.for_space(space, n, constants, spike=spike)
    design = bb.design_prior("relaxed", space, n, spike=spike, constants=constants)
    result = bb.check_conditions(prior, space, n, constants=constants)
    assert result.status == design.conditions.status == "holds"
    assert prior.density.components[0].log_scale == pytest.approx(
        design.density.components[0].log_scale
    )
    assert prior.inclusion == pytest.approx(0.9 * math.exp(design.conditions.sizes.log_share))


@property_settings
@given(
    SPACES, st.sampled_from(["gaussian", "laplace", "student_t", "horseshoe"]), st.floats(-900, 5)
)
def test_single_component_density_fails_at_every_scale(space, name, log_scale):
    assert bb.check_conditions(bb.Density.named(name, log_scale), space, N).status == "fails"


@pytest.mark.parametrize("space", [SPACE, bb.Besov(4.0), bb.Besov(0.7, dim=3)])
@pytest.mark.parametrize(
    ("family", "options", "conflicts"),
    [
        ("relaxed", {}, set()),
        ("relaxed", {"slab": "gaussian"}, {("(12)", "(13)")}),
        ("gaussian", {}, {("(11)", "(12)"), ("(12)", "(13)")}),
        ("laplace", {}, {("(11)", "(12)"), ("(12)", "(13)")}),
        ("student_t", {}, {("(12)", "(13)")}),
        ("uniform", {}, {("(11)", "(12)")}),
        ("horseshoe", {}, {("(12)",)}),
    ],
)
def test_design_reports_conflicting_conditions(space, family, options, conflicts):
    design = bb.design_prior(family, space, N, **options)
    assert set(design.conflicts) == conflicts
    assert design.conditions.failed == (["(12)"] if conflicts else [])
    assert get_status(design.conditions, "(11)") == get_status(design.conditions, "(13)") == "holds"


def test_a_n_is_lowered_until_mass_outside_it_is_within_both_bounds():
    g = [(1 - 1e-200, SPIKE), (1e-200, SLAB)]
    result = run_check(g, sparsity=3000)
    log_share = math.log(3000 / 3401)
    assert result.log_tail < log_share + result.log_eta  # the bound in (10) itself is too large
    assert result.log_a_chosen < result.log_a
    log_tail = math.log(2 * SPIKE.sf(math.exp(result.log_a_chosen)))
    assert log_share + result.log_eta <= log_tail < log_share
    assert get_status(result, "(11)") == "holds"


def test_sparsity_mass_condition_is_undecided_at_its_threshold():
    inclusion = math.exp(LOG_SPARSITY_FRACTION)
    assert run_check(bb.RelaxedSpikeSlab(3, 40, inclusion, 1e-20, 20.0)).status == "undecided"


def test_family_must_satisfy_sparsity_mass_condition_at_every_larger_n():
    result = run_check(lambda n: bb.RelaxedSpikeSlab(3, 40, 0.02, 1e-200 / n, 20.0))
    assert result.margin_11 > 0
    assert result.failed == ["(11)"]


@pytest.mark.parametrize(
    ("negative_log_weight", "expected"),
    [
        (lambda n: math.log(n), "holds"),
        (lambda n: 50 * math.log(n) ** 2, "holds"),
        (lambda n: 50 * math.log(n) ** 2 - 1000, "holds"),
        (lambda n: math.log(n) ** 2.2, "undecided"),
        (lambda n: 1e4 + n**0.2, "undecided"),
        (lambda n: math.log(n) ** 3, "fails"),
        (lambda n: n**0.2, "fails"),
    ],
)
def test_density_at_bound_condition_depends_on_growth_of_negative_log_density(
    negative_log_weight, expected
):
    def create_density(n):
        spike, slab = bb.RelaxedSpikeSlab(3, 40, 0.5, 1e-20, 20.0).density.components
        return bb.Density.from_spike_and_slab(
            spike, slab._replace(log_weight=-negative_log_weight(n))
        )

    assert get_status(run_check(create_density), "(12)") == expected


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (lambda n: 1.1, "holds"),
        (lambda n: math.log(n), "holds"),
        (lambda n: 1.0, "undecided"),
        (lambda n: 1000 / math.log(n), "undecided"),
        (lambda n: 1e-3 * math.log(n), "undecided"),
        (lambda n: 0.9, "fails"),
        (lambda n: 1e12 / (n * SPACE.theorem_rate(n) ** 2), "fails"),
    ],
)
def test_tail_mass_condition_depends_on_ratio_of_exponent_to_threshold(ratio, expected):
    def create_density(n):  # a Laplace tail is exp(-B / scale)
        return stats.laplace(scale=20 / (ratio(n) * 5 * n * SPACE.theorem_rate(n) ** 2))

    assert get_status(run_check(create_density), "(13)") == expected


def test_log_density_family_with_jump_at_bound_matches_closed_form():
    def create_density(n):
        prior = bb.RelaxedSpikeSlab.for_space(SPACE, n)
        spike = stats.norm(scale=prior.spike_sd)
        slab = stats.uniform(-prior.bound, 2 * prior.bound)
        return lambda t: np.logaddexp(
            np.log1p(-prior.inclusion) + spike.logpdf(t), np.log(prior.inclusion) + slab.logpdf(t)
        )

    numerical = bb.check_conditions(create_density, SPACE, N)
    exact = bb.check_conditions(lambda n: bb.RelaxedSpikeSlab.for_space(SPACE, n), SPACE, N)
    assert numerical.status == exact.status == "holds"
    for name in ("log_tail", "log_g_at_bound", "log_v"):
        expected = [getattr(point, name) for point in exact.points]
        assert [getattr(point, name) for point in numerical.points] == pytest.approx(expected, 1e-8)


def test_interior_jump_of_log_density_is_detected():
    def compute_step_log_density(t):
        return np.select([abs(t) <= 1, abs(t) <= 20], np.log([0.31, 0.01]), -np.inf)

    result = run_check(compute_step_log_density)
    assert "jumps" in result.verdicts["(12)"].reason
    assert run_check(compute_step_log_density, bound=0.5).log_v == pytest.approx(
        math.log(0.69), abs=1e-8
    )


@pytest.mark.parametrize(
    ("variable", "frozen"),
    [
        (LAPLACE * 1e-30, stats.laplace(scale=1e-30)),
        (-LAPLACE / 1e30 + 0, stats.laplace(scale=1e-30)),
        (stats.truncate(LAPLACE) * 1e-30, stats.laplace(scale=1e-30)),
        ((stats.Normal(mu=1, sigma=2) - 1) * 1e-200, stats.norm(scale=2e-200)),
        (stats.make_distribution(stats.norm)() * 1e-200, stats.norm(scale=1e-200)),
        (stats.make_distribution(stats.t)(df=4) * 1e-200, stats.t(4, scale=1e-200)),
        (stats.make_distribution(stats.cauchy)() * 1e-200, stats.cauchy(scale=1e-200)),
        (stats.make_distribution(stats.uniform)() * 40 - 20, SLAB),
        (stats.truncate(stats.Uniform(a=-30, b=50), -20, 20), SLAB),
    ],
)
def test_scipy_variable_converts_like_frozen_distribution(variable, frozen):
    actual, expected = run_check(variable), run_check(frozen)
    assert str(actual.density) == str(expected.density)
    assert (actual.status, actual.failed) == (expected.status, expected.failed)
    assert [actual.log_tail, actual.log_v] == pytest.approx([expected.log_tail, expected.log_v])


@pytest.mark.parametrize(
    "spike",
    [
        LAPLACE * 1e-30,
        stats.truncate(LAPLACE * 1e-30, -20, 20),
        stats.truncate(LAPLACE, -1e9, 1e9) * 1e-30,
        stats.truncate(stats.Normal(sigma=1e-200), -20, 20),
        stats.Logistic() * 1e-30,
    ],
)
def test_scipy_variable_as_spike_satisfies_all_conditions(spike):
    slab = stats.truncate(stats.Normal(sigma=7), -20, 20)
    assert run_check([(0.98, spike), (0.02, SLAB)]).status == "holds"
    assert (
        run_check(stats.Mixture([spike, slab, LAPLACE], weights=[0.98, 0.02, 0])).status == "holds"
    )


def test_truncation_inside_bound_violates_continuity():
    result = run_check([(0.98, SPIKE), (0.01, SLAB), (0.01, stats.truncate(LAPLACE, -3, 3))])
    assert "jumps" in result.verdicts["(12)"].reason


def test_log_density_that_overflows_at_n_is_not_a_family():
    result = run_check(lambda t: -math.log(math.pi * math.cosh(t)))
    assert result.log_v == pytest.approx(math.log(2 * stats.hypsecant.sf(20)))


def test_scalar_only_log_density_is_accepted():
    result = run_check(lambda t: -math.log(math.pi * (1 + t**2)))
    assert result.log_v == pytest.approx(run_check(stats.cauchy()).log_v, abs=1e-8)


@pytest.mark.parametrize(
    "g",
    [
        lambda t: np.log(stats.norm.pdf(t, scale=0.1)),
        [(0.98, stats.hypsecant(scale=1e-20)), (0.02, SLAB)],
    ],
)
def test_underflowing_density_is_undecided(g):
    result = run_check(g)
    assert math.isnan(result.log_v)
    assert get_status(result, "(12)") == get_status(result, "(13)") == "undecided"


@pytest.mark.parametrize(
    ("g", "overrides", "message"),
    [
        (stats.norm(1e-3), {}, "not symmetric"),
        (stats.skewnorm(0.1), {}, "not symmetric"),
        (stats.expon(), {}, "not symmetric"),
        (stats.uniform(-20, 20), {}, "not symmetric"),
        (stats.norm(1e-100, 1e-100).logpdf, {}, "not symmetric"),
        (lambda t: -t * t, {}, "integrates to 1.772"),
        (lambda t: 0 * t, {}, "does not integrate to 1"),
        ([(0.5, SPIKE), (0.4, SLAB)], {}, "add up to 0.9"),
        ([SPIKE, SLAB], {}, "pairs"),
        (lambda t: np.nan * t, {}, "NaN"),
        (lambda t: np.log(0.5 + 0 * np.sqrt(1 - t * t)), {}, "use -inf outside"),
        (lambda t: np.where(abs(abs(t) - 1) < 0.1, np.nan, SLAB.logpdf(t)), {}, "NaN at t"),
        (stats.norm(scale=math.nan), {}, "NaN"),
        (stats.norm(scale=[1, 2]), {}, "single numbers"),
        (stats.poisson(3), {}, "discrete"),
        (stats.norm, {}, "frozen"),
        (stats.Normal, {}, "frozen"),
        (LAPLACE * 1e-30 + 1e-40, {}, "not symmetric"),
        (stats.truncate(LAPLACE + 0.5, -1, 1), {}, "not symmetric"),
        (LAPLACE * np.ones(2), {}, "single numbers"),
        (bb.SpikeSlab(2, 3, 4, 1.0), {}, "not SpikeSlab"),
        (lambda n: bb.RelaxedSpikeSlab(2, 3, 500 / n, 1e-9, 1), {}, "at n = 100.*inclusion"),
        (SPIKE, {"K": 4}, "K must be above 4"),
        (SPIKE, {"K0": 3.9}, "K0 must be above 4"),
        (SPIKE, {"K": math.nan}, "K must be"),
        (SPIKE, {"bound": math.nan}, "bound"),
        (SPIKE, {"depth": 2.5}, "depth"),
        (SPIKE, {"sparsity": 3402}, "sparsity is 3402, above .* 3401"),
    ],
)
def test_invalid_input_raises_value_error(g, overrides, message):
    with pytest.raises(ValueError, match=message):
        run_check(g, **overrides)
