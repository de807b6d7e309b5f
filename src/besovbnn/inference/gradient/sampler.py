"""The base class of the MCMC samplers for fully connected networks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from besovbnn.inference.gradient.adam import Adam
from besovbnn.inference.gradient.batch import ChainStage
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import DenseConfig
from besovbnn.inference.sampler import Draw


class TransitionInfo(NamedTuple):
    """The outcome of one transition."""

    acceptance: float  # NaN for a method that never rejects
    evaluation_count: int
    is_divergent: bool


class DenseSampler(ABC):
    """A `ChainSampler`. An iteration is a transition and then a Gibbs draw of the noise.

    A transition evaluates the density about `step_count` times. `optimiser`, if given, moves the
    chain to a mode before adaptation. `scale` is the diagonal preconditioner.
    """

    constant_attributes: tuple[str, ...] = ("config",)

    def __init__(
        self, chain: DenseChain, config: DenseConfig, step_count: int, optimiser: Adam | None = None
    ) -> None:
        self.chain, self.config, self.optimiser = chain, config, optimiser
        self.step_count = step_count
        self.scale, self.step_size = np.ones(len(chain.position)), 1.0
        self.warmup_evaluation_count = 0
        self.transitions: list[tuple[float, bool]] = []  # (acceptance, divergent) since last draw

    @abstractmethod
    async def run_transition(self) -> TransitionInfo:
        """Move `chain.position`."""

    @abstractmethod
    async def adapt(self, iteration: int, acceptance: float) -> None:
        """Adapt to one warm-up transition. Not called if the user has set the step size."""

    async def estimate_step_size(self) -> float:
        """Estimate a step size for the current position and `scale`."""
        return (await self.chain.estimate_curvature(self.scale)) ** -0.5

    async def initialise(self) -> None:
        """Set the state that depends on the optimised position."""
        self.step_size = self.config.step_size or await self.estimate_step_size()

    def list_warmup_stages(self) -> list[ChainStage]:
        """List the stages: optimisation, then adaptation of the step size and `scale`."""
        stages = [self.optimiser.create_stage(self.chain)] if self.optimiser else []
        return [*stages, ChainStage("adaptation", self.config.warmup + 1, self._warm_up)]

    async def _warm_up(self, index: int) -> None:
        if index == 0:
            await self.initialise()
        else:
            await self.step()
            acceptance, _ = self.transitions.pop()
            if self.config.step_size is None:
                await self.adapt(index - 1, acceptance)
        self.warmup_evaluation_count = self.chain.evaluation_count

    async def step(self) -> None:
        """Run one transition, and update an unknown noise precision."""
        chain, info = self.chain, await self.run_transition()
        chain.evaluation_count += info.evaluation_count
        self.transitions.append((info.acceptance, info.is_divergent))
        chain.update_precision(await chain.compute_squared_error(chain.position))

    async def record_draw(self) -> Draw:
        """Describe the state, and the transitions since the previous draw."""
        chain, transitions, self.transitions = self.chain, self.transitions, []
        return {
            "position": chain.position.copy(),
            "squared_error": await chain.compute_squared_error(chain.position),
            "precision": chain.precision,
            "acceptance": sum(acceptance for acceptance, _ in transitions) / len(transitions),
            "divergences": sum(int(is_divergent) for _, is_divergent in transitions),
            "step_size": self.step_size,
        }
