"""Small problems for the GPU's loops, and one call of every function that has a GPU counterpart."""

import numpy as np

import besovbnn as bb
from besovbnn.inference.approximate import swag
from besovbnn.inference.gradient import adam, hmc, random_walk, sgmcmc
from besovbnn.likelihood.dense.density import DataRows, LogDensity
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.networks.dense import DenseShape

SMALL_SHAPE = DenseShape(2, 1, 3)
LARGE_SHAPE = DenseShape(2, 2, 31)  # more parameters than one block of an update kernel


def create_density(shape=SMALL_SHAPE, prior=bb.Gaussian, keep=1.0):
    """Return a density on 22 rows, with minibatches of 9."""
    rng = np.random.default_rng(0)
    data = DataRows.create(rng.random((22, shape.dim)), rng.standard_normal(22))
    return LogDensity.create(shape, LatentPrior.from_density(prior(1, 1).density), data, 9, keep)


def create_loop_calls(rng, size):
    """Return, by name, a CPU function and random values of its arguments after rng and density."""
    position, momentum = 0.3 * rng.standard_normal((2, size))
    scale, step_size = rng.uniform(0.5, 1.5, size), rng.uniform(0.01, 0.02)
    parameters, moments = np.stack([position, 0.1 * scale]), rng.random((2, 2, size))
    rates, prior_weights = 0.01 * rng.random((2, size)), rng.random(size)
    return {
        "hmc": (hmc.run_hmc_transition, position, scale, step_size, int(rng.integers(2, 5))),
        "nuts": (hmc.run_nuts_transition, position, scale, step_size, 2),
        "metropolis": (random_walk.run_sweeps, position, 0.05 * scale, np.array([3, size - 2]), 2),
        "sgld": (sgmcmc.integrate_overdamped, position, np.zeros(size), step_size**2, 2),
        "sgnht": (
            *(sgmcmc.integrate_underdamped, position, momentum, np.zeros(size)),
            *(step_size, 2, 0.05, rng.uniform(0.01, 0.1), 0.01),
        ),
        "sgd": (swag.run_sgd_steps, position, 0.01 * momentum, step_size**2, 2),
        "adam": (
            *(adam.run_adam_steps, parameters[:1], moments[:, :1].copy(), rates[:1]),
            *(prior_weights, 5, 2),
        ),
        "vi": (adam.run_adam_steps, parameters, moments, rates, np.ones(size), 5, 2),
    }
