"""Frequentist estimators and explicit approximations, for comparison with the posteriors."""
