"""The figures of a study, and the commands `run` and `plot`, on baselines."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import besovbnn as bb
from besovbnn.reporting.figures import style
from besovbnn.reporting.figures.elements import get_method_style
from besovbnn.reporting.figures.fits import draw_fits
from besovbnn.reporting.figures.rates import draw_rates
from besovbnn.reporting.selection import select_results
from tests.reporting.conftest import run_command, run_small_study
from tests.support.studies import read_directory_contents, write_blocking_study

SPECIAL_LABEL = r"../_a $\frac$ 5% é"


def get_line_data(axes, gid):
    return [line.get_xydata() for line in axes.get_lines() if line.get_gid() == gid]


def test_rate_plot_shows_geometric_means_and_theoretical_slopes(tmp_path):
    results = run_small_study(tmp_path, targets={"jumps": {"s": 2, "p": 0.5, "levels": 6}})
    (axes,) = draw_rates(select_results(results, ["wavelet"]), "single").axes
    cells = results.cells.query("method == 'wavelet'")
    expected = np.exp(np.log(cells["error"]).groupby(cells["n"]).mean())
    np.testing.assert_allclose(get_line_data(axes, "curve"), [np.c_[expected.index, expected]])
    bound = -0.4 + 1.5 * np.log(8 / 6) / np.log(4)
    for gid, slope in [("minimax_slope", -0.4), ("linear_slope", -0.25), ("bound_slope", bound)]:
        (line,) = get_line_data(axes, gid)
        delta_x, delta_y = np.log(line[-1] / line[0])
        # The linear curve is an exact risk, and only approximately a power law.
        assert delta_y / delta_x == pytest.approx(slope, abs=1e-4)


def test_rate_plot_for_one_size_has_an_interval_per_method(tmp_path):
    results = run_small_study(tmp_path, sizes=[64])
    (axes,) = draw_rates(select_results(results), "single").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "kernel regression",
        "wavelet thresholding",
    ]
    bounds = np.array(get_line_data(axes, "interval"))
    np.testing.assert_allclose(bounds[..., 0], results.curves[["value_low", "value_high"]])
    assert bounds[..., 1].tolist() == [[0, 0], [1, 1]]


def test_standard_method_has_a_fixed_and_unique_color(tmp_path):
    methods = {name: {"kind": "wavelet"} for name in "abc"} | {"kernel": {}}
    first = select_results(run_small_study(tmp_path / "1", sizes=[64], replicates=1))
    second = select_results(
        run_small_study(tmp_path / "2", sizes=[64], replicates=1, methods=methods)
    )
    assert get_method_style(first, "kernel") == get_method_style(second, "kernel")
    assert len({get_method_style(second, method)["color"] for method in methods}) == 4


def test_heat_maps_put_each_coordinate_on_the_labelled_axis(tmp_path):
    targets = {"linear": {"function": np.ravel, "embed": 3, "coordinates": [2]}}
    methods = {"kernel": {"bandwidth": 0.5}}
    results = run_small_study(tmp_path, sizes=[256], targets=targets, methods=methods)
    figure = draw_fits(select_results(results), "double", "linear")
    panels = [axes for axes in figure.axes if axes.images]
    truth, fitted, error = (axes.images[0].get_array() for axes in panels)
    assert (panels[0].get_xlabel(), panels[0].get_ylabel()) == ("$x_{3}$", "$x_{1}$")
    np.testing.assert_allclose(truth, np.tile((np.arange(48) + 0.5) / 48, (48, 1)), atol=1e-5)
    np.testing.assert_allclose(error, fitted - truth)
    assert 0 < np.abs(error).max() < 0.25


def test_files_have_the_requested_width_and_embedded_fonts_for_any_label(tmp_path):
    methods = {SPECIAL_LABEL: {"kind": "wavelet"}}
    targets = {SPECIAL_LABEL: {"classical": "bumps"}}
    results = run_small_study(tmp_path / "a", targets=targets, methods=methods)
    before = read_directory_contents(tmp_path)
    paths = bb.plot_study(tmp_path / "a", tmp_path / "b", width="single")
    assert {path.parent for path in paths} == {tmp_path / "b"}
    assert read_directory_contents(tmp_path / "a") == before
    assert imread(tmp_path / "b" / "rates.png").shape[1] == 300 * style.COLUMN_WIDTHS["single"]
    pdf = (tmp_path / "b" / "rates.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert set(results.cells["target"]) == {SPECIAL_LABEL}
    caption = (tmp_path / "b" / "rates.caption.txt").read_text(encoding="utf-8")
    assert "The noise is Gaussian with sd 0.25, and the design is uniform." in caption
    assert f"{SPECIAL_LABEL}: point estimate; hard universal threshold." in caption
    assert not draw_rates(select_results(results), "single").texts


def test_run_prints_slopes_and_redraws_only_after_a_change(tmp_path, capsys):
    study, out = write_blocking_study(tmp_path), tmp_path / "out"
    command = ["run", study, "--out", out, "--workers", 1]
    assert run_command(*command) == 0
    slope = bb.load_results(out).rates["slope"][0]
    assert re.search(rf"wave +kernel +error +{slope:.3f} \[", capsys.readouterr().out)
    modified_time = (out / "rates.pdf").stat().st_mtime_ns
    assert run_command(*command) == 0
    assert "Computed 0 of 12" in capsys.readouterr().out
    assert (out / "rates.pdf").stat().st_mtime_ns == modified_time

    (out / "user.png").touch()
    study.write_text(study.read_text().replace("targets.wave", "targets.sine"))
    assert run_command(*command) == 0
    assert {path.stem for path in out.glob("*.png")} == {"rates", "fit-1-sine", "user"}

    capsys.readouterr()
    for arguments, message in [
        (["plot", out, "--methods", "kernal"], "did you mean 'kernel'"),
        (["plot", out, "--width", "wide"], "width must be"),
        (["plot", out, "--sizes", "33"], "no n = 33"),
        (["plot", tmp_path], "manifest.json is missing"),
        (["run", "absent.toml"], "no such study file"),
        (["run", study, "--workers", "0"], "workers must be at least 1"),
    ]:
        assert run_command(*arguments) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line


def test_run_reports_a_study_whose_cells_all_fail(tmp_path, capsys):
    study = write_blocking_study(tmp_path)
    (tmp_path / "wave.py").write_text("def wave(x):\n    assert len(x) > 1000\n    return x\n")
    assert run_command("run", study, "--out", tmp_path / "out", "--workers", 1) == 1
    assert "12 of 12 cells failed" in capsys.readouterr().out


def test_examples_of_the_studies_manual_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "studies.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    assert len(bb.load_study(tomllib.loads(examples["toml"])).cells()) == 135
    monkeypatch.chdir(tmp_path)
    exec(examples["python"], {})
    (directory,) = Path("out").iterdir()
    assert (bb.load_results(directory).rates["slope"] < 0).all()


@pytest.mark.parametrize("command", [[], ["run"], ["plot"]])
def test_help_loads_no_numerical_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "besovbnn", *command, "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "usage: besovbnn" in process.stdout
    assert not re.search(r"\b(numpy|pandas|matplotlib|numba|torch)\b", process.stderr)
