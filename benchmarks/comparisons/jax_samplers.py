"""The fully connected network in JAX, in float64, and NumPyro's and BlackJAX's kernels on it.

A kernel here maps a key and a state to the next state and its number of gradients. The position
is the state's first entry.
"""

import importlib
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from comparisons.common import NOISE_SD

jax.config.update("jax_enable_x64", True)


def evaluate_network(shape, weights, x, masks=None):
    """Evaluate f at the rows of x, with `shape`'s parameter layout and any masks by layer."""
    *hidden, output = shape.split_layers(weights)
    for index, layer in enumerate(hidden):
        x = jax.nn.relu(x @ layer[:, 1:].T + layer[:, 0])
        x = x if masks is None else x * masks[index]
    return x @ output[0, 1:] + output[0, 0]


def make_predictor(shape, draws):
    """Make a function from points to f, of shape (chain, draw, point)."""
    return lambda x: jax.jit(jax.vmap(jax.vmap(lambda w: evaluate_network(shape, w, x))))(draws)


def compute_log_density(shape, weights, x, y, row_multiplier=1.0):
    """Use N(0, 1) priors, and count each row `row_multiplier` times."""
    error = jnp.sum((y - evaluate_network(shape, weights, x)) ** 2)
    return -(weights @ weights + row_multiplier * error / NOISE_SD**2) / 2


def _build_numpyro_kernel(tuning, shape, start, x, y):
    fixed = {"num_steps": tuning.steps, "trajectory_length": None} if tuning.method == "hmc" else {}
    initialise, step = hmc(
        lambda w: -compute_log_density(shape, w, x, y), algo=tuning.method.upper()
    )
    state = initialise(
        start,
        0,
        step_size=tuning.step_size,
        inverse_mass_matrix=jnp.asarray(tuning.scale**2),
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=tuning.steps.bit_length(),
        **fixed,
    )

    def run_transition(key, state):
        new = step(state[1]._replace(rng_key=key))
        return (new.z, new), new.num_steps

    return (start, state), run_transition


def _build_blackjax_kernel(tuning, shape, start, x, y):
    blackjax = importlib.import_module("blackjax")
    arguments = lambda w: compute_log_density(shape, w, x, y), tuning.step_size, tuning.scale**2
    if tuning.method == "hmc":
        sampler = blackjax.hmc(*arguments, tuning.steps)
    else:
        sampler = blackjax.nuts(*arguments, max_num_doublings=tuning.steps.bit_length())

    def run_transition(key, state):
        state, info = sampler.step(key, state)
        return state, info.num_integration_steps

    return sampler.init(start), run_transition


def _build_sgmcmc_kernel(tuning, shape, start, x, y):
    """Wrap BlackJAX's diffusions, with each step on a new minibatch drawn with replacement.

    Its Euler steps with momentum are stable at besovbnn's step size only if the gradient is
    evaluated after the drift.
    """
    diffusions = importlib.import_module("blackjax.sgmcmc.diffusions")
    step_size, alpha = tuning.step_size, tuning.friction / tuning.step_size

    def estimate_gradient(key, weights):
        rows = jax.random.randint(key, (tuning.batch_size,), 0, len(y))
        row_multiplier = len(y) / tuning.batch_size
        return jax.grad(compute_log_density, 1)(shape, weights, x[rows], y[rows], row_multiplier)

    def step(state, keys):
        if tuning.method == "sgld":
            gradient = estimate_gradient(keys[0], state[0])
            return (diffusions.overdamped_langevin()(keys[1], *state, gradient, step_size),), None
        gradient = estimate_gradient(keys[0], state[0] + step_size * state[1])
        return getattr(diffusions, tuning.method)(alpha)(keys[1], *state, gradient, step_size), None

    def run_transition(key, state):
        return jax.lax.scan(step, state, jax.random.split(key, (tuning.steps, 2)))[0], tuning.steps

    entries = {"sgld": 1, "sghmc": 2, "sgnht": 3}[tuning.method]
    return (start, jnp.zeros_like(start), jnp.float64(alpha))[:entries], run_transition


def list_peers(method):
    """List the kernel builders of the installed libraries that have `method`, by name."""
    hamiltonian = method in ("hmc", "nuts")
    builders = {"numpyro": _build_numpyro_kernel} if hamiltonian else {}
    if importlib.util.find_spec("blackjax"):
        builders["blackjax"] = _build_blackjax_kernel if hamiltonian else _build_sgmcmc_kernel
    return builders


def compile_run(peer, tuning, shape, starts, x, y, draws):
    """Compile one program for all chains. It returns their draws and the number of gradients."""

    def run_chain(chain, x, y):
        key, start, step_size, scale = chain
        chain_tuning = tuning._replace(step_size=step_size, scale=scale)
        state, run_transition = peer(chain_tuning, shape, start, x, y)

        def record_draw(state, key):
            state, count = run_transition(key, state)
            return state, (state[0], count)

        return jax.lax.scan(record_draw, state, jax.random.split(key, draws))[1]

    def run_chains(chains, x, y):
        if jax.default_backend() == "gpu":
            return jax.vmap(run_chain, (0, None, None))(chains, x, y)
        return jax.lax.map(lambda chain: run_chain(chain, x, y), chains)

    keys = jax.random.split(jax.random.key(0), len(starts))
    arguments = jax.device_put(((keys, starts, tuning.step_size, tuning.scale), x, y))
    program = jax.jit(run_chains).lower(*arguments).compile()

    def run():
        positions, counts = jax.block_until_ready(program(*arguments))
        return positions, int(np.sum(counts))

    return run
