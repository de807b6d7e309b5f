"""`besovbnn verify`, on studies of baselines."""

import pytest

import besovbnn as bb
from besovbnn.studies.storage import ResultStore
from besovbnn.studies.verification import Comparison
from tests.reporting.conftest import SPECIAL_LABEL, run_command
from tests.support.studies import read_directory_contents, write_blocking_study


def test_verify_reproduces_cells_and_detects_a_modified_one(study_directory, capsys):
    before = read_directory_contents(study_directory)
    verification = bb.verify_results(study_directory, cells=2, workers=1, progress=False)
    assert (
        verification.outcome,
        verification.eligible_count,
        read_directory_contents(study_directory),
    ) == (
        "identical",
        12,
        before,
    )
    assert {c.stored["method"] for c in verification.comparisons} == {"kernel", SPECIAL_LABEL}

    record = verification.comparisons[0].stored
    ResultStore(study_directory).write_record(
        record | {"error": 0.99 * record["error"], "constants": "older"}
    )
    bb.load_results(study_directory).write_tables()
    assert run_command("verify", study_directory, "--cells", 12, "--workers", 1) == 1
    output = capsys.readouterr().out
    assert "identical 11, differs 1" in output and 'stored with "older", but now has' in output


def test_verify_runs_user_code_only_from_the_study_file(tmp_path, capsys):
    file, out = write_blocking_study(tmp_path), tmp_path / "out"
    bb.run_study(file, out, workers=1, progress=False)
    assert run_command("verify", out) == 2
    assert "give the study file" in capsys.readouterr().err
    assert run_command("verify", out, "--study", file, "--workers", 1) == 0
    (tmp_path / "wave.py").write_text("def wave(x):\n    return x[:, 0]\n")
    assert run_command("verify", out, "--study", file) == 2
    assert "see its targets" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shift", "converged", "outcome"),
    [(0.009, True, "agrees"), (0.011, True, "differs"), (0.011, False, "undecided")],
)
def test_tolerance_is_one_posterior_sd(shift, converged, outcome):
    stored = {"distance": 0.1, "radius": 0.12, "error": 0.08, "quantiles": [0.09, 0.11]}
    recomputed = stored | {"distance": 0.1 + shift, "converged": converged}
    assert Comparison(stored | {"converged": True}, recomputed).outcome == outcome


def test_manifest_loads_as_a_study_file(shared_study_directory):
    cells = bb.load_study(shared_study_directory / "manifest.json").cells()
    assert [cell.key for cell in cells] == bb.load_results(shared_study_directory).manifest["cells"]
