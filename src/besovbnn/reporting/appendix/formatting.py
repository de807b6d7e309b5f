"""LaTeX formatting of the appendix's tables, sample sizes, spaces, targets and commands."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from besovbnn.encoding import Record
from besovbnn.inference.registry import APPROXIMATE, METHODS
from besovbnn.reporting.figures import elements
from besovbnn.reporting.latex import Tex, escape_text, format_math, format_tex, join_values
from besovbnn.reporting.table import Row, Table
from besovbnn.studies.results import Results
from besovbnn.theory.spaces import Besov

# The keys of a target that have their own column in the table of targets, or are not shown.
_OMITTED_KEYS = ("classical", "function", "fingerprint", "s", "p", "q", "dim", "embed", "seeds")


def render_table(
    label: str, caption: str, columns: Mapping[str, float], rows: Sequence[Row]
) -> Tex:
    """Render a longtable. `caption` is LaTeX; `columns` maps LaTeX headers to relative widths."""
    table = Table([Tex(header) for header in columns], rows, [Tex(caption)])
    return table.render_longtable(label, list(columns.values()))


def format_size(n: int, prefix: str = "") -> Tex:
    """Format the sample size `n` in math mode, after the math-mode source `prefix`."""
    return Tex(f"${prefix}{elements.format_sample_size(int(n))}$")


def _format_parameter(value: float | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return f"({','.join(map(format_math, value))})"
    return format_math(value)


def format_space(space: Besov | None, dim: int) -> Tex:
    """Format `space` and the input dimension `dim`. An infinite q is omitted."""
    parameters: dict[str, float | tuple[float, ...]] = {"d": dim}
    if space is not None:
        parameters = {"s": space.s, "p": space.p, "q": space.q, "d": dim, "d^*": space.dim}
        if space.q == math.inf:
            del parameters["q"]
        if space.dim == dim:
            del parameters["d^*"]
    equations = (
        Tex(f"${name}{{=}}{_format_parameter(value)}$") for name, value in parameters.items()
    )
    return join_values(equations, ", ")


def format_study(results: Results) -> Tex:
    """Return "Study" and the name of the study."""
    return format_tex(r"Study \emph{@}", results.settings["name"])


def format_target(results: Results, label: str) -> Tex:
    """Return the target's `label` with its space, as the heading of a group of rows."""
    dim = results.manifest["targets"][label]["dim"]
    return format_tex(r"\emph{@} (@)", label, format_space(results.spaces[label], dim))


def _is_approximate(results: Results, label: str) -> bool:
    samplers = results.cells.loc[results.cells["method"] == label, "sampler"].unique()
    return any(METHODS[name].accuracy == APPROXIMATE for name in samplers if name)


def format_method(results: Results, label: str) -> Tex:
    """Return the method's `label`, with a superscript "a" if its inference is approximate."""
    return format_tex("@" + "$^a$" * _is_approximate(results, label), label)


def format_study_caption(results: Results, caption: str) -> Tex:
    """Add to the LaTeX `caption` the study's name and, if needed, the key to the superscript."""
    has_superscript = any(_is_approximate(results, label) for label in results.settings["methods"])
    return Tex(f"{format_study(results)}: {caption}" + " $a$: approximate." * has_superscript)


def describe_construction(target_settings: Record) -> str:
    """Return the family of a target, followed by the options that its study sets."""
    if "classical" in target_settings:
        family = f"classical function {target_settings['classical']}"
    elif "function" in target_settings:
        family = f"user-defined function {target_settings['function']}"
    else:
        family = "random wavelet series"
    options = (f"{k} {value}" for k, value in target_settings.items() if k not in _OMITTED_KEYS)
    return ", ".join([family, *options])


def format_directory(directory: Path) -> str:
    """Return `directory` relative to the working directory or, if it is outside, only its name."""
    path, cwd = directory.absolute(), Path.cwd()
    return path.relative_to(cwd).as_posix() if path.is_relative_to(cwd) else path.name


def format_command(arguments: Sequence[str]) -> Tex:
    """Return the shell command that runs besovbnn with `arguments`."""
    return escape_text(shlex.join(["besovbnn", *arguments]))
