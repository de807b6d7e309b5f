"""HMC, NUTS and stochastic-gradient MCMC on a 2 x 32 network, against NumPyro and BlackJAX.

Every library gets the same start, step size and mass matrix, so what differs is the implementation.
"""

import contextlib
import itertools
import time
from functools import partial
from typing import NamedTuple

import numpy as np

import besovbnn as bb
from besovbnn.inference.dense import SAMPLERS, open_dense_plan
from besovbnn.inference.driver import Driver
from besovbnn.inference.gradient.batch import ChainBatch, run_coroutines
from besovbnn.inference.gradient.config import DenseConfig
from besovbnn.inference.plan import FitRequest
from comparisons import jax_samplers
from comparisons.common import (
    NOISE_SD,
    assess_draws,
    make_smooth_target,
    measure_time,
    simulate_data,
)

PRIOR = bb.Gaussian(2, 32)
METHODS = ("hmc", "nuts", "sgld", "sghmc", "sgnht")
BATCH_SIZE = 128
ROWS = {"cpu": 2**20, "cuda": 2**29}  # evaluated by all the chains in one timed run
REPEATS = 3  # interleaved; each library's fastest counts
MAX_GRADIENTS = 3000
OPTIMISER_EFFORT = 0.04  # 2000 steps of Adam


class Tuning(NamedTuple):
    method: str
    steps: int  # gradients per draw; for NUTS, the maximum
    step_size: np.ndarray  # (chain,)
    scale: np.ndarray  # (chain, parameter)
    friction: float = DenseConfig().friction
    batch_size: int = BATCH_SIZE


@contextlib.contextmanager
def open_optimised_chains(x, y, count, device):
    """Yield `count` chains on `device`, each at a mode found by Adam, and their executor."""
    request = FitRequest(x, y, PRIOR, NOISE_SD, "nuts", count, 1, 0, OPTIMISER_EFFORT)
    with open_dense_plan(request, device, DenseConfig(batch_size=BATCH_SIZE)) as plan:
        for optimisation, _ in (batch.list_warmup_stages() for batch in plan.samplers):
            for index in itertools.count():
                if not optimisation.run_iteration(index):
                    break
        yield [sampler.chain for sampler in plan.chain_samplers], plan.samplers[0].execute


def _run_besovbnn(chains, execute, tuning, draws):
    async def run_chain(chain, step_size, scale):
        # HMC draws each trajectory's length from the upper half of `steps`.
        config = DenseConfig(steps=round(4 / 3 * tuning.steps), step_size=step_size)
        sampler = SAMPLERS[tuning.method](chain, config, tuning.steps)
        await sampler.initialise()
        sampler.scale, positions, count = scale, [], 0
        for _ in range(draws):
            if tuning.method in ("hmc", "nuts"):
                count += (await sampler.run_transition()).evaluation_count - 1  # leapfrog steps
            else:
                await sampler.integrate()
                count += tuning.steps
            positions.append(chain.position.copy())
        return positions, count

    results = run_coroutines(map(run_chain, chains, tuning.step_size, tuning.scale), execute)
    positions, counts = zip(*results, strict=True)
    return np.array(positions), sum(counts)


def _compare_libraries(chains, execute, tuning, x, y, draws, assess=None):
    """Measure each library's gradients per second, and add `assess(positions, seconds)`."""
    clock = time.process_time if execute is None else time.perf_counter
    shape, starts = chains[0].density.workspace.shape, np.array([c.position for c in chains])
    run_ours = partial(_run_besovbnn, chains, execute, tuning)
    runs = {"ours": (partial(run_ours, draws), measure_time(partial(run_ours, 1), clock)[1])}
    for name, peer in jax_samplers.list_peers(tuning.method).items():
        job = partial(jax_samplers.compile_run, peer, tuning, shape, starts, x, y, draws)
        runs[name] = measure_time(job, clock)
    row = {"method": tuning.method, "n": len(x), "dim": shape.dim, "chains": len(chains)}
    for _, (name, (run, compile_seconds)) in itertools.product(
        range(1 if assess else REPEATS), runs.items()
    ):
        (positions, count), seconds = measure_time(run, clock)
        rate = max(count / seconds, row.get(name, {}).get("gradients_per_second", 0))
        row[name] = {"gradients_per_second": rate, "compile_seconds": compile_seconds}
        row[name] |= assess(positions, seconds) if assess else {}
    return row


def _add_ratio(row, metric):
    best = max((row[name][metric] for name in jax_samplers.list_peers(row["method"])), default=None)
    return row | {"ratio": best and row["ours"][metric] / best}


def compare_gradient_rates(
    sizes=(256, 4096, 2**18), methods=METHODS, chain_count=1, device="cpu", dims=(1, 8)
):
    """Yield gradients per second, at steps so small that every trajectory runs its full length."""
    for dim, n in itertools.product(dims, sizes):
        x, y, _ = simulate_data(make_smooth_target(dim), n)
        with open_optimised_chains(x, y, chain_count, device) as (chains, execute):
            scale = np.ones((chain_count, len(chains[0].position)))
            for method in methods:
                rows = chain_count * (n if method in ("hmc", "nuts") else BATCH_SIZE)
                gradients = min(ROWS[device] // rows, MAX_GRADIENTS)
                steps = min(gradients - 1, 255)
                samplers = [SAMPLERS[method](chain, DenseConfig(), steps) for chain in chains]
                step_sizes = run_coroutines((s.estimate_step_size() for s in samplers), execute)
                tuning = Tuning(method, steps, 0.01 * np.array(step_sizes), scale)
                row = _compare_libraries(chains, execute, tuning, x, y, gradients // steps)
                yield _add_ratio(row, "gradients_per_second")


def compare_effective_samples(
    methods=METHODS, chain_count=1, device="cpu", n=256, draws=200, steps=255, warmup=300
):
    """Yield effective samples of f per second in d = 8, with besovbnn's tuning of each chain."""
    target = make_smooth_target(8)
    x, y, _ = simulate_data(target, n)
    for method in methods:
        with open_optimised_chains(x, y, chain_count, device) as (chains, execute):
            tuned = [SAMPLERS[method](chain, DenseConfig(warmup), steps) for chain in chains]
            Driver([ChainBatch(tuned, execute)]).warm_up()
            step_sizes, scales = zip(*((s.step_size, s.scale) for s in tuned), strict=True)
            tuning = Tuning(method, steps, np.array(step_sizes), np.array(scales))
            assess = partial(_assess_mixing, chains[0].density.workspace.shape, x, target)
            row = _compare_libraries(chains, execute, tuning, x, y, draws, assess)
            yield _add_ratio(row, "ess_per_second")


def _assess_mixing(shape, x, target, positions, seconds):
    metrics = assess_draws(jax_samplers.make_predictor(shape, positions), x, target)
    return metrics | {"ess_per_second": metrics["ess"] / seconds}
