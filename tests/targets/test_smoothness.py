"""Measured smoothness and norms, and their use by studies and the command line."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn import Besov, besov_norm, measure_smoothness
from besovbnn.cli import main
from besovbnn.targets import CLASSICAL
from besovbnn.targets.smoothness import verify_space


def evaluate_step(x):
    return 1.0 * (x[:, 0] > 0.37)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    s=st.floats(0.6, 2.5),
    p=st.sampled_from([1, 2, math.inf]),
    wavelet=st.sampled_from(["sym10", "db8", "coif5"]),
    seed=st.integers(0, 99),
)
def test_dense_smoothness_is_recovered_with_another_wavelet(s, p, wavelet, seed):
    smoothness = measure_smoothness(bb.wavelet_target(Besov(s), seed, wavelet=wavelet), p)
    assert (smoothness.estimate, smoothness.modulus_estimate) == pytest.approx((s, s), abs=0.1)


@pytest.mark.parametrize("space", [Besov(2, 0.5), Besov(2, 1), Besov(0.7, 1), Besov(1, 2, dim=2)])
def test_sparse_and_bivariate_targets_have_the_smoothness_of_their_space(space):
    smoothness = verify_space(bb.wavelet_target(space))
    assert (smoothness["wavelet"], smoothness["modulus"]) == pytest.approx(
        (space.s, space.s), abs=0.1
    )


def test_jumps_target_has_the_linear_smoothness_in_l2():
    space = Besov(2, 0.5)
    smoothness = measure_smoothness(bb.wavelet_target(space), 2)
    assert smoothness.estimate == pytest.approx(space.linear_smoothness, abs=0.1)


@pytest.mark.parametrize("p", [0.5, 1, 2, math.inf])
def test_a_step_has_smoothness_one_over_p(p):
    smoothness = measure_smoothness(bb.function_target(evaluate_step), p)
    assert (smoothness.estimate, smoothness.modulus_estimate) == pytest.approx(
        (1 / p, 1 / p), abs=0.1
    )


def test_norm_is_stable_inside_the_space_and_grows_outside():
    coarse, fine = (evaluate_step(np.linspace(0, 1, n)[:, None]) for n in (1000, 256_000))
    assert besov_norm(fine, Besov(1, 1)) < 1.5 * besov_norm(coarse, Besov(1, 1))
    assert besov_norm(fine, Besov(1, 2)) > 8 * besov_norm(coarse, Besov(1, 2))
    assert besov_norm(3 * fine, Besov(1, 1, 2)) == pytest.approx(
        3 * besov_norm(fine, Besov(1, 1, 2))
    )


def test_nonperiodic_polynomial_has_infinite_smoothness():
    smoothness = measure_smoothness(np.linspace(0, 1, 4096) ** 3, math.inf)
    assert smoothness.estimate == smoothness.modulus_estimate == math.inf
    assert smoothness.norm(2) == 1


@pytest.mark.parametrize("name", CLASSICAL)
def test_classical_targets_are_in_their_spaces(name):
    assert verify_space(bb.classical_target(name)) is not None


def test_high_frequency_sine_passes_verification():
    assert verify_space(bb.function_target(lambda x: np.sin(5000 * x), 1, Besov(3))) is not None


def test_study_records_smoothness_and_rejects_a_contradicted_space(tmp_path):
    def make_study(**space):
        targets = {"step": {"function": evaluate_step, **space}}
        return {
            "sizes": [64, 128],
            "replicates": 1,
            "targets": targets,
            "methods": {"least_squares": {}},
        }

    with pytest.raises(ValueError, match=r"targets\.step: s = 1 is too high: in L_2 .* 0\.5"):
        bb.run_study(make_study(s=1, p=2), tmp_path / "false")
    assert not (tmp_path / "false").exists()
    results = bb.run_study(make_study(s=1, p=1), tmp_path / "true", workers=1, progress=False)
    assert results.manifest["targets"]["step"]["smoothness"]["modulus"] == pytest.approx(1)
    assert (results.cells["error"] < 0.3).all()


def test_command_writes_a_figure_and_exits_1_for_a_contradicted_space(tmp_path, capsys):
    (tmp_path / "f.py").write_text("def step(x): return x > 0.37")
    function = ["smoothness", "--function", f"{tmp_path / 'f.py'}:step"]
    assert main([*function, "--s", "1", "--p", "1", "--out", str(tmp_path)]) == 0
    assert main([*function, "--s", "1"]) == 1
    assert ": contradicted" in capsys.readouterr().out
    assert (tmp_path / "smoothness.pdf").exists()


@pytest.mark.parametrize(
    ("values", "p", "message"),
    [
        (np.zeros(100), 2, "at least 128"),
        (np.zeros((128, 256)), 2, "equal sides"),
        (np.full(256, np.nan), 2, "NaN"),
        (np.zeros(256), 0, "p must be positive"),
    ],
)
def test_invalid_input_raises_value_error(values, p, message):
    with pytest.raises(ValueError, match=message):
        measure_smoothness(values, p)
