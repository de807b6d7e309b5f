"""The *collapsed sweep*: every move that changes f in any dimension, with collapsed amplitudes.

A *feature* is a unit of the last hidden layer, a free unit (`free_units.py`) or the output bias,
and f is the sum of the features times their *amplitudes*. See
theory/sampler.md#the-collapsed-sweep.
"""
