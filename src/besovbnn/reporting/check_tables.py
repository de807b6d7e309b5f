"""The results of `besovbnn check` as tables and as JSON."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from besovbnn.encoding import Record, to_plain_data
from besovbnn.reporting.latex import Tex, escape_text
from besovbnn.reporting.table import Table, format_float
from besovbnn.studies.analysis.discovery import remove_out_option
from besovbnn.theory.conditions import SEQUENCE_DESCRIPTIONS, Conditions
from besovbnn.theory.design import Design
from besovbnn.theory.ingredients import Ingredients
from besovbnn.theory.spaces import Besov
from besovbnn.theory.verdicts import ConditionValues

FORMAT_VERSION = 1

INGREDIENT_LABELS = {
    "covering": "covering number",
    "mass_spike_slab": "mass near a network, spike-and-slab",
    "mass_relaxed": "mass near a network, relaxed",
    "mass_adaptive": "mass near a network, adaptive",
    "complexity_tail": "mass on large N, adaptive",
}

# The plain-text formulas in the tables and in the reasons of the verdicts, in math mode.
NOTATION = {
    "-log g(B)": r"-\log g(B)",
    "-log v_n": r"-\log v_n",
    "1 - u_n": "1 - u_n",
    "K0 n eps_n^2": r"K_0 n \epsilon_n^2",
    "n eps_n^2": r"n \epsilon_n^2",
    "eta_n": r"\eta_n",
    "K0": "K_0",
    ">=": r"\geq",
    **{formula: formula for formula in ("[-B, B]", "g(B)", "S/T", "a_n", "v_n", "N_n", "<", ">")},
}
NOTATION_PATTERN = re.compile(
    "|".join(map(re.escape, NOTATION))
    + r"|(?<![\w.])(?P<mantissa>-?\d+(?:\.\d+)?)(?:e(?P<exponent>[+-]\d+))?(?!\w)"
    + r"|\(log n\)\^(?P<power>-?\d+(?:\.\d+)?)|(?P<infinity>-?\binf\b)"
    + r"|(?<![\w'])[BKLNSTWdgnpqst](?![\w'])|(?P<special>[^A-Za-z0-9 .,:;()=+/'-])"
)

type CheckResult = Conditions | Design | Ingredients


def build_check_table(result: CheckResult) -> Table:
    """Return the table of `result`. For LaTeX, render it with `convert_notation`."""
    if isinstance(result, Ingredients):
        return _build_ingredients_table(result)
    if not isinstance(result, Design):
        return _build_conditions_table(result)
    table = _build_conditions_table(result.conditions)
    conflicts = [f"No member of this family meets {' and '.join(x)}." for x in result.conflicts]
    title = [f"Solved for (11) and (13): {table.title[0]}", *table.title[1:]]
    return dataclasses.replace(table, title=title, notes=[*table.notes, *conflicts])


def _build_conditions_table(conditions: Conditions) -> Table:
    """Return one row per condition, with its verdict, margin at n, trend and reason."""
    sizes, verdicts = conditions.sizes, conditions.verdicts
    title = [
        f"g = {conditions.density}.",
        f"{_format_space(sizes.space)}; n = {sizes.n:.12g}, L = {sizes.depth:g}, "
        f"W = {sizes.width:.12g}, S = {sizes.sparsity:.12g}, B = {sizes.bound:g}, "
        f"K = {conditions.K:g}, K0 = {conditions.K0:g}.",
    ]
    rows = []
    for name, verdict in verdicts.items():
        numbers = (format_float(round(x, 9), "z.3g") for x in (verdict.margin, verdict.trend))
        rows.append([name, verdict.status, *numbers, verdict.reason])
    undecided = [name for name, verdict in verdicts.items() if verdict.status == "undecided"]
    conclusions = {
        "holds": "All conditions hold.",
        "fails": f"The theorem does not cover g. Fails: {', '.join(conditions.failed)}.",
        "undecided": f"Undecided: {', '.join(undecided)}.",
    }
    notes = [
        "Margins are log ratios at n. (12) and (13) are judged by their trend, the margin's slope "
        f"against log log n up to n = {conditions.points[-1].sizes.n:.3g}; (12) only needs a "
        f"margin that stops falling. Here {SEQUENCE_DESCRIPTIONS[conditions.sequence]}.",
        conclusions[conditions.status],
    ]
    return Table(["condition", "verdict", "margin", "trend", "reason"], rows, title, notes)


def _build_ingredients_table(result: Ingredients) -> Table:
    """Return one row per quantity: its ratio to n eps_n^2, and the n at which its bound holds."""
    min_size, max_size = result.rows[0].n, result.rows[-1].n
    rows = []
    for name, series in result.group_rows().items():
        satisfied = [row.n for row in series if row.margin > 0]
        violated = [row.n for row in series if not row.margin > 0]
        if not satisfied or not violated:
            size_range = "everywhere" if satisfied else "nowhere"
        elif violated[-1] == max_size:
            size_range = f"not past n = {satisfied[-1]:.3g}"
        else:
            size_range = f"n >= {min(n for n in satisfied if n > violated[-1]):.3g}"
        ratios = [f"{row.nats / row.budget:.3g}" for row in (series[0], series[-1])]
        requirement = "> 1" if name == "complexity_tail" else "< 1"
        rows.append([INGREDIENT_LABELS[name], requirement, *ratios, size_range])
    constants = ", ".join(f"{name} {value:g}" for name, value in vars(result.constants).items())
    notes = [
        "Entries are a log covering number, or minus a log prior mass, over n eps_n^2. The theorem "
        "allows a constant factor in its rate, so it needs only that the ratios that "
        "should be < 1 stay bounded."
    ]
    if result.adaptive is not None:
        notes.append(f"Large N means N > {result.multiple:g} N_n. The prior is {result.adaptive}.")
    headers = ["ingredient", "target", f"n = {min_size:.3g}", f"n = {max_size:.3g}", "met"]
    return Table(headers, rows, [f"{_format_space(result.space)}; constants: {constants}."], notes)


def _format_space(space: Besov) -> str:
    return f"Space s = {space.format_s()}, p = {space.p:g}, q = {space.q:g}, d = {space.dim}"


def convert_notation(text: str) -> Tex:
    """Put the numbers and formulas of `text` in math mode, and escape its special characters."""

    def convert_match(match: re.Match[str]) -> str:
        if match["special"]:
            return escape_text(match["special"])
        if match["exponent"]:
            factor = "" if match["mantissa"] == "1" else rf"{match['mantissa']} \times "
            return f"${factor}10^{{{int(match['exponent'])}}}$"
        if match["power"]:
            return rf"$(\log n)^{{{match['power']}}}$"
        if match["infinity"]:
            return "$" + match["infinity"].replace("inf", r"\infty") + "$"
        return f"${NOTATION.get(match[0], match[0])}$"

    return Tex(NOTATION_PATTERN.sub(convert_match, text).replace("$$", ""))


def serialise_check(result: CheckResult, argv: Sequence[str]) -> str:
    """Return `result` and the command line `argv` as strict JSON: NaN is null, infinity "inf"."""
    if isinstance(result, Ingredients):
        kind, record = "ingredients", vars(result)
    elif isinstance(result, Design):
        design = {"family": result.family, "conflicts": result.conflicts}
        kind, record = "conditions", _encode_conditions(result.conditions) | design
    else:
        kind, record = "conditions", _encode_conditions(result)
    header = {"format": f"besovbnn.{kind}", "version": FORMAT_VERSION}
    content = _convert_to_dicts(header | record | {"command": remove_out_option(argv)})
    return json.dumps(to_plain_data(content), indent=2, allow_nan=False) + "\n"


def _encode_conditions(conditions: Conditions) -> Record:
    record = _get_attributes(conditions, "status", "failed") | {"space": conditions.sizes.space}
    record |= _encode_point(conditions)
    record |= _get_attributes(conditions, "K", "K0", "log_a_chosen", "sequence", "verdicts")
    return record | {"points": [_encode_point(point) for point in conditions.points]}


def _encode_point(point: ConditionValues) -> Record:
    sizes = ("n", "depth", "width", "sparsity", "bound", "log_share", "budget", "log_a")
    values = [field.name for field in dataclasses.fields(ConditionValues)[2:]]
    density = [part._asdict() | {"shape": part.shape.name} for part in point.density.components]
    record = _get_attributes(point.sizes, *sizes) | _get_attributes(point, *values)
    return record | {"density": density}


def _get_attributes(instance: object, *names: str) -> Record:
    return {name: getattr(instance, name) for name in names}


def _convert_to_dicts(value: Any) -> Any:
    """Replace the dataclasses and named tuples in `value` by dicts, recursively."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _convert_to_dicts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_dicts(item) for item in value]
    return value
