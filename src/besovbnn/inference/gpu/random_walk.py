# mypy: allow-untyped-defs
"""The Metropolis sweeps of gradient/random_walk.py on a GPU."""

from __future__ import annotations

import triton
import triton.language as tl
from numpy.random import Generator

from besovbnn.inference.gpu.executor import LoopRequest, draw_seed
from besovbnn.likelihood.dense.density import LogDensity
from besovbnn.likelihood.dense.triton_prior import BLOCK_SIZE
from besovbnn.likelihood.dense.triton_random import draw_normal, draw_uniform
from besovbnn.numerics.arrays import Array, IntArray


@triton.jit
def update_metropolis(
    position, log_density, current, current_log_density, proposal_sd, block_ends, accepted_counts,
    seed, step, remaining, SIZE: tl.constexpr, BLOCK_COUNT: tl.constexpr,
):  # fmt: skip
    """Accept or reject `position`, and replace it with a proposal for the next block."""
    chain = tl.program_id(0)
    start, chain_seed, count = chain * SIZE, tl.load(seed + chain), tl.load(step + chain) - 1
    block_ends += chain * BLOCK_COUNT
    if tl.load(remaining + chain) >= 0:
        proposed_log_density = tl.load(log_density + chain)
        ratio = tl.exp(proposed_log_density - tl.load(current_log_density + chain))
        is_accepted = (count == 0) | (draw_uniform(chain_seed, count, 0) < ratio)
        block = count % BLOCK_COUNT
        lower, upper = tl.load(block_ends + block - 1, block > 0, 0), tl.load(block_ends + block)
        for first in range(0, SIZE, BLOCK_SIZE):
            i = first + tl.arange(0, BLOCK_SIZE)
            value = tl.load(current + start + i, i < SIZE)
            value = tl.where(is_accepted, tl.load(position + start + i, i < SIZE), value)
            tl.store(current + start + i, value, i < SIZE)
            sd = tl.load(proposal_sd + start + i, (lower <= i) & (i < upper), 0.0)
            tl.store(position + start + i, value + sd * draw_normal(chain_seed, count, i), i < SIZE)
        tl.debug_barrier()  # every thread has loaded current_log_density
        tl.store(current_log_density + chain, proposed_log_density, is_accepted)
        counter = accepted_counts + chain * BLOCK_COUNT + (block + BLOCK_COUNT - 1) % BLOCK_COUNT
        tl.store(counter, tl.load(counter) + 1, is_accepted & (count > 0))


async def run_sweeps(
    rng: Generator,
    density: LogDensity,
    position: Array,
    proposal_sd: Array,
    block_ends: IntArray,
    sweep_count: int,
) -> Array:
    """Do what `random_walk.run_sweeps` does."""
    inputs = {"position": position, "proposal_sd": proposal_sd, "block_ends": block_ends}
    outputs = await LoopRequest(
        update_metropolis,
        density,
        1 + sweep_count * len(block_ends),
        inputs | {"seed": draw_seed(rng)},
        ("current", "accepted_counts"),
        {"current": position.shape, "current_log_density": (), "accepted_counts": block_ends.shape},
        {"BLOCK_COUNT": len(block_ends)},
    )
    position[:] = outputs["current"]
    return outputs["accepted_counts"] / sweep_count
