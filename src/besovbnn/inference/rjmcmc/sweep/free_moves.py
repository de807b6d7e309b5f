"""The parts of the sweep that are particular to the blocks of a free unit (`free_units.py`)."""

from __future__ import annotations

import math
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from besovbnn.inference.rjmcmc import config, directions
from besovbnn.inference.rjmcmc.directions import Direction
from besovbnn.inference.rjmcmc.distributions import sample_index
from besovbnn.inference.rjmcmc.free_units import (
    INNER_COUNT,
    FreeUnitPrior,
    count_block_terms,
    get_block_sign,
    sample_block_columns,
)
from besovbnn.likelihood.leaf_features import NodeTable, evaluate_node
from besovbnn.likelihood.leaves import LeafData
from besovbnn.numerics.jit import jit_no_alloc


@jit_no_alloc
def fold_blocks(
    leaves: LeafData, nodes: NodeTable, direction: Direction, sources: NDArray[Any]
) -> int:
    """Write a free unit's sources (`leaf_features.py`) to `sources`, and return their number.

    Its inner units are evaluated into the first nodes, which are reserved for them.
    """
    term_count, inner_count, remaining_count = len(leaves.inputs), 0, len(direction)
    count = 0
    for block in range(INNER_COUNT + 1):
        start = count
        for entry in direction:
            if 0 <= entry.index - block * term_count < term_count:
                sources[count].index = entry.index - block * term_count
                sources[count].weight = entry.weight
                count, remaining_count = count + 1, remaining_count - 1
        if block and count > start:
            evaluate_node(leaves, nodes, sources[start:count], inner_count)
            sources[start].index = term_count + inner_count
            sources[start].weight = get_block_sign(block)
            count, inner_count = start + 1, inner_count + 1
        if remaining_count == 0:
            break
    return count


@jit_no_alloc
def sample_free_direction(rng: Generator, prior: FreeUnitPrior, entries: Direction) -> int:
    """Sample a direction without inner units into `entries`, and return its length."""
    count = sample_block_columns(rng, entries, 0, len(prior.support_log_pdf) - 1)
    directions.sample_isotropic_weights(rng, entries[:count], prior.norms)
    return count


@jit_no_alloc
def gather_block(direction: Direction, block: int, term_count: int) -> int:
    """Move the weights of `block` to the end of `direction`, and return where they start."""
    start = len(direction)
    for position in range(len(direction) - 1, -1, -1):
        entry = direction[position]
        if entry.index // term_count == block:
            start -= 1
            other = direction[start]
            entry.index, other.index = other.index, entry.index
            entry.weight, other.weight = other.weight, entry.weight
    return start


@jit_no_alloc
def toggle_inner_unit(
    rng: Generator, prior: FreeUnitPrior, entries: Direction, count: int
) -> tuple[int, float]:
    """Delete a random block's inner unit from the direction entries[:count], or sample one for it.

    New weights come from their conditional prior, so H cancels the ratio of the directions'
    densities. Returns the new length and log H.
    """
    term_count, block = len(prior.support_log_pdf) - 1, 1 + sample_index(rng, INNER_COUNT)
    log_hastings = directions.compute_isotropic_log_pdf(entries[:count], prior.norms)
    block_length = count_block_terms(entries[:count], block, term_count)
    if block_length == count:
        return count, -math.inf
    if block_length:
        count = gather_block(entries[:count], block, term_count)
        log_hastings += prior.support_log_pdf[block_length]
    else:
        block_length, squares = sample_block_columns(rng, entries[count:], block, term_count), 0.0
        for _ in range(count):
            squares += rng.standard_normal() ** 2
        sd = directions.compute_scale(entries[:count], prior.norms) / math.sqrt(squares)
        for entry in entries[count : count + block_length]:
            entry.weight = sd * rng.standard_normal() / prior.norms[entry.index]
        count, log_hastings = (
            count + block_length,
            log_hastings - prior.support_log_pdf[block_length],
        )
    directions.normalise_direction(entries[:count])
    return count, log_hastings - directions.compute_isotropic_log_pdf(entries[:count], prior.norms)


@jit_no_alloc
def sample_free_column(rng: Generator, term_count: int) -> int:
    """Sample a column for a new weight, which is more often in block 0."""
    block = (
        1 + sample_index(rng, INNER_COUNT) if rng.random() < config.INNER_COLUMN_PROBABILITY else 0
    )
    return block * term_count + sample_index(rng, term_count)


@jit_no_alloc
def compute_free_column_probability(column: int, term_count: int) -> float:
    """Return the probability of `column` under `sample_free_column`."""
    inner = config.INNER_COLUMN_PROBABILITY
    return (1 - inner if column < term_count else inner / INNER_COUNT) / term_count
