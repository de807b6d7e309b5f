"""Mean-field variational inference by Bayes by Backprop (Blundell et al. 2015)."""

from __future__ import annotations

import math

import numpy as np
from scipy import special, stats

from besovbnn.inference.approximate.approximation import Approximation
from besovbnn.inference.gradient.adam import Adam
from besovbnn.inference.gradient.config import VI_INITIAL_SD
from besovbnn.likelihood.dense.latent import LatentPrior, compute_log_prior
from besovbnn.likelihood.gaussian import compute_log_likelihood
from besovbnn.numerics.arrays import Array


def compute_kl_divergence(prior: LatentPrior, mean: Array, sd: Array) -> float:
    """Compute KL(N(mean, sd^2) || prior), summed over coordinates, by Gauss-Hermite quadrature."""
    nodes, weights = special.roots_hermitenorm(64)
    values = [compute_log_prior(prior, mean + node * sd, np.empty(len(mean))) for node in nodes]
    return float(-np.average(values, weights=weights) - stats.norm.entropy(scale=sd).sum())


class MeanField(Approximation):
    """Independent Gaussian coordinates. The mean of the statistic "elbo" estimates the ELBO."""

    def create_optimiser(self, scale: Array) -> Adam:
        parameters = np.stack([self.chain.position, VI_INITIAL_SD * scale])
        learning_rates = self.config.learning_rate * np.stack([scale, np.ones_like(scale)])
        return Adam(parameters, learning_rates, self.step_count)

    def draw_positions(self) -> Array:
        mean, sd = self.optimiser.parameters
        return mean + sd * self.chain.rng.standard_normal((self.draw_count, len(mean)))

    def compute_statistics(self, squared_errors: Array) -> dict[str, np.ndarray]:
        chain, noise_prior = self.chain, self.chain.noise_prior
        kl = compute_kl_divergence(chain.density.prior, *self.optimiser.parameters)
        precision, jensen_gap = chain.precision, 0.0  # the gap is log E[precision] - E[its log]
        if noise_prior:  # the precision's optimal factor is Gamma(shape, rate)
            shape = noise_prior.shape + chain.row_count / 2
            rate = noise_prior.rate + squared_errors.mean() / 2
            precision, jensen_gap = shape / rate, math.log(shape) - special.digamma(shape)
            expected_log_prior = (
                special.xlogy(*noise_prior)
                - special.gammaln(noise_prior.shape)
                + (noise_prior.shape - 1) * (math.log(precision) - jensen_gap)
                - noise_prior.rate * precision
            )
            kl -= stats.gamma.entropy(shape, scale=1 / rate) + expected_log_prior
        log_likelihood = compute_log_likelihood(squared_errors, precision, chain.row_count)
        elbo = log_likelihood - chain.row_count * jensen_gap / 2 - kl
        return {"elbo": elbo, "kl": np.full(self.draw_count, kl)}
