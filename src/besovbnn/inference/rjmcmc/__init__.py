"""Reversible-jump MCMC on the exact posterior of a sparse ReLU network (the "exact sampler").

theory/sampler.md derives the target density and every acceptance ratio. In that notation, a network
has L hidden layers of width W, T parameters of which S are non-zero, and weights in [-B, B].

- `state`, `target`: the state of a chain, and the density that every move leaves invariant.
- `config`, `budget`: every tuning constant with the tables of moves, and the limits on a run.
- `moves`, `sweep`, `univariate`: the moves that leave f unchanged, those that change it in any
  dimension, and the knot moves of d = 1.
- `free_units`, `path`, `tempering`: the hot levels' targets, their spacing, and their scans.
- `chain`, `warmup`, `sampler`: one chain, its warm-up stages, and the plan of a fit.
"""
