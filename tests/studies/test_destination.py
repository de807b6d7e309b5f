"""`run` never replaces a file of the user's or of another study, and checks before any work."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import besovbnn as bb
from besovbnn.cli import main
from tests.support.studies import (
    create_tiny_study,
    read_cell_table,
    read_directory_contents,
    run_serially,
)

STUDY_TEXT = """
sizes = [32]
replicates = {replicates}
[targets.line]
function = "line.py:line"
[methods.kernel]
bandwidth = 0.1
"""


def write_study_file(directory, replicates=1):
    directory.mkdir(exist_ok=True, parents=True)
    (directory / "line.py").write_text("def line(x):\n    return x[:, 0]\n")
    (directory / "study.toml").write_text(STUDY_TEXT.format(replicates=replicates))
    return directory / "study.toml"


def assert_refused(study, out, message):
    """Assert that the run raises ValueError, and that it changes no file and stores no cell."""
    expected = read_directory_contents(out)
    with pytest.raises(ValueError, match=message):
        run_serially(study, out)
    assert read_directory_contents(out) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cells.csv", "notes", "cells.csv was not written by"),
        ("cells", "notes", "cells is a file"),
        ("manifest.json", '{"icons": []}', "manifest.json is not part of a study"),
        ("manifest.json", "{", "no cell of this study, and .*manifest.json is damaged"),
    ],
)
def test_a_users_file_with_the_name_of_an_output_is_preserved(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    assert_refused(create_tiny_study(), tmp_path, message)


def test_unrelated_files_do_not_prevent_a_run(tmp_path):
    (tmp_path / "thesis.tex").write_text("notes")
    assert run_serially(create_tiny_study(), tmp_path).computed == 2
    assert (tmp_path / "thesis.tex").read_text() == "notes"


def test_a_users_figure_is_detected_before_any_cell_is_computed(tmp_path, capsys):
    (out := tmp_path / "out").mkdir()
    (out / "rates.pdf").write_text("notes")
    assert main(["run", str(write_study_file(tmp_path)), "--out", str(out)]) == 2
    assert "rates.pdf" in capsys.readouterr().err
    assert read_directory_contents(out) == {out / "rates.pdf": b"notes"}


def test_an_edited_table_is_preserved_until_it_is_moved(tmp_path):
    run_serially(create_tiny_study(), tmp_path)
    with (tmp_path / "rates.csv").open("a") as file:
        file.write("\n")
    assert_refused(create_tiny_study(replicates=2), tmp_path, "rates.csv .* has been edited")
    (tmp_path / "rates.csv").rename(tmp_path / "edited.csv")
    assert run_serially(create_tiny_study(replicates=2), tmp_path).computed == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": "other"}, "holds the study 'study', not 'other'"),
        ({"targets": {"bumps": {"classical": "bumps"}}}, "holds another study named 'study'"),
        ({"seed": -1}, "seed"),
    ],
)
def test_results_are_preserved_from_another_or_an_invalid_study(overrides, message, tmp_path):
    run_serially(create_tiny_study(), tmp_path)
    assert_refused(create_tiny_study(**overrides), tmp_path, message)


def test_two_study_files_of_the_same_name_do_not_overwrite_each_other(tmp_path):
    first, second = write_study_file(tmp_path / "a"), write_study_file(tmp_path / "b")
    run_serially(first, out := tmp_path / "out")
    assert run_serially(second, out).computed == 0  # an identical copy
    write_study_file(second.parent, replicates=2)
    assert_refused(second, out, "holds the study 'study' of .*a.study.toml, not that of")
    write_study_file(first.parent, replicates=2)
    assert run_serially(first, out).computed == 1


def test_an_edited_study_resumes_after_its_project_is_copied_or_its_file_is_moved(tmp_path):
    run_serially(write_study_file(tmp_path / "project" / "a"), tmp_path / "project" / "out")
    copy = shutil.copytree(tmp_path / "project", tmp_path / "copy")
    assert run_serially(write_study_file(copy / "a", replicates=2), copy / "out").computed == 1
    (copy / "a").rename(copy / "b")
    assert run_serially(write_study_file(copy / "b", replicates=3), copy / "out").computed == 1


def test_a_second_run_is_refused_while_cells_are_computed(tmp_path):
    def start_second_run(x, y, noise_sd, seed):
        with ThreadPoolExecutor() as threads:
            threads.submit(run_serially, create_tiny_study(), tmp_path).result()

    results = run_serially(
        create_tiny_study(methods={"m": {"function": start_second_run}}), tmp_path
    )
    assert "in use by another" in results.cells["failure"][0]


@pytest.mark.parametrize("length", [None, 0, 100], ids=["missing", "empty", "truncated"])
def test_a_lost_manifest_is_rebuilt_for_the_same_study_only(length, tmp_path):
    expected = run_serially(create_tiny_study(), tmp_path).manifest
    table, path = read_cell_table(tmp_path), tmp_path / "manifest.json"
    if length is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:length])
    assert_refused(create_tiny_study(seed=1), tmp_path, "holds no cell of this study")
    assert run_serially(create_tiny_study(), tmp_path).computed == 0
    assert (bb.load_results(tmp_path).manifest, read_cell_table(tmp_path)) == (expected, table)
