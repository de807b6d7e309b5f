"""Fixtures for the tests of tables, the estimator and the commands."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import besovbnn as bb
from besovbnn.inference.network_draws import NetworkDraws


@pytest.fixture(scope="session")
def version_1_directory():
    """A model that version 0.1.0 saved, fitted on 40 days from 2020-01-01 as datetime64[us]."""
    return Path(__file__).parents[1] / "stored" / "model-1"


@pytest.fixture(scope="session")
def level_shift():
    """A step of 3 noise standard deviations in 1950, far from the unit square, in random order."""
    rng = np.random.default_rng(0)
    year = rng.permutation(np.arange(1900, 2000))
    response = rng.normal(np.where(year < 1950, 9000.0, 8700.0), 100).round(1)
    return pd.DataFrame({"=year": year, "low": response})  # names that predictions.csv must alter


@pytest.fixture
def linear_fit(monkeypatch, version_1_directory):
    """Replace the sampler by least squares. Return the list of each call's keyword arguments."""
    template, calls = bb.load(version_1_directory / "posterior.npz"), []

    def fit_linear(x, y, **arguments):
        calls.append(arguments)
        dim, draw_count = x.shape[1], len(template.networks)
        weights = np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y)[0]
        # The nodes are the constant, the inputs, and a linear output with an edge from each.
        one_network = [dim + 2], [0] * (dim + 1) + [dim + 1], [False] * (dim + 2), range(dim + 1)
        arrays = [np.tile(array, draw_count) for array in (*one_network, weights)]
        return replace(template, networks=NetworkDraws(dim, *arrays))

    monkeypatch.setattr("besovbnn.regression.regressor.fit", fit_linear)
    return calls
