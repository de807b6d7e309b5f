"""`besovbnn check`: exit codes, output files and error messages."""

import json
import math
import shutil
import subprocess

import pytest
from scipy import stats

import besovbnn as bb
from besovbnn.cli import main
from besovbnn.reporting.check_tables import build_check_table, convert_notation

NETWORK = "--n 1e3 --depth 3 --width 40 --sparsity 120 --bound 20"


@pytest.mark.parametrize(
    ("command", "code", "text"),
    [
        ("relaxed", 0, "All conditions hold"),
        ("relaxed --n 1e12 --depth 50 --width 1e6 --sparsity 1e9 --bound 1e6", 0, "e-635"),
        ("relaxed --slab gaussian", 1, "No member of this family meets (12) and (13)"),
        (f"relaxed --inclusion 0.02 --spike-sd 1e-20 {NETWORK}", 0, "All conditions hold"),
        (f"relaxed --inclusion {120 / 3401} --spike-sd 1e-20 {NETWORK}", 3, "Undecided: (11)"),
        (f"student_t --scale 1e-14 --df 5 {NETWORK}", 1, "Fails: (13)"),
        ("ingredients --s 2 --constants 0.1 1 1 1", 0, "covering number"),
        ("gausian", 2, "did you mean 'gaussian'"),
        ("relaxed --K 4", 2, "K must be above 4"),
        ("relaxed --s nan", 2, "s must be"),
        ("relaxed --scale 1", 2, "--scale does not apply"),
        ("gaussian --df 3", 2, "--df does not apply"),
        ("relaxed --inclusion 0.1", 2, "both --inclusion and --spike-sd"),
    ],
)
def test_exit_code_and_message(command, code, text, capsys):
    assert main(["check", *command.split()]) == code
    assert text in " ".join("".join(capsys.readouterr()).split())


def test_density_is_loaded_from_a_python_file(tmp_path, capsys):
    path = tmp_path / "prior.py"
    path.write_text(
        "from scipy import stats\n"
        "g = [(0.98, stats.norm(0, 1e-20)), (0.02, stats.uniform(-20, 40))]\n"
        "def broken(n): return missing\n"
    )
    codes = [main(["check", f"{path}:{name}", *NETWORK.split()]) for name in ("g", "broken", "h")]
    assert codes == [0, 2, 2]
    assert "NameError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name"), [("uniform --scale 1", "conditions"), ("ingredients", "ingredients")]
)
def test_out_receives_json_latex_and_figures(command, name, tmp_path, capsys):
    main(["check", *command.split(), "--out", str(tmp_path), "--format", "json"])
    record = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (record["format"], record["version"]) == (f"besovbnn.{name}", 1)
    assert json.loads((tmp_path / f"{name}.json").read_text()) == record
    assert {path.suffix for path in tmp_path.glob(f"{name}.*")} == {".json", ".tex", ".pdf", ".png"}


def test_json_equals_the_result_of_the_python_api(capsys):
    main(["check", "gaussian", "--scale", "1e-200", *NETWORK.split(), "--format", "json"])
    record = json.loads(capsys.readouterr().out)
    prior = bb.Gaussian(3, 40, 1e-200)
    expected = bb.check_conditions(prior, bb.Besov(1), 1000, sparsity=120, bound=20)
    for name in ("log_a", "log_tail", "log_eta", "log_v", "log_g_at_bound", "margin_13"):
        assert float(record[name]) == getattr(expected, name)
    assert expected.log_v == -math.inf
    assert record["failed"] == expected.failed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_table_compiles_and_escapes_a_function_name(tmp_path):
    def compute_log_density(t):
        return stats.norm.logpdf(t)

    compute_log_density.__name__ = r'my_g$ 100% & {\undefined} #^~éЖ"`|'
    space = bb.Besov(1)
    results = [
        bb.check_conditions(compute_log_density, space, 1000),
        bb.design_prior("student_t", space, 10**12),
        bb.check_ingredients(space, bb.Adaptive()),
    ]
    tables = [build_check_table(result).render_tabularx(convert_notation) for result in results]
    assert r"\undefined" not in tables[0]
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,tabularx}\begin{document}"
        + "\n".join(["", *tables])
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout
