"""The LaTeX appendix. Its prose is in templates/, and its numbers come from the results."""
