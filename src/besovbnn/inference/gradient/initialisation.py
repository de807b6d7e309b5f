"""The random initial position of a fully connected network."""

from __future__ import annotations

import math

import numpy as np

from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import MAX_INITIAL_POSITION
from besovbnn.likelihood.dense.latent import LOGISTIC
from besovbnn.numerics.arrays import Array


def initialise_position(chain: DenseChain) -> Array:
    """Set `chain.position` at random, with each first-layer unit's breakpoint at a data point.

    Returns the natural scale of each coordinate, by which learning rates are multiplied.
    """
    rng, prior, data = chain.rng, chain.density.prior, chain.density.data
    shape, x = chain.density.workspace.shape, data.x[:, 1:]
    weights, scale = rng.standard_normal(shape.size), np.ones(shape.size)
    input_layer, *_, output_layer = shape.split_layers(scale)
    x_sd = x.std(axis=0)
    input_layer[:] = np.append(1.0, 1 / np.where(x_sd > 0, x_sd, 1.0))
    output_layer[:] = data.y.std() or 1.0
    weights *= scale
    for layer in shape.split_layers(weights):
        layer /= math.sqrt(layer.shape[1] - 1)
        layer[:, 0] = 0.0
    input_layer, *_, output_layer = shape.split_layers(weights)
    breakpoints = x[rng.integers(len(x), size=shape.width)]
    input_layer[:, 0] = -np.sum(input_layer[:, 1:] * breakpoints, axis=1)
    output_layer[0, 0] = data.y.mean()
    limit = MAX_INITIAL_POSITION * prior.scale
    chain.position = np.clip(prior.to_position(weights), -limit, limit)
    return np.ones(shape.size) if prior.family == LOGISTIC else np.minimum(scale, limit)
