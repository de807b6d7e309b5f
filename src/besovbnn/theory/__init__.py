"""Besov spaces, contraction rates, network size schedules, and the conditions on a prior.

Symbols (N, L, W, S, B, T, eps_n) are defined in theory/README.md, and the numbered conditions (10)
to (13) in theory/conditions.md. The theorem is that of Lee and Lee (arXiv 2206.00241).
"""
