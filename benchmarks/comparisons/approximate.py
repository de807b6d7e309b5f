"""VI and MC dropout: the time to one test score, against NumPyro's SVI and a plain torch loop.

All three train a 2 x 32 network in float64, from one start, by Adam on a cosine schedule. Each
`_prepare_*` returns a function from a number of steps to draws of the parameters.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import torch
from numpyro import distributions
from numpyro.infer import SVI, TraceMeanField_ELBO

from besovbnn.inference.approximate.dropout import compute_prior_weights, draw_masked_positions
from besovbnn.inference.dense import APPROXIMATIONS
from besovbnn.inference.gradient.batch import run_coroutines
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import VI_INITIAL_SD, DenseConfig
from besovbnn.inference.gradient.initialisation import initialise_position
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.likelihood.dense.density import DataRows, LogDensity
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.networks.dense import DenseShape
from comparisons import jax_samplers
from comparisons.common import NOISE_SD, make_smooth_target, measure_time, simulate_data
from comparisons.gradient import BATCH_SIZE, PRIOR

SHAPE = DenseShape(8, PRIOR.depth, PRIOR.width)
KEEP, LEARNING_RATE = DenseConfig().keep, DenseConfig().learning_rate
STEP_COUNTS = (100, 200, 400, 800, 1600, 3200)
DRAWS = 100
SCORE_TOLERANCE = 1.02  # the score to reach, over the worst of the libraries' best scores


def _create_chain(method, x, y):
    keep = KEEP if method == "dropout" else 1.0
    density = LogDensity.create(
        SHAPE, LatentPrior.from_density(PRIOR.density), DataRows.create(x, y), BATCH_SIZE, keep
    )
    density.precision[0] = NOISE_SD**-2
    chain = DenseChain(np.random.default_rng(0), density, np.zeros(SHAPE.size))
    initialise_position(chain)
    return chain


def _draw_weights(method, mean, log_sd):
    rng, mean = np.random.default_rng(0), np.array(mean)
    if method == "dropout":
        return draw_masked_positions(rng, SHAPE, mean, KEEP, DRAWS)
    return rng.normal(mean, np.exp(np.array(log_sd)), (DRAWS, SHAPE.size))


def _prepare_besovbnn(method, x, y):
    def train(steps):
        chain, scale = _create_chain(method, x, y), np.ones(SHAPE.size)
        approximation = APPROXIMATIONS[method](chain, DenseConfig(), scale, steps, DRAWS)
        for stage in approximation.list_fitting_stages():
            run_coroutines(map(stage.run_iteration, range(stage.length)))
        return approximation.draw_positions()

    return train


def _prepare_torch(method, x, y):
    start = _create_chain(method, x, y).position
    x, y, prior_weights = map(torch.tensor, (x, y, compute_prior_weights(SHAPE, KEEP)))

    def compute_loss(mean, log_sd):
        rows = torch.randint(len(y), (BATCH_SIZE,))
        if method == "vi":
            weights = mean + log_sd.exp() * torch.randn_like(mean)
            penalty = torch.sum((mean**2 + torch.exp(2 * log_sd)) / 2 - log_sd)
        else:
            weights, penalty = mean, prior_weights @ mean**2 / 2
        *hidden, output = SHAPE.split_layers(weights)
        values = x[rows]
        for layer in hidden:
            values = torch.addmm(layer[:, 0], values, layer[:, 1:].T).relu()
            values = values if method == "vi" else values * (torch.rand_like(values) < KEEP)
        residual = y[rows] - values @ output[0, 1:] - output[0, 0]
        return penalty + len(y) * residual.square().mean() / (2 * NOISE_SD**2)

    def train(steps):
        torch.manual_seed(0)
        arrays = start, np.full(SHAPE.size, math.log(VI_INITIAL_SD))
        parameters = [torch.tensor(array, requires_grad=True) for array in arrays]
        adam = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
        for _ in range(steps):
            adam.zero_grad()
            compute_loss(*parameters).backward()
            adam.step()
            schedule.step()
        return _draw_weights(method, *(parameter.tolist() for parameter in parameters))

    return train


def _prepare_numpyro(method, x, y):
    start, x, y = map(jnp.asarray, (_create_chain(method, x, y).position, x, y))

    def guide():
        mean = numpyro.param("mean", start)
        log_sd = numpyro.param("log_sd", jnp.full(SHAPE.size, math.log(VI_INITIAL_SD)))
        if method == "vi":
            numpyro.sample("weights", distributions.Normal(mean, jnp.exp(log_sd)).to_event(1))

    def model():
        rows, masks = jax.random.randint(numpyro.prng_key(), (BATCH_SIZE,), 0, len(y)), None
        if method == "vi":
            prior = distributions.Normal(jnp.zeros(SHAPE.size)).to_event(1)
            weights = numpyro.sample("weights", prior)
        else:
            weights, size = numpyro.param("mean", start), (SHAPE.depth, BATCH_SIZE, SHAPE.width)
            masks = jax.random.bernoulli(numpyro.prng_key(), np.float32(KEEP), size)
            numpyro.factor("decay", -compute_prior_weights(SHAPE, KEEP) @ weights**2 / 2)
        f = jax_samplers.evaluate_network(SHAPE, weights, x[rows], masks)
        with numpyro.handlers.scale(scale=len(y) / BATCH_SIZE):
            numpyro.sample("y", distributions.Normal(f, NOISE_SD), obs=y[rows])

    @jax.jit
    def train(steps):
        adam = numpyro.optim.Adam(
            lambda step: LEARNING_RATE * jnp.cos(jnp.pi / 2 * step / steps) ** 2
        )
        svi = SVI(model, guide, adam, TraceMeanField_ELBO())
        state = svi.init(jax.random.key(0))
        return svi.get_params(jax.lax.fori_loop(0, steps, lambda _, s: svi.update(s)[0], state))

    return lambda steps: _draw_weights(method, **train(steps))


def compare_training():
    """Find each library's shortest run among `STEP_COUNTS` that reaches a common test RMSE."""
    target = make_smooth_target(SHAPE.dim)
    (x, y, _), (test_x, test_y, _) = (simulate_data(target, 4096, seed) for seed in (0, 1))
    for method in ("vi", "dropout"):
        runs_by_library = {}
        for name, prepare in {
            "ours": _prepare_besovbnn,
            "numpyro": _prepare_numpyro,
            "torch": _prepare_torch,
        }.items():
            train, runs_by_library[name] = prepare(method, x, y), []
            _, compile_seconds = measure_time(partial(train, 1))
            for steps in STEP_COUNTS:
                draws, seconds = measure_time(partial(train, steps))
                f = NetworkDraws.from_dense_weights(SHAPE, draws, "cpu").compute_mean(test_x)
                rmse = np.mean((f - test_y) ** 2) ** 0.5
                runs_by_library[name].append(
                    {
                        "steps": steps,
                        "seconds": seconds,
                        "rmse": rmse,
                        "compile_seconds": compile_seconds,
                    }
                )
        score = SCORE_TOLERANCE * max(
            min(run["rmse"] for run in runs) for runs in runs_by_library.values()
        )
        first = {
            k: next(run for run in runs if run["rmse"] <= score)
            for k, runs in runs_by_library.items()
        }
        besovbnn_seconds, *peers = (run["seconds"] for run in first.values())
        yield {
            "method": method,
            "score": score,
            **first,
            "ratio": min(peers) / besovbnn_seconds,
            "all": runs_by_library,
        }
