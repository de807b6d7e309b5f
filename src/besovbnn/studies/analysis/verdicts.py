"""The decision rule of theory/verdicts.md: two answers for each case, and for each claim."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from besovbnn.studies.analysis.intervals import Interval, Slope
from besovbnn.studies.analysis.roles import SECONDARY
from besovbnn.studies.analysis.tables import LOG_POWER

# The answers on the bound and on the exponent, each from least to most favourable.
INCONSISTENT, OPTIMISER_FAILED, TOO_SLOW, UNDECIDED, CONSISTENT = VERDICTS = (
    "inconsistent",
    "optimiser failed",
    "too slow",
    "undecided at these n",
    "consistent",
)
NOT_ATTAINED, RATE_UNDECIDED, ATTAINED = RATE_VERDICTS = ("not attained", "undecided", "attained")
NOT_MEASURED = "not measured"
NO_DECIDING_CASE = "no declared case"

# Fractions of an exponent.
RATE_MARGIN = 0.15  # the shortfall up to which an estimator attains the minimax exponent
TIGHT_MARGIN = 0.1  # the relaxation of a bound that should be attained
REFERENCE_SHORTFALL = 0.25  # that of a linear estimator on jumps with s = 1

MIN_RELIABLE_FRACTION = 0.9


class Claim(NamedTuple):
    """A bound on a rate: an upper or a lower one, and tight if it should be attained.

    The cases of a claim with `is_control` should not attain the minimax exponent.
    """

    title: str
    is_proved: bool = True
    is_upper_bound: bool = True
    is_tight: bool = False
    is_control: bool = False
    rate_margin: float = RATE_MARGIN


CLAIMS = {
    "spike_slab": Claim("Spike-and-slab contraction"),
    "adaptive": Claim("Adaptive contraction"),
    "relaxed": Claim("Shrinkage contraction"),
    "hoelder": Claim("Hölder contraction"),
    "least_squares": Claim("Least squares, by greedy search"),
    "approximation": Claim("Approximation rate", is_tight=True, rate_margin=TIGHT_MARGIN),
    "intrinsic": Claim("Intrinsic dimension (beyond the theorem)", is_proved=False),
    "anisotropic": Claim("Anisotropic smoothness (beyond the theorem)", is_proved=False),
    "noise": Claim("Other noise (beyond the theorem)", is_proved=False),
    "other": Claim("Other methods (beyond the theorem)", is_proved=False),
    "linear": Claim("Linear lower bound", is_upper_bound=False, is_tight=True, is_control=True),
    "control": Claim("Other negative controls", is_proved=False, is_control=True),
}


class Case(NamedTuple):
    """The test of one claim on one target by one method.

    `predicted` is the claim's exponent, and `optimal` the minimax one, or -s/d for approximation.
    `log_factor_slope` is what the claim's factor (log n)^(3/2), if any, adds to the slope on the
    study's sample sizes. `undecided_reason` is the reason, if any, why both answers are undecided
    whatever the interval. `complexity_slope` is the log-log slope of a random N.
    """

    claim: str
    study: str
    target: str
    method: str
    dim: int
    role: str
    extremal: bool
    predicted: float
    optimal: float
    slope: Slope
    exact: bool = False
    undecided_reason: str = ""
    log_factor_slope: float = 0.0
    complexity_slope: float = math.nan

    @property
    def limit(self) -> float:
        """The slope beyond which the claim's bound is contradicted."""
        claim = CLAIMS[self.claim]
        margin = TIGHT_MARGIN * claim.is_tight * (1 if claim.is_upper_bound else -1)
        return self.predicted * (1 - margin) + self.log_factor_slope

    @property
    def rate_limit(self) -> float:
        """The shallowest slope that attains `optimal`."""
        return self.optimal * (1 - CLAIMS[self.claim].rate_margin)

    @property
    def interval_verdict(self) -> str:
        """The answer on the bound from the interval alone, whatever `undecided_reason` is."""
        _, low, high = (value - self.limit for value in self.slope.interval)
        claim = CLAIMS[self.claim]
        minimum, maximum = (low, high) if claim.is_upper_bound else (-high, -low)
        if minimum > 0 and self.claim == "least_squares":
            return OPTIMISER_FAILED
        if minimum > 0:
            return INCONSISTENT if claim.is_proved else TOO_SLOW
        return CONSISTENT if maximum <= 0 else UNDECIDED

    @property
    def interval_rate_verdict(self) -> str:
        """The answer on the exponent from the interval alone."""
        _, low, high = self.slope.interval
        if low > self.rate_limit:
            return NOT_ATTAINED
        return ATTAINED if high <= self.rate_limit else RATE_UNDECIDED

    @property
    def verdict(self) -> str:
        return UNDECIDED if self.undecided_reason else self.interval_verdict

    @property
    def rate_verdict(self) -> str:
        return RATE_UNDECIDED if self.undecided_reason else self.interval_rate_verdict

    @property
    def power(self) -> float:
        """The probability of "attained" if the true slope is `optimal`."""
        return self.slope.compute_power(self.rate_limit - self.optimal)

    @property
    def rejection_power(self) -> float:
        """The probability of "not attained" if the true slope has the `REFERENCE_SHORTFALL`."""
        return self.slope.compute_power(self.optimal * (1 - REFERENCE_SHORTFALL) - self.rate_limit)

    @property
    def lacks_adaptation(self) -> bool:
        """Whether a random N grows with less than half the exponent of the theorem's N."""
        return self.complexity_slope < compute_complexity_exponent(self.optimal) / 2

    @property
    def doubt(self) -> str:
        """Why the case is undecided or its answers are no evidence on the theorem, or ""."""
        if self.undecided_reason:
            return self.undecided_reason
        if self.claim == "least_squares" and self.rate_verdict == NOT_ATTAINED:
            return "the greedy optimiser need not reach the least-squares network"
        return "N hardly grows, so this is no evidence of adaptation" * self.lacks_adaptation

    @property
    def log_power(self) -> Interval:
        """The gamma for which n^predicted (log n)^gamma has the measured slope."""
        log_log_slope = self.log_factor_slope / LOG_POWER
        return Interval(*((each - self.predicted) / log_log_slope for each in self.slope.interval))

    @property
    def excluded_powers(self) -> list[float]:
        """Those of 0 and 3/2 that lie outside the interval of `log_power`."""
        _, low, high = self.log_power
        powers = [] if self.undecided_reason else [0.0, LOG_POWER]
        return [power for power in powers if power < low or power > high]


class Finding(NamedTuple):
    """The cases of one claim in one dimension. Each list is ordered least favourable first.

    `deciding` has the primary cases or, for a claim with `is_control`, the controls.
    """

    claim: str
    deciding: list[Case]
    secondary: list[Case]

    @property
    def cases(self) -> list[Case]:
        return self.deciding + self.secondary

    @property
    def verdict(self) -> str:
        """The least favourable answer on the bound among the deciding cases."""
        default = NO_DECIDING_CASE if self.secondary else NOT_MEASURED
        return min((case.verdict for case in self.deciding), key=VERDICTS.index, default=default)

    @property
    def rate_verdict(self) -> str:
        """The least favourable answer on the exponent among the deciding cases."""
        return self.deciding[0].rate_verdict if self.deciding else self.verdict


def compute_complexity_exponent(minimax_slope: float) -> float:
    """Return d/(2s+d), the exponent of the theorem's N, from `minimax_slope` = -s/(2s+d)."""
    return 1 + 2 * minimax_slope


def has_too_few_reliable(cell_count: int, unreliable_count: int) -> bool:
    """Return whether `unreliable_count` cells, neither converged nor stable, rule out a verdict."""
    return bool((cell_count - unreliable_count) / cell_count < MIN_RELIABLE_FRACTION)


def group_findings(cases: list[Case]) -> list[Finding]:
    """Group `cases` by claim and dimension. A proved claim is listed even if it has no case."""

    def rank_case(case: Case) -> tuple[int, float]:
        sign = -1 if CLAIMS[case.claim].is_control else 1
        slack = np.nan_to_num(case.rate_limit - case.slope.estimate)
        return sign * RATE_VERDICTS.index(case.rate_verdict), sign * slack

    findings = []
    for name, claim in CLAIMS.items():
        claim_cases = sorted((case for case in cases if case.claim == name), key=rank_case)
        for dim in sorted({case.dim for case in claim_cases}):
            group = [case for case in claim_cases if case.dim == dim]
            deciding = [case for case in group if case.role != SECONDARY]
            findings.append(Finding(name, deciding, [c for c in group if c.role == SECONDARY]))
        if claim.is_proved and not claim_cases:
            findings.append(Finding(name, [], []))
    return findings
