"""Priors on network parameters and on the noise level.

A network has L = `depth` hidden ReLU layers of W = `width` units, and T parameters. A sparse prior
makes S = `sparsity` of them non-zero, each at most B = `bound` in magnitude.
"""
