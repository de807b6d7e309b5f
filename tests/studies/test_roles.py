"""Roles in study files, the bundled negative controls, and the failure of the greedy optimiser."""

import numpy as np
import pandas as pd
import pytest

import besovbnn as bb
from besovbnn.baselines.relu import NetworkSize
from besovbnn.reporting.terminal import format_study_summary
from besovbnn.studies.analysis.claims import list_cases
from besovbnn.studies.analysis.discovery import ResultCollection
from besovbnn.theory.spaces import Constants
from tests.support.studies import create_small_study, run_serially


@pytest.mark.parametrize(
    ("roles", "overrides", "message"),
    [
        ({"dens": {"kernel": "primary"}}, {}, "roles.dens: .*did you mean 'dense'"),
        ({"dense": {"kernal": "primary"}}, {}, "roles.dense.kernal: .*did you mean 'kernel'"),
        ({"dense": {"kernel": "primery"}}, {}, "roles.dense.kernel: .*did you mean 'primary'"),
        ({"dense": {"kernel": ["primary"]}}, {}, "roles.dense.kernel: unknown role"),
        ({"dense": "primary"}, {}, "roles.dense: "),
        ({"dense": {"kernel": "primary"}}, {"sizes": [64, 128]}, "roles need at least 3 sizes"),
        ({"f": {"kernel": "primary"}}, {"targets": {"f": {"function": np.ravel}}}, "no space"),
    ],
)
def test_invalid_role_is_a_one_line_error_that_names_the_key(roles, overrides, message):
    with pytest.raises(ValueError, match=message) as error:
        bb.load_study(create_small_study(roles=roles, **overrides))
    assert "\n" not in str(error.value)


def test_changing_a_role_recomputes_no_cell(tmp_path):
    run_serially(create_small_study(), tmp_path)
    results = run_serially(create_small_study(roles={"dense": {"wavelet": "control"}}), tmp_path)
    (case,) = list_cases(ResultCollection([bb.load_results(tmp_path)]))
    assert (results.computed, case.method, case.role) == (0, "wavelet", "control")


@pytest.mark.statistical
def test_bundled_point_estimate_controls_are_rejected(tmp_path):
    study = bb.load_study("controls").settings()
    for slow_method in ("small_posterior", "gp"):
        del study["methods"][slow_method], study["roles"]["jumps"][slow_method]
    study["targets"]["jumps"]["levels"] = 12  # quicker to build, and as fine as the largest n
    results = run_serially(study, tmp_path)
    cases = pd.DataFrame(
        {"method": case.method, "role": case.role, "rate_verdict": case.rate_verdict}
        for case in list_cases(ResultCollection([results]))
    )
    assert set(cases["method"]) == set(study["methods"])
    assert (cases[["role", "rate_verdict"]] == ["control", "not attained"]).all(axis=None)
    assert format_study_summary(results).count("not attained") == len(cases)


def test_greedy_search_misses_a_better_network_of_its_own_class():
    """Prune a search with four times the units, which is the witness of theory/least_squares.md."""
    study = create_small_study(sizes=[4096], targets={"jumps": {"s": 2, "p": 0.5, "levels": 12}})
    sample = bb.load_study(study).cells()[0].generate_sample()
    x, y = sample.x[:, 0], sample.y
    size = sample.target.space.schedule(len(x), Constants(width=3))
    greedy = bb.sparse_least_squares(x, y, size).predict(x)

    wide = bb.sparse_least_squares(x, y, NetworkSize(1, 4 * size.width, 10**4, 1e6))
    order = np.argsort(x)
    kinks = np.abs(np.diff(np.diff(wide.predict(x[order])) / np.diff(x[order])))
    knots = np.r_[x.min(), x[order][1:-1][np.argsort(kinks)[-4 * size.width :]]]
    basis = np.c_[np.ones(len(x)), np.maximum(x[:, None] - knots, 0)]
    while basis.shape[1] > size.width + 1:
        inverse = np.linalg.inv(np.linalg.qr(basis, mode="r"))
        weights = inverse @ (inverse.T @ (basis.T @ y))
        increases = weights**2 / np.square(inverse).sum(axis=1)
        basis = np.delete(basis, 1 + increases[1:].argmin(), axis=1)
    weights = np.linalg.lstsq(basis, y)[0]
    pruned = basis @ weights
    assert np.abs(weights[1:]).max() < size.bound ** (size.depth + 1)
    assert np.square(y - pruned).sum() < 0.8 * np.square(y - greedy).sum()
    errors = [np.linalg.norm(fit - sample.true_values) for fit in (pruned, greedy)]
    assert errors[0] < errors[1] / 3
