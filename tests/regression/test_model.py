"""`Model`: blockwise prediction and the file format."""

import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import besovbnn as bb

DATES = np.datetime64("2020-01-01", "us") + np.arange(0, 40, 13) * np.timedelta64(1, "D")
VERSION_1_MEANS = [1.0339814698896057, 1.0037894078529632, 4.030790675915647, 3.9967344447936806]


@pytest.fixture
def model(version_1_directory):
    return bb.Model.load(version_1_directory)


def test_version_1_model_reproduces_its_predictions_after_migration(model, tmp_path):
    model.save(tmp_path)
    assert '"version": 2' in (tmp_path / "model.json").read_text()
    for loaded in (model, bb.Model.load(tmp_path)):
        assert (loaded.features, loaded.target) == (["date"], "level")
        assert loaded.mean(DATES.astype(int)) == pytest.approx(VERSION_1_MEANS, rel=1e-12)


@pytest.mark.parametrize("fitted_unit", ["D", "s", "ms", "us", "ns"])
@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_version_1_model_infers_the_unit_of_its_dates(model, tmp_path, fitted_unit, unit):
    first, *_, last = (
        (DATES[0] + np.array([0, 39], "m8[D]")).astype(f"M8[{fitted_unit}]").astype(int)
    )
    scaling = replace(model.scaling, low=[float(first)], span=[float(last - first)])
    replace(model, scaling=scaling).save(tmp_path)
    means = bb.Model.load(tmp_path).mean(DATES.astype(f"datetime64[{unit}]"))
    assert means == pytest.approx(VERSION_1_MEANS, rel=1e-9)


# In nanoseconds, the first two have the magnitude of the training dates in microseconds.
@pytest.mark.parametrize(
    "time", [np.datetime64("1970-01-19"), np.timedelta64(18, "D"), np.datetime64("1976-01-01")]
)
def test_version_1_model_rejects_times_that_do_not_determine_the_unit(model, time):
    with pytest.raises(ValueError, match=r"version 1 model\.json does not store the unit"):
        model.mean(pd.DataFrame({"date": [time]}))


@pytest.mark.parametrize(("method", "expected"), [("nuts", True), ("sgld", True), ("vi", False)])
def test_every_mcmc_method_can_be_unconverged(model, method, expected):
    posterior = Mock(method=method, diagnostics=Mock(converged=False))
    assert replace(model, posterior=posterior).unconverged is expected


def test_save_replaces_a_version_1_model(model, version_1_directory, tmp_path):
    shutil.copytree(version_1_directory, tmp_path, dirs_exist_ok=True)
    replace(model, target="new").save(tmp_path)
    assert bb.Model.load(tmp_path).target == "new"


@pytest.mark.parametrize("name", ["model.json", "posterior.npz", ".fit.json"])
def test_save_preserves_a_version_1_model_that_was_edited_or_written_by_fit(
    model, version_1_directory, tmp_path, name
):
    shutil.copytree(version_1_directory, tmp_path, dirs_exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("\n")
    with pytest.raises(ValueError, match="has been edited since"):
        model.save(tmp_path)


def test_results_do_not_depend_on_the_block_size(model, monkeypatch):
    x, y = DATES.astype(int), [1.2, 0.9, 4.1, 5]
    summary, scores = model.summary(x), model.scores(x, y)
    monkeypatch.setattr(
        "besovbnn.regression.model.MAX_BLOCK_SIZE", 3 * len(model.posterior.networks)
    )
    assert len(list(model.iterate_blocks(x))) == 2
    assert np.allclose(model.summary(x), summary)
    assert model.scores(x, y) == pytest.approx(scores)


@pytest.mark.parametrize("name", ["model.json", "posterior.npz"])
def test_save_replaces_only_its_unedited_output(model, tmp_path, name):
    model.save(tmp_path)
    model.save(tmp_path)
    (tmp_path / name).write_text("user content")
    with pytest.raises(ValueError, match=name):
        model.save(tmp_path)
    assert (tmp_path / name).read_text() == "user content"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "not in version 1 or 2"),
        ('"posterior": "', '"posterior": "0', "another posterior.npz"),
        ('"scale": ', '"scale": -', "must be positive"),
        ('"time_features": null', '"time_features": [1]', "a time feature"),
        ('"decimal": null', '"decimal": "dot"', "unknown decimal"),
        ("{", "", "cannot be used"),
    ],
)
def test_corrupt_model_file_raises_with_its_name(model, tmp_path, old, new, message):
    model.save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        bb.Model.load(tmp_path)
