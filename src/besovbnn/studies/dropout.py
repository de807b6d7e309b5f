"""The convergence of MC dropout to a Gaussian process as its single hidden layer widens."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

from besovbnn.inference.approximate.limit import DropoutLayer
from besovbnn.inference.fit import fit
from besovbnn.inference.posterior import Posterior
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array
from besovbnn.priors.continuous import Gaussian
from besovbnn.studies import schema
from besovbnn.studies.schema import UniqueList, validate_with
from besovbnn.studies.summaries import compute_midpoints
from besovbnn.targets import classical_target
from besovbnn.validation import validate_integer

DEFAULT_WIDTHS = (16, 64, 256, 1024)
MAX_WIDTH = 1024
DEFAULT_KEEP_PROBABILITY = 0.8
LINDEBERG_THRESHOLD = 0.25  # truncation level of the Lindeberg sum, in standard deviations of f(x)
DRAW_COUNT = 20_000
EVALUATION_POINTS = compute_midpoints(8)
TRAINING_SIZE = 256
TRAINING_NOISE_SD = 0.25
TRAINING_STEPS = 10_000


class _Arguments(schema.Table):
    widths: UniqueList[Annotated[int, validate_with(validate_integer, 1, MAX_WIDTH)]]
    replicates: Annotated[int, validate_with(validate_integer, 1, 1000)]
    seed: schema.NonNegativeInt


def recover_unmasked_layers(posterior: Posterior) -> list[Array]:
    """Recover the layers' weight matrices before masking, from one chain of MC dropout.

    In each draw a weight has either its trained value or 0, so the largest magnitude identifies it.
    """
    draws, prior = posterior.networks.weight.reshape(len(posterior.networks), -1), posterior.prior
    assert isinstance(prior, Gaussian)
    weights = draws[np.abs(draws).argmax(axis=0), np.arange(draws.shape[1])]
    return DenseShape(posterior.networks.dim, prior.depth, prior.width).split_layers(weights)


def _sample_network(
    sample_weights: Callable[[Generator, int], Array], rng: Generator, width: int, keep: float
) -> tuple[Array, Array]:
    return rng.standard_normal((width, 2)), sample_weights(rng, width)


def _train_network(rng: Generator, width: int, keep: float) -> tuple[Array, Array]:
    x = rng.random(TRAINING_SIZE)
    y = classical_target("heavisine")(x) + rng.normal(0, TRAINING_NOISE_SD, len(x))
    seed, prior = int(rng.integers(2**32)), Gaussian(1, width)
    options: dict[str, Any] = {"chains": 1, "device": "cpu", "keep": keep, "steps": TRAINING_STEPS}
    with warnings.catch_warnings():  # a narrow network is meant to underfit
        warnings.filterwarnings("ignore", "the residuals are far")
        posterior = fit(x, y, prior, TRAINING_NOISE_SD, "dropout", draws=500, seed=seed, **options)
    hidden, output = recover_unmasked_layers(posterior)
    return hidden, output[0, 1:] * width**0.5


# Each maps (rng, width, keep) to the hidden units' biases and slopes, of shape (width, 2), and the
# output weights, of shape (width,).
_NETWORK_FACTORIES: dict[str, Callable[[Generator, int, float], tuple[Array, Array]]] = {
    "normal weights": partial(_sample_network, Generator.standard_normal),
    "Cauchy weights": partial(_sample_network, Generator.standard_cauchy),
    "trained": _train_network,
}


def dropout_limit(
    widths: Sequence[int] = DEFAULT_WIDTHS,
    keep: float = DEFAULT_KEEP_PROBABILITY,
    replicates: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure how far the distribution of f(x) under MC dropout is from its normal limit.

    The cases are networks with normal output weights, with Cauchy output weights, and trained on
    the HeaviSine function.

    Parameters
    ----------
    widths : sequence of int
        Distinct numbers of hidden units, each at most 1024.
    keep : float
        The probability that dropout keeps a unit.
    replicates : int
        Networks per case and width, at most 1000.
    seed : int
        Seed of the networks, the training data and the dropout masks.

    Returns
    -------
    pandas.DataFrame
        One row per `case`, `width` and `replicate`, with means over eight points x of [0,1].
        `distance` is the Kolmogorov distance from draws of f(x) to the normal distribution with the
        closed-form moments, `bound` its Berry-Esseen bound, and `lindeberg` the Lindeberg sum.

    Raises
    ------
    ValueError
        If an argument is out of range.
    """
    arguments = _Arguments.parse_table({"widths": widths, "replicates": replicates, "seed": seed})
    rows = []
    grid = itertools.product(_NETWORK_FACTORIES, sorted(arguments.widths), range(replicates))
    for case, width, replicate in grid:
        rng = np.random.default_rng([seed, width, replicate])
        hidden, weights = _NETWORK_FACTORIES[case](rng, width, keep)
        features = np.maximum(hidden[:, 0] + np.outer(EVALUATION_POINTS, hidden[:, 1]), 0)
        layer = DropoutLayer(weights, features, keep)
        is_random = layer.sd > 0
        deviations = (layer.draw(DRAW_COUNT, int(rng.integers(2**32))) - layer.mean)[:, is_random]
        metrics = {
            "distance": stats.ks_1samp(deviations / layer.sd[is_random], stats.norm.cdf).statistic,
            "bound": layer.normal_bound[is_random],
            "lindeberg": layer.lindeberg(LINDEBERG_THRESHOLD)[is_random],
        }
        labels = {"case": case, "width": width, "replicate": replicate, "keep": keep}
        rows.append(labels | dict(pd.DataFrame(metrics).mean()))
    return pd.DataFrame(rows)
