"""The base class of the approximations, which optimise and then draw independently."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from besovbnn.inference.gradient.adam import Adam
from besovbnn.inference.gradient.batch import ChainStage
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import DenseConfig
from besovbnn.inference.sampler import Draw
from besovbnn.numerics.arrays import Array


class Approximation(ABC):
    """A `ChainSampler` whose chain is `draw_count` independent draws from a fitted distribution.

    Its warm-up stages compute all the draws, since an unknown noise precision is drawn given their
    mean squared error. `step` only moves to the next one. `scale` is the natural scale of each
    coordinate, and `step_count` the number of Adam steps.
    """

    constant_attributes: tuple[str, ...] = ("config",)

    def __init__(
        self, chain: DenseChain, config: DenseConfig, scale: Array, step_count: int, draw_count: int
    ) -> None:
        self.chain, self.config = chain, config
        self.step_count, self.draw_count, self.draw_index = step_count, draw_count, -1
        self.optimiser = self.create_optimiser(scale)
        self.draws: dict[str, np.ndarray] = {}  # each of shape (draw, ...)

    def create_optimiser(self, scale: Array) -> Adam:
        """Create the optimiser, by default for a mode of the posterior."""
        learning_rates = self.config.learning_rate * scale[None]
        return Adam(self.chain.position[None], learning_rates, self.step_count)

    def list_fitting_stages(self) -> list[ChainStage]:
        """List the stages that fit the distribution."""
        return [self.optimiser.create_stage(self.chain)]

    @abstractmethod
    def draw_positions(self) -> Array:
        """Draw from the fitted distribution, with shape (draw, parameter)."""

    def compute_statistics(self, squared_errors: Array) -> dict[str, np.ndarray]:
        """Compute the method's own statistics, each of shape (draw,)."""
        return {}

    def list_warmup_stages(self) -> list[ChainStage]:
        """List the stages: fitting, then evaluation of every draw."""
        evaluation = ChainStage("evaluation", self.draw_count, self._evaluate_draw)
        return [*self.list_fitting_stages(), evaluation]

    async def _evaluate_draw(self, index: int) -> None:
        if index == 0:
            positions = self.draw_positions()
            self.draws = {"position": positions, "squared_error": np.zeros(self.draw_count)}
        errors = self.draws["squared_error"]
        errors[index] = await self.chain.compute_squared_error(self.draws["position"][index])
        if index == self.draw_count - 1:
            self.draws |= self.compute_statistics(errors)
            precisions = map(self.chain.update_precision, [errors.mean()] * self.draw_count)
            self.draws["precision"] = np.fromiter(precisions, float)

    async def step(self) -> None:
        """Move to the next draw."""
        self.draw_index += 1

    async def record_draw(self) -> Draw:
        """Return the current draw."""
        return {name: values[self.draw_index] for name, values in self.draws.items()}
