"""Adam on minibatches (Kingma and Ba 2015), for a mode or for a mean-field Gaussian."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from besovbnn.inference.gradient.batch import ChainStage
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import (
    ADAM_EPSILON,
    ADAM_FIRST_MOMENT_RATE,
    ADAM_SECOND_MOMENT_RATE,
    ADAM_SEGMENT_COUNT,
    FIXED_NOISE_FRACTION,
)
from besovbnn.likelihood.dense.density import LogDensity, add_likelihood_gradient, draw_batch
from besovbnn.likelihood.dense.latent import compute_log_prior
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit


@jit
def run_adam_steps(
    rng: Generator,
    density: LogDensity,
    parameters: Array,
    moments: Array,
    learning_rates: Array,
    prior_weights: Array,
    completed_count: int,
    step_count: int,
) -> float:
    """Update `parameters` and `moments` in place. Returns the mean estimated squared error."""
    size, mean_error = len(prior_weights), 0.0
    sd_count = size if len(parameters) == 2 else 0
    position, gradients, perturbation = np.empty(size), np.empty((2, size)), np.zeros(size)
    mean, gradient = parameters[0], gradients[0]
    for step in range(completed_count + 1, completed_count + step_count + 1):
        for i in range(sd_count):
            perturbation[i] = parameters[1, i] * rng.standard_normal()
        for i in range(size):
            position[i] = mean[i] + perturbation[i]
        draw_batch(rng, density)
        compute_log_prior(density.prior, position, gradient)
        for i in range(size):
            gradient[i] *= prior_weights[i]
        error = add_likelihood_gradient(density, density.batch, position, gradient)
        mean_error += error / step_count
        for i in range(sd_count):
            gradients[1, i] = gradient[i] * perturbation[i] + 1.0  # by log sd; 1 is the entropy's
        bias_correction = math.sqrt(1 - (1 - ADAM_SECOND_MOMENT_RATE) ** step)
        bias_correction /= 1 - (1 - ADAM_FIRST_MOMENT_RATE) ** step
        for row in range(len(parameters)):
            first, second = moments[0, row], moments[1, row]
            update, rate = gradients[row], learning_rates[row]  # the update replaces the gradient
            for i in range(size):
                first[i] += ADAM_FIRST_MOMENT_RATE * (update[i] - first[i])
                second[i] += ADAM_SECOND_MOMENT_RATE * (update[i] * update[i] - second[i])
                denominator = math.sqrt(second[i]) + ADAM_EPSILON
                update[i] = bias_correction * rate[i] * first[i] / denominator
        for i in range(size):
            mean[i] += gradient[i]
        for i in range(sd_count):  # exp(update) to second order, which is positive
            parameters[1, i] *= 1.0 + gradients[1, i] * (1.0 + gradients[1, i] / 2)
    return mean_error


class Adam:
    """Maximises the expected log-density in `step_count` steps, with cosine learning-rate decay.

    `parameters` and `learning_rates` have shape (1, parameter) for a position. With shape
    (2, parameter) they are the mean and sd of a Gaussian, and the objective is the ELBO.
    `prior_weights` multiplies each coordinate's log prior.
    """

    constant_attributes = ()

    def __init__(
        self,
        parameters: Array,
        learning_rates: Array,
        step_count: int,
        prior_weights: Array | None = None,
    ) -> None:
        self.parameters, self.learning_rates = parameters.copy(), learning_rates
        self.moments = np.zeros((2, *parameters.shape))
        self.segment_length = math.ceil(step_count / ADAM_SEGMENT_COUNT)
        self.prior_weights = np.ones_like(parameters[0]) if prior_weights is None else prior_weights

    def create_stage(self, chain: DenseChain) -> ChainStage:
        """Create the warm-up stage that moves `chain.position` to the optimum."""
        run_segment = partial(self._run_segment, chain)
        return ChainStage("optimisation", ADAM_SEGMENT_COUNT, run_segment)

    async def _run_segment(self, chain: DenseChain, index: int) -> None:
        """Take `segment_length` steps, and set an unknown precision to its variational optimum."""
        squared_error = await chain.call(
            run_adam_steps,
            chain.rng,
            chain.density,
            self.parameters,
            self.moments,
            self.learning_rates * math.cos(math.pi / 2 * index / ADAM_SEGMENT_COUNT) ** 2,
            self.prior_weights,
            index * self.segment_length,
            self.segment_length,
        )
        if not math.isfinite(squared_error) or not np.isfinite(self.moments).all():
            raise ValueError("the optimiser overflowed: rescale the data or lower learning_rate")
        chain.evaluation_count += self.segment_length
        chain.position = self.parameters[0].copy()
        if chain.noise_prior and index >= FIXED_NOISE_FRACTION * ADAM_SEGMENT_COUNT:
            shape, rate = chain.noise_prior
            chain.precision = (shape + chain.row_count / 2) / (rate + squared_error / 2)
