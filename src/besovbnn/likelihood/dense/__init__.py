"""Likelihood back ends for fully connected networks."""
