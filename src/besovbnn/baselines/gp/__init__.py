"""Gaussian process regression with a Matern kernel (theory/linear.md)."""
