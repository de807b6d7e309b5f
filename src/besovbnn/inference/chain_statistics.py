"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

`draws` has shape (chain, draw, ...). A single chain is split in two. A chain that never moves has
R-hat infinity and effective sample size 0, although ArviZ would pass it.

ArviZ ranks one variable at a time, which for 100 probe points can take longer than sampling. So the
ranks and R-hat are computed here for all variables at once. Tests compare them with ArviZ's.
"""

from __future__ import annotations

import math

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri

from besovbnn.numerics.arrays import Array

TAIL_QUANTILES = (0.05, 0.95)


def _arrange_chains(draws: Array) -> Array:
    """Return shape (..., chain, draw), with at least two chains and an even number of draws."""
    draws = np.moveaxis(draws, (0, 1), (-2, -1))
    if draws.shape[-2] == 1:
        draws = draws[..., draws.shape[-1] % 2 :].reshape(*draws.shape[:-2], 2, -1)
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-1)


def _normalise_ranks(chains: Array) -> Array:
    """Map the ranks over the last two axes to normal scores. Ties share their mean rank."""
    count = math.prod(chains.shape[-2:])
    values = chains.reshape(-1, count)
    order = np.argsort(values)
    is_new_value = np.diff(np.take_along_axis(values, order, 1), prepend=np.nan) != 0
    tie_starts = np.flatnonzero(is_new_value)
    tie_sizes = np.diff(tie_starts, append=values.size)
    score_table = ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4))  # by 2 (rank - 1)
    sorted_scores = np.repeat(score_table[2 * (tie_starts % count) + tie_sizes - 1], tie_sizes)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, sorted_scores.reshape(values.shape), 1)
    return scores.reshape(chains.shape)


def _compute_split_rhat(chains: Array) -> Array:
    length = chains.shape[-1] // 2
    halves = chains.reshape(*chains.shape[:-2], -1, length)
    between, within = halves.mean(-1).var(-1, ddof=1), halves.var(-1, ddof=1).mean(-1)
    return np.sqrt(between / within + 1 - 1 / length)


def _replace_degenerate(values: Array, chains: Array, replacement: float) -> Array:
    """Replace `values` where they are NaN, or where a chain is constant or has a NaN."""
    is_moving = (np.ptp(chains, axis=-1) > 0).all(axis=-1)
    return np.where(is_moving & ~np.isnan(values), values, replacement)


@np.errstate(invalid="ignore", divide="ignore")
def compute_rhat(draws: Array) -> Array:
    """Compute the larger of the bulk and the folded R-hat."""
    chains = _arrange_chains(draws)
    folded = np.abs(chains - np.median(chains, axis=(-2, -1), keepdims=True))
    bulk_rhat, tail_rhat = (_compute_split_rhat(_normalise_ranks(c)) for c in (chains, folded))
    return _replace_degenerate(np.fmax(bulk_rhat, tail_rhat), chains, math.inf)


@np.errstate(invalid="ignore", divide="ignore")
def compute_ess(draws: Array, method: str = "bulk") -> Array:
    """Compute the "bulk", "tail" or "mean" effective sample size."""
    chains = _arrange_chains(draws)
    values = _normalise_ranks(chains) if method == "bulk" else chains
    options = {"method": "tail", "prob": TAIL_QUANTILES} if method == "tail" else {"method": "mean"}
    return _replace_degenerate(array_stats.ess(values, **options), chains, 0.0)
