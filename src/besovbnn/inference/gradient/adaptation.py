"""Warm-up adaptation of the step size and the diagonal mass matrix, as in Stan."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from besovbnn.inference.gradient.config import MASS_WINDOW_BOUNDS
from besovbnn.inference.gradient.sampler import DenseSampler
from besovbnn.numerics.arrays import Array


class DualAveraging:
    """The search for a step size with mean acceptance `target` (Hoffman and Gelman 2014, 3.2)."""

    constant_attributes = ()

    def __init__(self, step_size: float, target: float) -> None:
        self.target, self.log_shrinkage_point = target, math.log(10 * step_size)
        self.count, self.mean_deficit, self.mean_log_step_size = 0, 0.0, math.log(step_size)

    def update_step_size(self, acceptance: float) -> float:
        """Return the next step size to try. The final one is exp(`mean_log_step_size`)."""
        self.count += 1
        self.mean_deficit += (self.target - acceptance - self.mean_deficit) / (self.count + 10)
        log_step_size = self.log_shrinkage_point - self.mean_deficit * math.sqrt(self.count) / 0.05
        self.mean_log_step_size += (log_step_size - self.mean_log_step_size) * self.count**-0.75
        return math.exp(min(log_step_size, 300))


class AdaptiveSampler(DenseSampler):
    """Adapts the step size throughout warm-up, and `scale` in windows of doubling length."""

    default_target_acceptance: ClassVar[float]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.window: list[Array] = []  # the positions since `scale` was last estimated
        self._restart_dual_averaging()

    async def initialise(self) -> None:
        await super().initialise()
        self._restart_dual_averaging()

    def _restart_dual_averaging(self) -> None:
        target = self.config.target_acceptance or self.default_target_acceptance
        self.dual_averaging = DualAveraging(self.step_size, target)

    async def adapt(self, iteration: int, acceptance: float) -> None:
        start, *window_ends = (int(self.config.warmup * bound) for bound in MASS_WINDOW_BOUNDS)
        self.step_size = self.dual_averaging.update_step_size(acceptance)
        if start <= iteration < window_ends[-1]:
            self.window.append(self.chain.position.copy())
        if iteration + 1 in window_ends and (count := len(self.window)) >= 10:
            variance = np.var(self.window, axis=0, ddof=1)
            self.scale = np.sqrt((count * variance + 5e-3 * self.scale**2) / (count + 5))
            self.window, self.step_size = [], await self.estimate_step_size()
            self._restart_dual_averaging()
        if iteration + 1 == self.config.warmup:
            self.step_size = math.exp(self.dual_averaging.mean_log_step_size)
