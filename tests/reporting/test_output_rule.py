"""Every reporting command and function follows the rule for output files."""

import errno
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import besovbnn as bb
from besovbnn.reporting.figures import style
from besovbnn.reporting.figures.study import check_figure_destination, refresh_figures
from tests.reporting.conftest import run_command, run_small_study
from tests.support.studies import read_directory_contents

STORED_RESULTS = Path(__file__).parents[2] / "results"
# For each command: its arguments, one of its output files, and the function that does its work.
COMMANDS = {
    "check": ("ingredients", "ingredients.tex", "cli.check.check_ingredients"),
    "smoothness": ("--s 1 --powers inf", "smoothness.csv", "cli.smoothness.measure_smoothness"),
    "approximate": (
        "--s 1 --complexities 8 16",
        "approximation.csv",
        "cli.approximate.approximation_errors",
    ),
    "dropout": ("--widths 8 --replicates 1", "dropout.csv", "cli.dropout.dropout_limit"),
    "plot": ("STUDY", "rates.pdf", "reporting.figures.style.create_panels"),
    "appendix": ("STUDY", "verdicts.md", "reporting.appendix.build.render_text_files"),
}


@pytest.fixture(autouse=True)
def skip_figure_rendering(monkeypatch):
    """Save a minimal figure in place of each real one: rendering would dominate the run time."""
    save = Figure.savefig

    def save_minimal_figure(_, path, **options):
        figure = Figure(figsize=(0.2, 0.2))
        figure.text(0, 0, "x")
        save(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", save_minimal_figure)


def run_one_target_study(out, label="dense", **settings):
    targets = {label: {"s": 1, "levels": 6}}
    return run_small_study(out, targets=targets, sizes=[64], replicates=1, **settings)


def delete_captions(directory):
    """Delete the caption files, which the versions without checksums did not write."""
    for path in directory.glob(f"*{style.CAPTION_SUFFIX}"):
        path.unlink()


def write_unversioned_listing(paths):
    """Replace the listing of the figures at `paths` by one with names but no checksums."""
    delete_captions(paths[0].parent)
    listing = {"drawn": None, "files": [path.name for path in paths]}
    (paths[0].parent / ".figures.json").write_text(json.dumps(listing))


@pytest.mark.parametrize("fault", ["user file", "full disk"])
@pytest.mark.parametrize("command", COMMANDS)
def test_command_rejects_the_destination_before_any_work(
    command, fault, shared_study_directory, tmp_path, monkeypatch, capsys
):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    arguments, name, function = COMMANDS[command]
    arguments = [shared_study_directory] if arguments == "STUDY" else arguments.split()
    monkeypatch.setattr(f"besovbnn.{function}", lambda *_, **__: pytest.fail("work started"))
    if fault == "user file":
        (tmp_path / name).write_text("user")
    else:
        monkeypatch.setattr(os, "fsync", raise_disk_full)
    before = read_directory_contents(tmp_path)
    assert run_command(command, *arguments, "--out", tmp_path) == 2
    assert (name if fault == "user file" else "No space left") in capsys.readouterr().err
    assert read_directory_contents(tmp_path) == before


def test_check_preserves_user_latex_and_the_files_of_its_other_mode(tmp_path):
    (tmp_path / "conditions.tex").write_text("user")
    assert run_command("check", "relaxed", "--out", tmp_path) == 2
    assert read_directory_contents(tmp_path) == {tmp_path / "conditions.tex": b"user"}
    (tmp_path / "conditions.tex").unlink()
    for prior in ("relaxed", "ingredients", "relaxed"):
        assert run_command("check", prior, "--out", tmp_path) == 0
    assert len(list(tmp_path.glob("[!.]*"))) == 8


@pytest.mark.parametrize("command", ["check", "smoothness", "approximate"])
def test_unlisted_output_is_replaced_only_if_unedited(command, tmp_path):
    arguments, name, _ = COMMANDS[command]
    argv, listing = [command, *arguments.split(), "--out", tmp_path], tmp_path / f".{command}.json"
    assert run_command(*argv) == 0
    listing.unlink()
    delete_captions(tmp_path)
    text = (tmp_path / name).read_text()
    (tmp_path / name).write_text(text.replace("0", "2"))
    assert run_command(*argv) == 2
    # Versions without listings also escaped the underscore differently.
    (tmp_path / name).write_text(text.replace(r"\_\allowbreak{}", r"\texttt{\symbol{95}}"))
    assert run_command(*argv) == 0


def test_check_replaces_the_stored_output_of_an_earlier_version(tmp_path):
    shutil.copytree(STORED_RESULTS / "conditions" / "relaxed", tmp_path, dirs_exist_ok=True)
    command = json.loads((tmp_path / "conditions.json").read_text())["command"]
    assert run_command(*command, "--out", tmp_path) == 0


def test_dropout_replaces_the_stored_output_of_an_earlier_version(tmp_path, monkeypatch):
    shutil.copytree(STORED_RESULTS / "dropout", tmp_path, dirs_exist_ok=True)
    table = pd.read_csv(tmp_path / "dropout.csv").query("replicate == 0")
    monkeypatch.setattr("besovbnn.cli.dropout.dropout_limit", lambda *_: table)
    assert run_command("dropout", "--out", tmp_path) == 0
    assert len(pd.read_csv(tmp_path / "dropout.csv")) == len(table)


def test_plot_functions_replace_only_their_unedited_figures(tmp_path):
    result = bb.check_ingredients(bb.Besov(1), bb.Adaptive())
    paths = bb.plot_ingredients(result, tmp_path / "first.v1")
    paths += bb.plot_ingredients(result, tmp_path / "second")
    assert all(path.exists() for path in paths)
    (tmp_path / ".check.json").unlink()
    assert bb.plot_ingredients(result, tmp_path / "first.v1") == paths[:2]
    with style.use_journal_style():
        Figure().savefig(tmp_path / "user.pdf")  # with Matplotlib's default metadata
    with pytest.raises(ValueError, match=r"user\.pdf was not written by"):
        bb.plot_conditions(None, tmp_path / "user")


def test_plot_writes_beside_unrelated_figures_and_rejects_a_study_of_the_same_name(tmp_path):
    first, second = (run_one_target_study(tmp_path / str(seed), seed=seed) for seed in (1, 2))
    (out := tmp_path / "figures").mkdir()
    (out / "complexity.pdf").write_text("user")
    assert bb.plot_study(first, out) == bb.plot_study(first, out, width="single")
    before = read_directory_contents(tmp_path)
    with pytest.raises(ValueError, match=r"rates\.pdf belongs to 'study .* in \.\./1'"):
        bb.plot_study(second, out)
    with pytest.raises(ValueError, match="holds the results of another study"):
        bb.plot_study(second, tmp_path / "1")
    assert read_directory_contents(tmp_path) == before and before[out / "complexity.pdf"] == b"user"


def test_unversioned_listing_admits_only_unedited_figures_of_the_same_study(tmp_path):
    results, out = run_one_target_study(tmp_path / "first"), tmp_path / "figures"
    write_unversioned_listing(paths := bb.plot_study(results, out))
    with pytest.raises(ValueError, match=r"rates\.pdf was not written by"):
        bb.plot_study(run_one_target_study(tmp_path / "second", "other"), out)
    assert bb.plot_study(results, out) == paths
    write_unversioned_listing(paths)
    with (out / "rates.pdf").open("ab") as file:
        file.write(b"an incremental update\n%%EOF\n")
    with pytest.raises(ValueError, match=r"rates\.pdf was not written by"):
        bb.plot_study(results, out)


def test_run_deletes_the_stale_figures_of_an_unversioned_listing(tmp_path):
    targets = {label: {"s": 1, "levels": 6} for label in ("old", "new")}
    results = run_small_study(tmp_path, targets=targets, sizes=[64], replicates=1)
    write_unversioned_listing(bb.plot_study(results))
    refresh_figures(run_one_target_study(tmp_path, "new"))
    assert {path.stem for path in tmp_path.glob("*.p??")} == {"rates", "fit-1-new"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("rates.png", "edited"), ("rates.caption.txt", "edited"), (".figures.json", "{}")],
)
def test_run_rejects_an_edited_figure_or_a_malformed_listing(tmp_path, name, text):
    refresh_figures(results := run_one_target_study(tmp_path))
    check_figure_destination(tmp_path, results.settings)
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=name):
        check_figure_destination(tmp_path, results.settings)
    with pytest.raises(ValueError, match=name):
        refresh_figures(results)
    assert (tmp_path / name).read_text() == text
