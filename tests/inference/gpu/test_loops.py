"""Each loop on the GPU, against the CPU's source code run on the same random numbers."""

import copy
import itertools

import numpy as np
import pytest
import torch

import besovbnn as bb
from besovbnn.inference.approximate import swag
from besovbnn.inference.gpu import executor
from besovbnn.inference.gpu.kernels import DEVICE_KERNELS
from besovbnn.inference.gradient import adam, hmc, random_walk, sgmcmc
from besovbnn.inference.gradient.batch import run_coroutines
from besovbnn.likelihood.dense import triton_kernels, triton_random
from besovbnn.likelihood.dense.density import compute_log_density
from tests.support.device_kernels import LARGE_SHAPE, SMALL_SHAPE, create_density, create_loop_calls
from tests.support.random_numbers import get_random_numbers

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def use_torch_network_on_cpu(device, monkeypatch):
    """The network's Triton kernel, which has its own tests, is slow under the interpreter."""
    if device == "cpu":
        monkeypatch.setattr(triton_kernels, "supports_shape", lambda shape: False)


class ReplayedGenerator:
    """The numbers that the GPU's loop for `name` draws from `rng`, in the CPU's order."""

    def __init__(self, name, rng, size, device):
        host_normals = rng.standard_normal(size) if name in ("nuts", "vi") else []
        self.seed, self.device, self.batch_count = executor.draw_seed(rng), device, 0
        uniforms, normals = get_random_numbers(self.seed, 64 if name == "nuts" else 4, size, device)
        if name == "nuts":  # only the last step of a subtree uses all three
            rows = (row[: 1 if k & (k + 1) else 3] for k, row in enumerate(uniforms))
            uniforms = np.concatenate(list(rows))[2:]
        elif name == "metropolis":  # the blocks of create_loop_calls
            uniforms = [*uniforms[1:, 0], get_random_numbers(self.seed, 8, 1, device)[0, 4, 0]]
            blocks = itertools.cycle([slice(3), slice(3, -2)])
            normals = [row[next(blocks)] for row in normals]
        else:
            normals = normals[1:]
        self.random = iter(uniforms).__next__
        self.standard_normal = itertools.chain(host_normals, *normals).__next__

    def draw_batch(self, density):
        """Replace `density.draw_batch`."""
        batch, data, shape = density.batch, density.data, density.workspace.shape
        counters = [torch.tensor([k], device=self.device) for k in (self.seed, self.batch_count)]
        self.batch_count += 1
        rows = counters[0].new_empty((1, len(batch.y)))
        triton_random.draw_rows(rows, *counters, len(data.y))
        batch.x[:], batch.y[:] = data.x[rows[0].tolist()], data.y[rows[0].tolist()]
        if len(batch.mask):
            mask = rows.new_empty((*rows.shape, shape.depth, shape.width), dtype=torch.float64)
            triton_random.draw_mask(mask, *counters, density.keep_probability)
            batch.mask[:, :, : shape.width] = mask[0].cpu().numpy()


@pytest.fixture
def assert_loops_agree(device, monkeypatch):
    """Return a function that runs one call per chain on each device, and returns the results."""
    monkeypatch.setattr(hmc, "_sample_momentum", hmc._sample_momentum.py_func)
    for module in (swag, sgmcmc):
        monkeypatch.setattr(module, "estimate_gradient", sgmcmc.estimate_gradient.py_func)
    for module in (sgmcmc, adam):
        monkeypatch.setattr(module, "draw_batch", ReplayedGenerator.draw_batch)

    def assert_agreement(name, density, calls, group_size):
        device_calls = copy.deepcopy([call[1:] for call in calls])
        densities, coroutines = [density.copy() for _ in calls], []
        for index, arguments in enumerate(device_calls):
            densities[index].precision[0] = 1 + index / 4
            rng = np.random.default_rng(index)
            coroutines.append(DEVICE_KERNELS[calls[0][0]](rng, densities[index], *arguments))
        results = run_coroutines(coroutines, executor.DeviceExecutor(density, group_size, device))
        for index, (function, *arguments) in enumerate(calls):
            rng = np.random.default_rng(index)
            if name != "hmc":  # all of HMC's random numbers come from the host
                rng = ReplayedGenerator(name, rng, len(density.weights), device)
            expected = function.py_func(rng, densities[index], *arguments)
            assert results[index] == (None if expected is None else pytest.approx(expected, 1e-8))
            if name in ("sgld", "sgnht"):  # the CPU's scratch space for the gradient
                arguments[1 + (name == "sgnht")][:] = 0
            for actual, value in zip(device_calls[index], arguments, strict=True):
                np.testing.assert_allclose(actual, value, rtol=1e-8, atol=1e-11)
        return results

    return assert_agreement


@pytest.mark.parametrize(
    ("name", "prior", "keep"),
    [
        ("hmc", bb.Horseshoe, 1),
        ("nuts", bb.Gaussian, 1),
        ("metropolis", bb.Laplace, 1),
        ("sgld", bb.StudentT, 1),
        ("sgnht", bb.Gaussian, 1),
        ("sgd", bb.Laplace, 1),
        ("adam", bb.Gaussian, 0.7),
        ("vi", bb.Horseshoe, 1),
    ],
)
def test_loop_matches_the_cpu(name, prior, keep, assert_loops_agree):
    rng = np.random.default_rng(0)
    calls = [create_loop_calls(rng, LARGE_SHAPE.size)[name] for _ in range(2)]
    assert_loops_agree(name, create_density(LARGE_SHAPE, prior, keep), calls, 2)


def test_nuts_trees_end_as_on_the_cpu_in_unequal_groups(assert_loops_agree, monkeypatch):
    monkeypatch.setattr(executor, "POLL_INTERVAL", 2)
    rng, size = np.random.default_rng(0), SMALL_SHAPE.size
    calls = [
        (hmc.run_nuts_transition, 0.3 * rng.standard_normal(size), np.ones(size), step_size, 4)
        for step_size in (0.25, 0.33, 0.22, 0.36)
    ]
    results = assert_loops_agree("nuts", create_density(), calls, 3)
    counts = {count for _, count, is_divergent in results if not is_divergent}
    assert counts & {4, 8}, "no tree ends with a U-turn of the whole trajectory"
    assert counts - {2, 4, 8, 16}, "no tree ends with a U-turn inside a subtree"
    assert any(is_divergent for *_, is_divergent in results)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_hmc_stops_at_an_infinite_energy(assert_loops_agree):
    size = SMALL_SHAPE.size
    call = hmc.run_hmc_transition, np.ones(size), np.ones(size), 1e100, 3
    assert assert_loops_agree("hmc", create_density(), [call], 1) == [(0.0, 2, True)]


@pytest.mark.parametrize("prior", [bb.Gaussian, bb.Laplace, bb.StudentT, bb.Horseshoe])
def test_log_density_matches_the_cpu(prior, device):
    density, size = create_density(prior=prior), SMALL_SHAPE.size
    position = np.random.default_rng(0).standard_normal(size)
    position[[0, 5]] = 0.0, -40.0  # a kink, and a point past the tabulated quantiles
    gradient, expected_gradient = np.empty((2, size))
    coroutine = DEVICE_KERNELS[compute_log_density](density, position, gradient)
    (value,) = run_coroutines([coroutine], executor.DeviceExecutor(density, 1, device))
    assert value == pytest.approx(compute_log_density(density, position, expected_gradient), 1e-12)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-10)


def test_shifted_gradients_match_the_cpu(device):
    density, function = create_density(), random_walk.compute_shifted_gradients
    arguments = density, np.random.default_rng(0).standard_normal(SMALL_SHAPE.size), 9
    execute = executor.DeviceExecutor(density, 1, device)
    (gradients,) = run_coroutines([DEVICE_KERNELS[function](*arguments)], execute)
    np.testing.assert_allclose(gradients, function(*arguments), rtol=1e-10)
