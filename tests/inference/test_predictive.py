"""The predictive distribution against closed forms and quadrature, and the export to ArviZ."""

import dataclasses

import numpy as np
import pytest
from arviz_stats import loo
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import besovbnn as bb
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.networks.dense import DenseShape


def make_mixture(f, noise_sd):
    """Build a predictive distribution at one point."""
    return bb.Predictive(np.reshape(f, (-1, 1)), np.broadcast_to(noise_sd, len(f))[:, None])


def test_variances_add_and_sds_do_not():
    predictive = make_mixture([0.7, 1.3], 0.4)
    moments = [predictive.mean, predictive.epistemic_sd, predictive.aleatoric_sd, predictive.sd]
    assert np.ravel(moments) == pytest.approx([1, 0.3, 0.4, 0.5])
    assert make_mixture([0.7, 1.3] * 20_000, 0.4).sample().std() == pytest.approx(0.5, abs=0.008)


def test_normal_draws_give_the_normal_intervals_and_scores():
    predictive = make_mixture(stats.norm.ppf((np.arange(4000) + 0.5) / 4000), 1.0)
    normal = stats.norm(0, 2**0.5)
    assert np.ravel(predictive.credible_interval()) == pytest.approx([-1.96, 1.96], abs=0.005)
    assert np.ravel(predictive.interval()) == pytest.approx(normal.interval(0.95), abs=0.001)
    assert predictive.log_score([1.0]) == pytest.approx(normal.logpdf(1), abs=0.001)
    assert (predictive.coverage([2.7]), predictive.coverage([2.8])) == (1, 0)


def integrate_crps(predictive, y):
    below = integrate.quad(lambda t: predictive.cdf(t).item() ** 2, -40, y)[0]
    return below + integrate.quad(lambda t: (1 - predictive.cdf(t).item()) ** 2, y, 40)[0]


@pytest.mark.parametrize(("draws", "tolerance"), [(1, 1e-8), (20, 1e-8), (2000, 0.005)])
def test_crps_is_the_integral_that_defines_it(draws, tolerance):
    rng = np.random.default_rng(0)
    predictive = make_mixture(rng.exponential(size=draws), rng.uniform(0.3, 1, draws))
    assert predictive.crps([0.4]) == pytest.approx(integrate_crps(predictive, 0.4), abs=tolerance)


def test_log_density_is_finite_in_the_far_tail():
    assert make_mixture([0.0], 1.0).log_density([100]) == pytest.approx(stats.norm.logpdf(100))


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(1e-2, 1e2)), min_size=1, max_size=6),
    st.floats(1e-4, 1 - 1e-4),
    st.sampled_from([1e-30, 1, 1e30]),
)
def test_a_quantile_inverts_the_cdf_in_any_units(components, probability, unit):
    predictive = make_mixture(*unit * np.transpose(components))
    assert predictive.cdf(predictive.quantile(probability)) == pytest.approx(probability, abs=1e-7)


def test_invalid_argument_raises_value_error():
    predictive = make_mixture([0.0, 1.0], 1.0)
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        predictive.interval(95)
    with pytest.raises(ValueError, match="one value for each of 1 points"):
        predictive.crps([1, 2])


@pytest.mark.parametrize("noise_sd", [0.5, None])
def test_a_posterior_pairs_each_draw_with_its_noise_and_exports_both(noise_sd):
    x = np.linspace(0, 1, 30)
    y = np.random.default_rng(0).normal(2 * x, 0.5)
    prior = bb.SpikeSlab(depth=1, width=3, sparsity=6, bound=3.0)
    post = bb.fit(x, y, prior, noise_sd, chains=2, draws=30, effort=0.002, threads=1)
    sd = np.broadcast_to(noise_sd or post.stats["noise_sd"], (2, 30))[..., None]
    expected = stats.norm.pdf(y, post.predict(x), sd).mean(axis=(0, 1))
    assert post.predictive(x).log_density(y) == pytest.approx(np.log(expected))

    tree = post.to_arviz()
    f = tree["posterior"]["f"]
    assert f.dims == ("chain", "draw", "point")
    assert np.array_equal(f, post.predict(tree["constant_data"]["x"]))
    assert ("noise_sd" in tree["posterior"]) == (noise_sd is None)
    rhat = array_stats.rhat(tree["sample_stats"]["log_likelihood"].values)
    assert rhat == pytest.approx(post.diagnostics.rhat_log_likelihood)


def test_arviz_loo_matches_exact_leave_one_out_densities():
    """Under a N(0, 1) prior on a constant f, each leave-one-out density is a known normal."""
    rng, row_count, draw_count = np.random.default_rng(0), 60, 4000
    x, y = rng.random((row_count, 1)), rng.normal(0.3, 1, row_count)
    weights = np.zeros((draw_count, 4))
    weights[:, 2] = rng.normal(y.sum() / (row_count + 1), (row_count + 1) ** -0.5, draw_count)
    networks = NetworkDraws.from_dense_weights(DenseShape(1, 1, 1), weights, "cpu")
    statistics = {"log_likelihood": np.zeros((4, draw_count // 4))}
    post = bb.Posterior(networks, statistics, None, bb.Gaussian(1, 1), 1.0, "nuts", "cpu", {}, x, y)
    expected = stats.norm.logpdf(y, (y.sum() - y) / row_count, np.sqrt(1 + 1 / row_count))
    for points in (x, x[:7], None):
        result = loo(post.to_arviz(points), pointwise=True)
        np.testing.assert_allclose(result.elpd_i, expected, atol=0.03)
        assert result.elpd == pytest.approx(expected.sum(), abs=0.15)
    with pytest.raises(TypeError, match="log likelihood not found"):
        loo(dataclasses.replace(post, x_observed=None, y_observed=None).to_arviz(x))
