"""MC dropout (Gal and Ghahramani 2016), on the hidden units."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from besovbnn.inference.approximate.approximation import Approximation
from besovbnn.inference.gradient.adam import Adam
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array


def compute_prior_weights(shape: DenseShape, keep_probability: float) -> Array:
    """Compute the probability that each parameter is unmasked, which multiplies its log prior.

    Under a N(0, sd^2) prior this gives the weight decay keep_probability |W|^2 / (2 sd^2) on the
    weights out of hidden units, and the usual one on the other parameters.
    """
    weights = np.ones(shape.size)
    for layer in shape.split_layers(weights)[1:]:
        layer[:, 1:] = keep_probability
    return weights


def draw_masked_positions(
    rng: Generator, shape: DenseShape, position: Array, keep_probability: float, draw_count: int
) -> Array:
    """Draw copies of `position` in which the weights out of a hidden unit are masked together."""
    copies = np.tile(position, (draw_count, 1))
    for copy in copies:
        for layer in shape.split_layers(copy)[1:]:
            layer[:, 1:] *= rng.random(shape.width) < keep_probability
    return copies


class Dropout(Approximation):
    """Trains with one mask per row of a minibatch, and draws with one mask per network."""

    def create_optimiser(self, scale: Array) -> Adam:
        optimiser, shape = super().create_optimiser(scale), self.chain.density.workspace.shape
        optimiser.prior_weights = compute_prior_weights(shape, self.config.keep)
        return optimiser

    def draw_positions(self) -> Array:
        rng, shape, position = (
            self.chain.rng,
            self.chain.density.workspace.shape,
            self.chain.position,
        )
        return draw_masked_positions(rng, shape, position, self.config.keep, self.draw_count)
