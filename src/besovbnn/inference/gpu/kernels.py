"""The GPU counterpart of every compiled function that a method passes to `DenseChain.call`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from besovbnn.inference.approximate import swag
from besovbnn.inference.gpu import hamiltonian, minibatch
from besovbnn.inference.gpu.executor import LoopRequest
from besovbnn.inference.gpu.random_walk import run_sweeps
from besovbnn.inference.gradient import adam, hmc, random_walk, sgmcmc
from besovbnn.likelihood.dense.density import (
    DataRows,
    LogDensity,
    compute_log_density,
    compute_squared_error,
)
from besovbnn.numerics.arrays import Array


def _request_evaluation(density: LogDensity, position: Array, *outputs: str) -> LoopRequest:
    return LoopRequest(None, density, 1, {"position": position}, outputs)


async def _compute_squared_error(
    density: LogDensity, rows: DataRows, position: Array, with_gradient: bool
) -> float:
    assert rows is density.data and not with_gradient
    return float((await _request_evaluation(density, position, "squared_error"))["squared_error"])


async def _compute_log_density(density: LogDensity, position: Array, gradient: Array) -> float:
    outputs = await _request_evaluation(density, position, "log_density", "gradient")
    gradient[:] = outputs["gradient"]
    return float(outputs["log_density"])


async def _compute_shifted_gradients(density: LogDensity, position: Array, start: int) -> Array:
    gradients = []
    for index in range(start, len(position) + 1):
        shifted = position + (np.arange(len(position)) == index)
        outputs = await _request_evaluation(density, shifted, "output")
        gradients.append(outputs["output"][1 + start :].copy())
    return np.array(gradients)


DEVICE_KERNELS: dict[Callable[..., Any], Callable[..., Awaitable[Any]]] = {
    compute_squared_error: _compute_squared_error,
    compute_log_density: _compute_log_density,
    random_walk.compute_shifted_gradients: _compute_shifted_gradients,
    random_walk.run_sweeps: run_sweeps,
    hmc.run_hmc_transition: hamiltonian.run_hmc_transition,
    hmc.run_nuts_transition: hamiltonian.run_nuts_transition,
    sgmcmc.integrate_overdamped: minibatch.integrate_overdamped,
    sgmcmc.integrate_underdamped: minibatch.integrate_underdamped,
    swag.run_sgd_steps: minibatch.run_sgd_steps,
    adam.run_adam_steps: minibatch.run_adam_steps,
}
