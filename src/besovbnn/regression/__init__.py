"""Fitting a user's own table, in its own units."""
