"""Moves for d = 1, where the last hidden layer is a linear spline.

`spline.py` defines that representation, and `augmented_subchain.py` runs the moves on it. See
theory/sampler.md#knots-in-one-dimension.
"""
