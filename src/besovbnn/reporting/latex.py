"""Text and numbers as LaTeX. Any value that is not a `Tex` is escaped as literal text."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable

# A longer run of letters gets discretionary hyphens. A capital counts as two letters.
MAX_UNBROKEN_LETTERS = 12
GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
MATH_SYMBOLS = {"∞": "infty", "≤": "leq", "≥": "geq", "≈": "approx"} | {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.upper()}".replace("MB", "M")
    ): name  # Unicode spells it LAMDA
    for name in GREEK_LETTERS.split()
}
ESCAPES = {
    **{character: f"\\{character}" for character in "_%&#${}"},
    # Braces keep these from forming ligatures, or from being read as an optional argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\symbol{34}",  # \textquotedbl is undefined in the default font encoding, OT1
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    **{character: rf"\ensuremath{{\{name}}}" for character, name in MATH_SYMBOLS.items()},
}
CHARACTER_MACRO = r"""% A character that pdfLaTeX does not know is shown by its code point.
\providecommand{\besovchar}[2]{%
  \ifnum\ifdefined\Umathchar1\else\ifcsname u8:\detokenize{#2}\endcsname1\else0\fi\fi=1
  #2\else\allowbreak{[U+#1]}\allowbreak\fi}"""


class Tex(str):
    """LaTeX source, which `escape_text` returns unchanged."""


DASH = Tex("--")


def escape_text(value: object) -> Tex:
    """Return `str(value)` as literal text. Non-ASCII characters need `CHARACTER_MACRO`."""
    if isinstance(value, Tex):
        return value
    pieces, run_length = [], 0
    text = unicodedata.normalize("NFC", str(value))
    for index, character in enumerate(text):
        run_length = run_length + 1 + character.isupper() if character.isalnum() else 0
        if run_length > MAX_UNBROKEN_LETTERS and text[index : index + 4].isalnum():
            pieces.append(r"\-")
            run_length = MAX_UNBROKEN_LETTERS - 3
        pieces.append(_escape_character(character))
    return Tex(re.sub(r"([-,])(?=\1)", r"\1{}", "".join(pieces)))  # "--" and ",," are ligatures


def _escape_character(character: str) -> str:
    if character in ESCAPES:
        return ESCAPES[character] + r"\allowbreak{}" * (character in "_\\&#%")
    if character.isascii():
        return character if character.isprintable() else " "
    return rf"\besovchar{{{ord(character):04X}}}{{{character}}}"


def format_tex(template: str, *values: object) -> Tex:
    """Replace each "@" in the LaTeX source `template` by the next of `values`, escaped."""
    first, *rest = template.split("@")
    pieces = (escape_text(value) + piece for value, piece in zip(values, rest, strict=True))
    return Tex(first + "".join(pieces))


def emphasise_text(value: object) -> Tex:
    r"""Return `value`, escaped, inside \emph."""
    return format_tex(r"\emph{@}", value)


def join_values(
    values: Iterable[object], last_separator: str = " and ", separator: str = ", "
) -> Tex:
    """Escape and join `values`, by default as "a, b and c"."""
    *leading, last = [escape_text(value) for value in values] or [Tex()]
    return Tex(separator.join(leading) + last_separator * bool(leading) + last)


def format_math(value: float, format_spec: str = ".3g") -> str:
    """Return a number as math-mode source, without the dollar signs."""
    if math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    mantissa, _, exponent = f"{value:z{format_spec}}".partition("e")
    mantissa = mantissa.rstrip(".")
    if not exponent:
        return mantissa
    return rf"{mantissa}{{\times}}" * (mantissa != "1") + f"10^{{{int(exponent)}}}"


def format_number(value: float, format_spec: str = ".3g") -> Tex:
    """Return a number in math mode, or a dash for NaN."""
    return DASH if math.isnan(value) else Tex(f"${format_math(value, format_spec)}$")


def format_interval(values: Iterable[float], format_spec: str = ".3f") -> Tex:
    """Format `values` = (estimate, low, high). A line may break only before the bracket."""
    estimate, low, high = values
    if math.isnan(estimate) or math.isnan(low):
        return format_number(estimate, format_spec)
    bounds = f"{format_math(low, format_spec)},{format_math(high, format_spec)}"
    return Tex(rf"{format_number(estimate, format_spec)} \mbox{{$[{bounds}]$}}")
