"""Moves that apply in every input dimension."""
