"""The protocol that every inference method implements, and that `Driver` runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

# One stored state of one chain. It has at least "squared_error", the sum of squared residuals, and
# "precision", that of the noise. "divergences", if present, counts those since the previous draw.
type Draw = dict[str, Any]


class Stage(NamedTuple):
    """One phase of warm-up.

    `run_iteration(index)` is called with index = 0, 1, ... until it returns False. A checkpoint
    may be taken between any two calls, so a stage keeps its state in the sampler's attributes.

    A stage with `prepare` starts only when every sampler has reached it, after `prepare(samplers)`
    has been called for each. That may read the other samplers, but changes only its own.
    """

    name: str
    run_iteration: Callable[[int], bool]
    prepare: Callable[[Sequence[Any]], None] | None = None


def create_fixed_stage(name: str, length: int, run_iteration: Callable[[int], object]) -> Stage:
    """Create a stage that calls `run_iteration(index)` for each index below `length`."""

    def run_within_length(index: int) -> bool:
        if index < length:
            run_iteration(index)
        return index + 1 < length

    return Stage(name, run_within_length)


class Sampler(Protocol):
    """A batch of replicas that advance together, on one thread.

    A *replica* is one Markov chain state. A *chain* is one independent sequence of draws in the
    result. A sampler may hold any number of replicas and report any fixed number of chains.

    Its attributes are its state, which `checkpoint.capture_state` reads.
    """

    def list_warmup_stages(self) -> Sequence[Stage]:
        """List the stages to run, in order, before the first draw."""

    def step(self) -> None:
        """Advance every replica by one iteration, without adaptation."""

    def record_draws(self) -> list[Draw]:
        """Describe the current state, with one draw per chain."""
