# mypy: allow-untyped-defs
"""The loops on minibatches on a GPU: stochastic-gradient MCMC, SGD and Adam."""

from __future__ import annotations

import math
from typing import Any

import triton
import triton.language as tl
from numpy.random import Generator

from besovbnn.inference.gpu.executor import LoopRequest, draw_seed
from besovbnn.inference.gradient import config
from besovbnn.likelihood.dense.density import LogDensity
from besovbnn.likelihood.dense.triton_prior import BLOCK_SIZE
from besovbnn.likelihood.dense.triton_random import draw_normal
from besovbnn.numerics.arrays import Array

SWAG_MOMENTUM = tl.constexpr(config.SWAG_MOMENTUM)
FIRST_MOMENT_RATE = tl.constexpr(config.ADAM_FIRST_MOMENT_RATE)
SECOND_MOMENT_RATE = tl.constexpr(config.ADAM_SECOND_MOMENT_RATE)
LOG_FIRST_DECAY = tl.constexpr(math.log1p(-config.ADAM_FIRST_MOMENT_RATE))
LOG_SECOND_DECAY = tl.constexpr(math.log1p(-config.ADAM_SECOND_MOMENT_RATE))
EPSILON = tl.constexpr(config.ADAM_EPSILON)


@triton.jit
def update_overdamped(position, gradient, step_size, seed, step, remaining, SIZE: tl.constexpr):
    """Take one Euler-Maruyama step."""
    chain = tl.program_id(0)
    start, h = chain * SIZE, tl.load(step_size + chain)
    if tl.load(remaining + chain) >= 0:
        for first in range(0, SIZE, BLOCK_SIZE):
            i = first + tl.arange(0, BLOCK_SIZE)
            noise = tl.sqrt(2 * h) * draw_normal(tl.load(seed + chain), tl.load(step + chain), i)
            change = h * tl.load(gradient + start + i, i < SIZE) + noise
            value = tl.load(position + start + i, i < SIZE) + change
            tl.store(position + start + i, value, i < SIZE)


@triton.jit
def update_underdamped(
    position, momentum, gradient, step_size, diffusion, friction, thermostat_gain,
    seed, step, remaining, SIZE: tl.constexpr,
):  # fmt: skip
    """Apply the BOBA of one ABOBA step and, unless it is the last, the first A of the next."""
    chain = tl.program_id(0)
    start, h, gamma = chain * SIZE, tl.load(step_size + chain), tl.load(friction + chain)
    remaining_count = tl.load(remaining + chain)
    if remaining_count >= 0:
        decay, drift_time = tl.exp(-gamma), tl.where(remaining_count > 0, h, h / 2)
        variance_factor = tl.where(  # the series avoids cancellation, as expm1 would
            tl.abs(gamma) < 1e-6, 2 - 2 * gamma, (1 - decay * decay) / gamma
        )
        noise_sd = tl.sqrt(tl.load(diffusion + chain) * variance_factor)
        squares = tl.zeros((BLOCK_SIZE,), tl.float64)
        for first in range(0, SIZE, BLOCK_SIZE):
            i = first + tl.arange(0, BLOCK_SIZE)
            impulse = h / 2 * tl.load(gradient + start + i, i < SIZE)
            noise = noise_sd * draw_normal(tl.load(seed + chain), tl.load(step + chain), i)
            value = decay * (tl.load(momentum + start + i, i < SIZE) + impulse) + noise
            squares += tl.where(i < SIZE, value * value, 0.0)
            value += impulse
            tl.store(momentum + start + i, value, i < SIZE)
            moved = tl.load(position + start + i, i < SIZE) + drift_time * value
            tl.store(position + start + i, moved, i < SIZE)
        tl.debug_barrier()  # every thread has loaded the friction
        excess = tl.sum(squares) / SIZE - 1
        tl.store(friction + chain, gamma + tl.load(thermostat_gain + chain) * excess)


@triton.jit
def update_sgd(position, velocity, gradient, step_size, remaining, SIZE: tl.constexpr):
    """Take one step of SGD with momentum."""
    chain = tl.program_id(0)
    start = chain * SIZE
    if tl.load(remaining + chain) >= 0:
        for first in range(0, SIZE, BLOCK_SIZE):
            i = first + tl.arange(0, BLOCK_SIZE)
            value = tl.load(velocity + start + i, i < SIZE) * SWAG_MOMENTUM
            value += tl.load(step_size + chain) * tl.load(gradient + start + i, i < SIZE)
            tl.store(velocity + start + i, value, i < SIZE)
            moved = tl.load(position + start + i, i < SIZE) + value
            tl.store(position + start + i, moved, i < SIZE)


@triton.jit
def _update_moments(first_moment, second_moment, slope, mask):
    """Update the moments at these pointers. Returns Adam's direction, without bias correction."""
    first, second = tl.load(first_moment, mask, 0.0), tl.load(second_moment, mask, 0.0)
    first += (slope - first) * FIRST_MOMENT_RATE
    second += (slope * slope - second) * SECOND_MOMENT_RATE
    tl.store(first_moment, first, mask)
    tl.store(second_moment, second, mask)
    return first / (tl.sqrt(second) + EPSILON)


@triton.jit
def update_adam(
    position, gradient, squared_error, parameters, moments, learning_rates, completed_count,
    error_sum, seed, step, remaining, SIZE: tl.constexpr, ROW_COUNT: tl.constexpr,
):  # fmt: skip
    """Update the mean and, if ROW_COUNT is 2, the sd. Then set `position` to the next draw."""
    chain = tl.program_id(0)
    start = chain * SIZE
    position, gradient = position + start, gradient + start
    parameters, learning_rates = parameters + ROW_COUNT * start, learning_rates + ROW_COUNT * start
    first_moments = moments + 2 * ROW_COUNT * start
    second_moments = first_moments + ROW_COUNT * SIZE
    if tl.load(remaining + chain) >= 0:
        tl.store(error_sum + chain, tl.load(error_sum + chain) + tl.load(squared_error + chain))
        step_number = tl.load(step + chain)
        count = (tl.load(completed_count + chain) + step_number).to(tl.float64)
        correction = tl.sqrt(1 - tl.exp(count * LOG_SECOND_DECAY))
        correction /= 1 - tl.exp(count * LOG_FIRST_DECAY)
        for first in range(0, SIZE, BLOCK_SIZE):
            i = first + tl.arange(0, BLOCK_SIZE)
            mask = i < SIZE
            mean, slope = tl.load(parameters + i, mask, 0.0), tl.load(gradient + i, mask, 0.0)
            direction = _update_moments(first_moments + i, second_moments + i, slope, mask)
            value = mean + correction * tl.load(learning_rates + i, mask, 0.0) * direction
            tl.store(parameters + i, value, mask)
            if ROW_COUNT == 2:
                j = SIZE + i
                slope = slope * (tl.load(position + i, mask, 0.0) - mean) + 1  # by log sd
                direction = _update_moments(first_moments + j, second_moments + j, slope, mask)
                change = correction * tl.load(learning_rates + j, mask, 0.0) * direction
                sd = tl.load(parameters + j, mask, 0.0) * (1 + change * (1 + change / 2))
                tl.store(parameters + j, sd, mask)
                value += sd * draw_normal(tl.load(seed + chain), step_number, i)
            tl.store(position + i, value, mask)


async def _run_loop(
    kernel: Any,
    rng: Generator,
    density: LogDensity,
    step_count: int,
    state: dict[str, Any],
    inputs: dict[str, Any],
    **constants: int,
) -> dict[str, Any]:
    """Return the final values of the buffers in `state`, and copy those of its arrays in place."""
    inputs = state | inputs | {"seed": draw_seed(rng)}
    outputs = await LoopRequest(
        kernel, density, step_count, inputs, tuple(state), constants=constants, is_minibatch=True
    )
    for name, value in outputs.items():
        if value.ndim:
            state[name][:] = value
    return outputs


async def integrate_overdamped(
    rng: Generator,
    density: LogDensity,
    position: Array,
    gradient: Array,
    step_size: float,
    step_count: int,
) -> None:
    """Do what `sgmcmc.integrate_overdamped` does."""
    state, inputs = {"position": position}, {"step_size": step_size}
    await _run_loop(update_overdamped, rng, density, step_count, state, inputs)


async def integrate_underdamped(
    rng: Generator,
    density: LogDensity,
    position: Array,
    momentum: Array,
    gradient: Array,
    step_size: float,
    step_count: int,
    diffusion: float,
    friction: float,
    thermostat_gain: float,
) -> float:
    """Do what `sgmcmc.integrate_underdamped` does."""
    position += step_size / 2 * momentum
    state = {"position": position, "momentum": momentum, "friction": friction}
    inputs = {"step_size": step_size, "diffusion": diffusion, "thermostat_gain": thermostat_gain}
    outputs = await _run_loop(update_underdamped, rng, density, step_count, state, inputs)
    return float(outputs["friction"])


async def run_sgd_steps(
    rng: Generator,
    density: LogDensity,
    position: Array,
    velocity: Array,
    step_size: float,
    step_count: int,
) -> None:
    """Do what `swag.run_sgd_steps` does."""
    state = {"position": position, "velocity": velocity}
    await _run_loop(update_sgd, rng, density, step_count, state, {"step_size": step_size})


async def run_adam_steps(
    rng: Generator,
    density: LogDensity,
    parameters: Array,
    moments: Array,
    learning_rates: Array,
    prior_weights: Array,
    completed_count: int,
    step_count: int,
) -> float:
    """Do what `adam.run_adam_steps` does."""
    position = parameters[0]
    if len(parameters) == 2:
        position = position + parameters[1] * rng.standard_normal(len(position))
    state = {"parameters": parameters, "moments": moments, "error_sum": 0.0}
    inputs = {
        "position": position,
        "learning_rates": learning_rates,
        "prior_weights": prior_weights,
        "completed_count": completed_count,
    }
    outputs = await _run_loop(
        update_adam, rng, density, step_count, state, inputs, ROW_COUNT=len(parameters)
    )
    return float(outputs["error_sum"]) / step_count
