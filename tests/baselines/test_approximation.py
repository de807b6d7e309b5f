"""Explicit networks: building blocks, approximation rates and sizes."""

import numpy as np
import pytest

from besovbnn import Besov, approximation_errors, function_target, wavelet_target
from besovbnn.baselines.approximation import fit_approximation_slopes
from besovbnn.baselines.constructions import build_knot_network, build_spline_network
from besovbnn.baselines.relu import NetworkBuilder
from besovbnn.cli import main


@pytest.mark.parametrize("depth", [1, 4, 9])
def test_sawtooth_square_attains_its_error_bound(depth):
    builder, x = NetworkBuilder(1), np.linspace(0, 1, 2**10 + 1)
    network = builder.build_network(builder.add_square(builder.inputs, depth), [1])
    assert np.abs(network.predict(x) - x**2).max() == pytest.approx(4.0 ** -(depth + 1))
    assert network.size[:2] == (depth, 3)


def test_product_is_accurate_and_zero_on_the_axes():
    builder, x = NetworkBuilder(2), np.random.default_rng(0).random((500, 2))
    network = builder.build_network(
        builder.add_product(builder.inputs[[0]], builder.inputs[[1]], 6), [1]
    )
    assert network.predict(x) == pytest.approx(x.prod(axis=1), abs=4.0**-7)
    assert network.predict(x * [0, 1]) == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize(
    ("space", "slopes"),
    [
        (Besov(1), {"adaptive": -1, "linear": -1}),
        (Besov(2, 0.5), {"adaptive": -2, "linear": -0.5}),
        (Besov(2.5), {"linear": -2.5}),
        (Besov(2, 1, dim=2), {"adaptive": -1, "linear": -0.5}),
    ],
)
def test_error_slopes_and_network_sizes_match_theory(space, slopes):
    errors = approximation_errors(wavelet_target(space))
    assert fit_approximation_slopes(errors) == pytest.approx(slopes, abs=0.1)
    for _, rows in errors.groupby("scheme"):
        ratios = rows[["depth_ratio", "width_ratio", "sparsity_ratio", "bound_exponent"]].to_numpy()
        assert (ratios[-1] < 1.2 * ratios[0]).all()


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("build_network", "space"),
    [(build_knot_network, Besov(1)), (build_spline_network, Besov(2, 1, dim=2))],
)
def test_quadrature_error_matches_monte_carlo_error(build_network, space):
    target = wavelet_target(space)
    network, points, weights = build_network(target, 64, True)
    x = np.random.default_rng(1).random((20_000, space.dim))
    test_error = np.mean((network.predict(x) - target(x)) ** 2)
    assert weights @ (network.predict(points) - target(points)) ** 2 == pytest.approx(
        test_error, rel=0.2
    )


def test_command_writes_a_table_and_a_figure(tmp_path, capsys):
    options = ["--s", "1", "--complexities", "16", "64", "--out", str(tmp_path)]
    assert main(["approximate", *options]) == 0
    assert "against -s/d = -1.00" in capsys.readouterr().out
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".json", ".pdf", ".png", ".txt"}


@pytest.mark.parametrize(
    ("space", "complexities", "message"),
    [(None, None, "needs a space"), (Besov(4), None, "limit of 3"), (Besov(1), [9, 9], "two")],
)
def test_invalid_input_raises_value_error(space, complexities, message):
    with pytest.raises(ValueError, match=message):
        approximation_errors(function_target(np.sin, 1, space), complexities)
