"""The options and tuning constants of the methods for fully connected networks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from besovbnn.inference.registry import METHODS
from besovbnn.validation import validate_choice, validate_integer, validate_positive

# The budget of one chain at effort 1.
COST_BUDGET = 8e10  # in parameters x rows: a few seconds
OVERHEAD_ROWS = 60  # the fixed cost of one evaluation, in rows
EVALUATION_BUDGET_RANGE = (50_000, 10**6)  # whatever an evaluation costs
MAX_STEPS = 1023  # evaluations in one iteration
MAX_STORED_VALUES = 2**27  # in the draws of all chains: 1 GiB

# The GPU.
MAX_GPU_STATE_VALUES = 2**27  # of the chains that advance at once: 1 GiB
CONCURRENT_CPU_CHAINS = 4  # assumed by device="auto", so that its choice is the same on any CPU

# Optimisation by Adam.
ADAM_FIRST_MOMENT_RATE = 0.1  # 1 - beta_1
ADAM_SECOND_MOMENT_RATE = 0.001  # 1 - beta_2
ADAM_EPSILON = 1e-8
APPROXIMATION_ADAM_STEPS = 40_000  # at effort 1
INITIALISATION_ADAM_STEPS = 5000  # before MCMC, at effort 0.1 and above
ADAM_SEGMENT_COUNT = 100  # the learning rate and noise precision are constant within a segment
FIXED_NOISE_FRACTION = 0.3  # of the segments: an unknown noise sd keeps its initial value in them
INITIAL_NOISE_FRACTION = 0.1  # of the sd of y; a large noise sd lets the prior erase the signal
MAX_INITIAL_POSITION = 6.0  # in units of the prior's scale

# MCMC.
MASS_WINDOW_BOUNDS = (0.1, 0.2, 0.4, 0.8)  # as fractions of warm-up
TARGET_ACCEPTANCE = {"metropolis": 0.234, "hmc": 0.65, "nuts": 0.8}
HMC_TRAJECTORY_LENGTH = 2.0  # on average, in posterior standard deviations
SGMCMC_RETUNE_INTERVAL = 20  # warm-up iterations between two estimates of the curvature
THERMOSTAT_GAIN = 0.1  # of SGNHT, in units of friction^2

# Approximations.
VI_INITIAL_SD = 1e-3  # from a wide initial distribution the optimiser converges to a constant f
SWAG_MOMENTUM = 0.9
SWAG_ITERATE_COUNT = 100

_INTEGER_RANGES = {
    "warmup": (0, 10**6),
    "steps": (1, 10**9),
    "batch_size": (1, 2**24),
    "rank": (2, 1000),
}
_FRACTIONS = ("target_acceptance", "friction", "keep")


class DenseConfig(NamedTuple):
    """The keyword options of `fit`. docs/methods.md defines them. None means automatic."""

    warmup: int = 300
    steps: int | None = None
    step_size: float | None = None
    target_acceptance: float | None = None
    batch_size: int | None = None
    friction: float = 0.05
    learning_rate: float = 0.01
    keep: float = 0.95
    rank: int = 20

    @classmethod
    def from_options(cls, method: str, options: Mapping[str, object]) -> Self:
        """Validate `options`. Raises ValueError for one that `method` does not accept."""
        validated: dict[str, Any] = {}
        for name, value in options.items():
            if not METHODS[method].options:
                raise ValueError(f"method {method!r} takes no options, such as {name}")
            validate_choice(f"option of {method}", name, METHODS[method].options)
            if name in _INTEGER_RANGES:
                validated[name] = validate_integer(name, value, *_INTEGER_RANGES[name])
            else:
                validated[name] = validate_positive(name, value)
            if name in _FRACTIONS and validated[name] >= 1:
                raise ValueError(f"{name} must be below 1, not {value}")
        return cls(**validated)
