"""A random scan over the *likelihood-invariant* moves, which leave f unchanged on the data.

Their target ratio is a ratio of priors, so they need no pass over the data. See
theory/sampler.md#likelihood-invariant-moves. A *lower layer* is any hidden layer but the last.
"""

from __future__ import annotations

import math

from numpy.random import Generator

from besovbnn.inference.rjmcmc import config
from besovbnn.inference.rjmcmc.acceptance import Move
from besovbnn.inference.rjmcmc.distributions import sample_index, select_move
from besovbnn.inference.rjmcmc.moves import lower_units, reparameterisation, rescale, zero_units
from besovbnn.inference.rjmcmc.moves.conversion import Forms, propose_conversion
from besovbnn.inference.rjmcmc.state import update_affine_forms
from besovbnn.inference.rjmcmc.target import MoveContext
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_no_alloc


@jit_no_alloc
def run_invariant_moves(
    rng: Generator, context: MoveContext, row: Array, forms: Forms, step_count: int
) -> None:
    """Run `step_count` moves from `config.INVARIANT_MOVES`, each on a random layer and unit.

    `row`, with one element per column of the state's weights, and `forms` are workspace.
    """
    state, depth = context.state, context.prior.depth
    for _ in range(step_count):
        layer, move = sample_index(rng, depth), select_move(config.INVARIANT_MOVES, rng.random())
        unit = sample_index(rng, state.sizes[layer + 1])
        if context.restrict_to_last_layer and context.free_intensity.unit > -math.inf:
            move = Move.CONVERSION
        # Substitute the moves that need a layer above or below the selected one.
        if layer == depth - 1 and move in (Move.LOWER_BIRTH_DEATH, Move.UNIT_SPLIT_MERGE):
            move = Move.BIAS_FACTORISATION
        if layer == 0 and move == Move.BIAS_FACTORISATION:
            move = Move.UNIT_RESCALE

        if move == Move.MODEL_INDEX:
            if len(context.prior.bound) > 1:
                rescale.propose_model_index(rng, context)
        elif move == Move.LAYER_RESCALE:
            if depth > 1:
                rescale.propose_layer_rescale(rng, context)
        elif move == Move.CONVERSION:
            if context.free_intensity.unit > -math.inf:
                propose_conversion(rng, context, forms)
        elif move == Move.ZERO_UNIT_BIRTH_DEATH:
            zero_units.propose_birth_death(rng, context)
        elif move == Move.LOWER_BIRTH_DEATH:
            lower_units.propose_birth_death(rng, context, layer)
        elif state.sizes[layer + 1] == 0:
            continue
        elif move == Move.UNIT_SPLIT_MERGE:
            lower_units.propose_split_merge(rng, context, layer, unit)
        elif move == Move.BIAS_FACTORISATION:
            lower_units.propose_bias_factorisation(rng, context, layer, unit)
        elif move == Move.UNIT_RESCALE:
            reparameterisation.propose_unit_rescale(rng, context, layer, unit)
        elif move == Move.WEIGHT_TRANSFER:
            reparameterisation.propose_weight_transfer(rng, context, layer, unit)
        else:
            zero_units.propose_row_update(rng, context, layer, unit, row)
    update_affine_forms(state)
