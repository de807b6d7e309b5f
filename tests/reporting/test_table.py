"""The renderings of `Table`, and the LaTeX escaper."""

import math
import re

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from besovbnn.reporting.latex import Tex, escape_text
from besovbnn.reporting.table import Table


@settings(derandomize=True, database=None, max_examples=200)
@given(st.text())
def test_escaped_text_contains_no_command_of_the_input(text):
    escapes = [
        r"\\(text[a-z]+\{\}|allowbreak\{\}|symbol\{34\}|[-_%&#${}]|ensuremath\{\\[A-Za-z]+\})",
        r"\\besovchar\{\w+\}\{[^\0-\x7f]\}",
        r"\{[][*]?\}",
    ]
    remainder = re.sub("|".join(escapes), "", escape_text(text))
    assert re.fullmatch(r"[A-Za-z0-9 !()+,./:;=?@-]*", remainder)


def test_text_and_markdown_format_floats_and_keep_labels_literal():
    frame = pd.DataFrame({"label": ["007", "1e3"], "n": [1, 20], "error": [0.5, math.nan]})
    table = Table.from_frame(frame, ".2f")
    expected = [["label", "n", "error"], ["007", "1", "0.50"], ["1e3", "20"]]
    assert [line.split() for line in table.render_text().splitlines()] == expected
    header, _, *rows = table.render_markdown().replace("|", " ").splitlines()
    assert [line.split() for line in [header, *rows]] == expected
    assert r"| a\|b " in Table(["label"], [["a|b"]]).render_markdown()


def test_latex_renderings_escape_all_but_tex_values():
    table = Table(["5%", Tex("$n$"), "c"], [["a&b", Tex("$x$"), 1]], ["#1"])
    for source in (table.render_tabularx(), table.render_longtable("label", [1, 1, 1])):
        source = source.replace(r"\allowbreak{}", "")
        assert r"\caption{\#1}" in source
        assert r"5\% & $n$ & c \\" in source and r"a\&b & $x$ & 1 \\" in source
