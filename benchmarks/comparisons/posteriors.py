"""Whole posteriors through `fit`, against models in NumPyro. Warm-up counts on both sides."""

from functools import partial

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import NUTS, DiscreteHMCGibbs

import besovbnn as bb
from besovbnn.inference.diagnostics import compute_ess
from besovbnn.networks.dense import DenseShape
from comparisons import jax_samplers
from comparisons.common import (
    JUMPS,
    NOISE_SD,
    SEED,
    assess_draws,
    make_smooth_target,
    measure_time,
    simulate_data,
)

CHAINS = 4
MASKED_PRIOR = bb.RelaxedSpikeSlab(depth=2, width=5, inclusion=0.4, spike_sd=1e-16, bound=4.0)


def _sample_gaussian_prior(size):
    return numpyro.sample("slab", distributions.Normal().expand([size]))


def _sample_masked_prior(size):
    with numpyro.plate("parameter", size):
        slab = numpyro.sample(
            "slab", distributions.Uniform(-MASKED_PRIOR.bound, MASKED_PRIOR.bound)
        )
        return slab * numpyro.sample("mask", distributions.Bernoulli(MASKED_PRIOR.inclusion))


def _run_numpyro(prior, shape, build_kernel, x, y, warmup, draws, float64=False, chains=CHAINS):
    """Return a function from points to draws of f, and the sampling and compilation times."""

    def model():
        weights = numpyro.deterministic("weights", prior(shape.size))
        f = jax_samplers.evaluate_network(shape, weights, x)
        numpyro.sample("y", distributions.Normal(f, NOISE_SD), obs=y)

    # One program per iteration: on one core, XLA's memory grows for as long as a program runs.
    sampler = build_kernel(model)
    step = jax.jit(lambda state: sampler.sample(state, (), {}))
    get_weights = jax.jit(lambda state: sampler.postprocess_fn((), {})(state.z)["weights"])

    def initialise_chains():
        keys = jax.random.split(jax.random.key(0), chains)
        states = [step(step(sampler.init(key, warmup, None, (), {}))) for key in keys]
        get_weights(states[0]).block_until_ready()
        return states

    def iterate_draws(state):
        for iteration in range(2, warmup + draws):
            state = jax.block_until_ready(step(state))
            if iteration >= warmup:
                yield get_weights(state)

    with jax.enable_x64(float64):  # float32 is NumPyro's default, and the faster
        x, y = jax.numpy.asarray(x), jax.numpy.asarray(y)
        states, compile_seconds = measure_time(initialise_chains)
        weights, seconds = measure_time(
            lambda: np.array([list(iterate_draws(s)) for s in states], float)
        )
    return jax_samplers.make_predictor(shape, weights), {
        "seconds": seconds,
        "compile_seconds": compile_seconds,
    }


def _run_besovbnn(target, n, prior, **settings):
    x, y, _ = simulate_data(target, n)
    short_fit = partial(bb.fit, x[:64], y[:64], prior, NOISE_SD, draws=8, effort=0.01, threads=1)
    _, compile_seconds = measure_time(short_fit)
    posterior, seconds = measure_time(partial(bb.fit, x, y, prior, NOISE_SD, threads=1, **settings))
    metrics = {
        "seconds": seconds,
        "compile_seconds": compile_seconds,
        "prior": repr(prior),
        **settings,
    }
    metrics["converged"] = posterior.diagnostics.converged
    return metrics | assess_draws(posterior.predict, x, target)


def compare_moments():
    """Yield the largest z-score between the two NUTS samplers, per moment of f at 21 points."""
    (x, y, _), shape = simulate_data(make_smooth_target(1), 24), DenseShape(1, 2, 4)
    peer_result, _ = _run_numpyro(
        _sample_gaussian_prior, shape, NUTS, x, y, 500, 2000, float64=True
    )
    besovbnn_result = bb.fit(
        x, y, bb.Gaussian(2, 4), NOISE_SD, "nuts", draws=2000, steps=1023, threads=1
    )
    points = np.linspace(0, 1, 21)[:, None]
    draws = np.array([besovbnn_result.predict(points), peer_result(points)])
    deviations = draws - draws.mean(axis=(0, 1, 2))
    for moment, values in {"mean": deviations, "variance": deviations**2}.items():
        sizes = np.array([compute_ess(result, "mean") for result in values])
        error = np.sqrt(np.sum(values.var(axis=(1, 2)) / sizes, axis=0))
        max_z_score = np.abs(np.subtract(*values.mean(axis=(1, 2))) / error).max()
        yield {
            "moment": moment,
            "largest_z": max_z_score,
            "ess": sizes.min(axis=1),
            "passed": max_z_score < 4,
        }


def compare_masked_ess(n=256, iterations=1000):
    """Yield effective samples of f per second under Bernoulli masks with a uniform slab."""
    target, shape = make_smooth_target(1), DenseShape(1, MASKED_PRIOR.depth, MASKED_PRIOR.width)

    def build_kernel(model):
        return DiscreteHMCGibbs(NUTS(model, max_tree_depth=8), modified=True)

    x, y, _ = simulate_data(target, n)
    predict, peer = _run_numpyro(
        _sample_masked_prior, shape, build_kernel, x, y, iterations, iterations
    )
    results = {
        "ours": _run_besovbnn(target, n, MASKED_PRIOR, effort=0.1),
        "numpyro": peer | assess_draws(predict, x, target),
    }
    besovbnn_result, peer_result = (
        result["ess"] / result["seconds"] for result in results.values()
    )
    yield {"n": n, **results, "ratio": besovbnn_result / peer_result if peer_result else None}


def compare_masked_ess_at_large_n():
    """Repeat `compare_masked_ess` at n = 4096."""
    return compare_masked_ess(4096, 200)


def compare_time_on_jumps():
    """Yield the time to a posterior for a target with jumps. The peer's n stays at 2^10."""
    target = bb.wavelet_target(JUMPS, seed=SEED)
    x, y, _ = simulate_data(target, 2**10)
    predict, peer = _run_numpyro(
        _sample_gaussian_prior, DenseShape(1, 2, 32), NUTS, x, y, 250, 100, chains=1
    )
    # On one core its chains run in turn, so one of them is timed.
    peer |= assess_draws(predict, x, target) | {"seconds": CHAINS * peer["seconds"]}
    for n in (2**10, 2**20):
        besovbnn_result = _run_besovbnn(target, n, bb.SpikeSlab.for_space(JUMPS, n), effort=0.3)
        yield {
            "n": n,
            "ours": besovbnn_result,
            "numpyro": peer,
            "ratio": peer["seconds"] / besovbnn_result["seconds"],
        }
