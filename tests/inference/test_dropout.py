"""MC dropout against its closed forms, and its Gaussian limit."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import besovbnn as bb
from besovbnn.cli import main
from besovbnn.inference.approximate.dropout import draw_masked_positions
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.networks.dense import DenseShape
from besovbnn.studies.dropout import recover_unmasked_layers

X = np.linspace(0, 1, 40)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.floats(0.05, 0.95))
def test_the_closed_forms_are_sums_over_every_mask(width, keep):
    rng = np.random.default_rng(width)
    weights, features, y = rng.normal(size=width), rng.normal(size=(3, width)), rng.normal(size=3)
    masks = np.array(list(itertools.product([0, 1], repeat=width)))
    probability = np.where(masks, keep, 1 - keep).prod(axis=1)
    f, layer = masks * weights @ features.T / width**0.5, bb.DropoutLayer(weights, features, keep)
    np.testing.assert_allclose(layer.mean, probability @ f, atol=1e-12)
    np.testing.assert_allclose(
        layer.covariance, np.cov(f.T, aweights=probability, ddof=0), atol=1e-12
    )
    losses = np.sum((y - f) ** 2, axis=1) / (2 * 0.5**2) + masks @ weights**2 / (2 * 3**2)
    assert layer.objective(y, 0.5, 3) == pytest.approx(probability @ losses)
    np.testing.assert_allclose(layer.lindeberg(1e-9), 1)


@pytest.fixture(scope="module")
def dropout_fit():
    """y, a posterior, and its output layer as a `DropoutLayer` with the output's bias."""
    y = np.sin(5 * X) + np.random.default_rng(0).normal(0, 0.3, len(X))
    posterior = bb.fit(X, y, bb.Gaussian(1, 9, 0.7), 0.3, "dropout", 1, 20_000, keep=0.7)
    hidden, output = recover_unmasked_layers(posterior)
    return y, posterior, np.maximum(hidden[:, 0] + np.outer(X, hidden[:, 1]), 0), output[0]


@pytest.mark.statistical
def test_monte_carlo_moments_match_the_closed_forms(dropout_fit):
    _, posterior, features, output = dropout_fit
    layer = bb.DropoutLayer(output[1:], 3 * features, 0.7)
    for f in (posterior.predict(X)[0] - output[0], layer.draw(20_000)):
        error = 4 * layer.sd.max() / np.sqrt(len(f))
        np.testing.assert_allclose(f.mean(axis=0), layer.mean, atol=error)
        np.testing.assert_allclose(np.cov(f.T), layer.covariance, atol=2 * error * layer.sd.max())


def test_training_minimises_the_objective_with_its_weight_decay(dropout_fit):
    y, posterior, features, output = dropout_fit

    def compute_loss(weights):
        return bb.DropoutLayer(weights, 3 * features, 0.7).objective(y - output[0], 0.3, 0.7)

    np.testing.assert_allclose(
        optimize.minimize(compute_loss, np.zeros(9)).x, output[1:], atol=0.03
    )
    # Scale can move between a unit's two sides without changing f, so the decay alone balances it.
    incoming_squared_norm = np.sum(recover_unmasked_layers(posterior)[0] ** 2)
    assert incoming_squared_norm / np.sum(output[1:] ** 2) == pytest.approx(0.7, abs=0.03)


def test_prediction_applies_dropout_before_and_after_loading(dropout_fit, tmp_path):
    # Inverted dropout at 0.5 with weight 1 is plain dropout with weight 2.
    shape = DenseShape(1, 1, 1)
    draws = draw_masked_positions(
        np.random.default_rng(0), shape, np.array([1.0, 0, 0, 2]), 0.5, 20_000
    )
    posterior = dataclasses.replace(
        dropout_fit[1], networks=NetworkDraws.from_dense_weights(shape, draws, "cpu")
    )
    posterior.save(tmp_path / "saved")
    for f in (posterior.predict([0.5]), bb.load(tmp_path / "saved").predict([0.5])):
        assert (f.mean(), f.var()) == pytest.approx((1, 1), abs=0.03)


def test_the_limit_is_gaussian_only_under_the_lindeberg_condition(tmp_path):
    command = "dropout --widths 8 256 --replicates 3 --out"
    assert main([*command.split(), str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "dropout.csv")
    assert (table["distance"] < table["bound"]).all()
    wide = table[table["width"] == 256].groupby("case")[["distance", "lindeberg"]].mean()
    assert (wide.loc["normal weights"] < [0.05, 0.75]).all()
    assert (wide.loc["Cauchy weights"] > [0.05, 0.75]).all()
    assert (tmp_path / "dropout.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0, 2.0], [[1.0]], 0.5), "features must have 2 column"),
        (([[1.0]], [[1.0]], 0.5), "weights must have shape"),
        (([1.0], [[1.0]], 1.0), "keep must be below 1"),
    ],
)
def test_invalid_layer_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        bb.DropoutLayer(*arguments)
