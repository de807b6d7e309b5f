"""The back ends for fully connected networks, against torch's automatic differentiation."""

from unittest import mock

import numpy as np
import pytest
import torch
import triton
from hypothesis import example, given, settings
from hypothesis import strategies as st

from besovbnn.likelihood.dense import torch_kernels, triton_kernels
from besovbnn.likelihood.dense.density import (
    DataRows,
    LogDensity,
    compute_squared_error,
    draw_batch,
)
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.likelihood.dense.tensor_density import select_kernel
from besovbnn.likelihood.dense.torch_kernels import NetworkTensors
from besovbnn.networks.dense import DenseShape

TRITON_SHAPES = [DenseShape(1, 1, 5), DenseShape(8, 2, 40), DenseShape(17, 3, 20)]
TORCH_ONLY_SHAPE = DenseShape(8, 4, 20)
BATCH_SIZE = 70


def compute_autograd_output(shape, weights, rows):
    """Return the squared error and then minus half its gradient."""
    weights, values = torch.tensor(weights, requires_grad=True), torch.tensor(rows.x[:, 1:])
    for index, layer in enumerate(shape.split_layers(weights)):
        values = values @ layer[:, 1:].T + layer[:, 0]
        if index < shape.depth:
            mask = rows.mask[:, index, : shape.width] if len(rows.mask) else 1.0
            values = values.relu() * torch.tensor(mask)
    error = (torch.tensor(rows.y) - values[:, 0]).square().sum()
    error.backward()
    return np.append(error.item(), -weights.grad.numpy() / 2)


def create_random_density(rng, shape, n):
    rows = DataRows.create(rng.random((n, shape.dim)).round(2), rng.standard_normal(n), shape)
    density = LogDensity.create(shape, LatentPrior.create_flat(), rows, BATCH_SIZE, keep=0.7)
    draw_batch(rng, density)
    return density


def assert_density_matches_autograd(rng, shape, density):
    weights = rng.standard_normal(shape.size)
    for rows in (density.data, density.batch):
        expected = compute_autograd_output(shape, weights, rows)
        error = compute_squared_error(density, rows, weights, True)
        assert error == pytest.approx(expected[0], rel=1e-10)
        np.testing.assert_allclose(density.output_buffer[1:], expected[1:], atol=1e-10 * error)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.builds(DenseShape, st.integers(1, 3), st.integers(1, 4), st.integers(1, 35)),
    st.integers(1, 600),
)
@example(DenseShape(1, 3, 33), 5000)  # piecewise evaluation, with ties in x
@example(DenseShape(40, 1, 2), 49)
def test_cpu_backend_matches_autograd(shape, n):
    rng = np.random.default_rng([*shape, n])
    assert_density_matches_autograd(rng, shape, create_random_density(rng, shape, n))


def create_network_tensors(rng, shape, density, is_minibatch, device):
    """Return the tensors of three chains. Only the first two are active."""
    arrays = [rng.standard_normal((3, shape.size)), *density.data[:2], None, None]
    if is_minibatch:
        arrays[3] = rng.integers(len(density.data.y), size=(3, BATCH_SIZE))
        arrays[4] = 1.0 * (rng.random((3, BATCH_SIZE, shape.depth, shape.width)) < 0.7)
    arrays += [np.array([1, 2, 0]), np.ones((3, 1 + shape.size))]
    return NetworkTensors(*(a if a is None else torch.tensor(a, device=device) for a in arrays))


@pytest.mark.gpu
@pytest.mark.parametrize("is_minibatch", [False, True], ids=["data", "minibatch"])
@pytest.mark.parametrize("kernels", [torch_kernels, triton_kernels], ids=["torch", "triton"])
@pytest.mark.parametrize("shape", TRITON_SHAPES, ids=str)
def test_tensor_kernels_match_autograd(kernels, shape, is_minibatch, device, monkeypatch):
    monkeypatch.setattr(torch_kernels, "MAX_ACTIVATIONS", 1000)  # several chunks
    monkeypatch.setattr(triton_kernels, "PROGRAM_COUNT", 6)  # several blocks in each chunk
    rng = np.random.default_rng(0)
    density = create_random_density(rng, shape, 69)
    tensors = create_network_tensors(rng, shape, density, is_minibatch, device)
    try:
        kernels.backpropagate(shape, tensors)
    except triton.OutOfResources as error:
        pytest.skip(f"this GPU uses the torch kernel for {shape}: {error}")
    for chain in range(2):
        rows = density.data
        if is_minibatch:
            indices, mask = tensors.batch_rows[chain].tolist(), tensors.mask[chain].cpu().numpy()
            rows = rows._replace(x=rows.x[indices], y=rows.y[indices], mask=mask)
        expected = compute_autograd_output(shape, tensors.weights[chain].cpu().numpy(), rows)
        np.testing.assert_allclose(tensors.output[chain].cpu(), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "error", "expected"),
    [
        (TRITON_SHAPES[0], None, triton_kernels),
        (TORCH_ONLY_SHAPE, None, torch_kernels),
        (DenseShape(2, 2, 64), triton.OutOfResources(77824, 65536, "shared memory"), torch_kernels),
    ],
    ids=["supported", "too-deep", "too-little-shared-memory"],
)
def test_torch_replaces_a_triton_kernel_that_cannot_run(
    shape, error, expected, device, monkeypatch
):
    if error:
        monkeypatch.setattr(triton_kernels, "backpropagate", mock.Mock(side_effect=error))
    rng = np.random.default_rng(0)
    tensors = create_network_tensors(
        rng, shape, create_random_density(rng, shape, 9), False, device
    )
    assert select_kernel(shape, tensors) is expected.backpropagate


@pytest.mark.statistical
def test_minibatch_has_distinct_uniform_rows_and_independent_masks():
    rng = np.random.default_rng(0)
    density = create_random_density(rng, DenseShape(2, 2, 16), 100)
    inclusions, masks = [], []
    for _ in range(500):
        draw_batch(rng, density)
        assert len(set(density.batch.y)) == BATCH_SIZE
        inclusions.append(np.isin(density.data.y, density.batch.y))
        masks.append(density.batch.mask.ravel().copy())
    np.testing.assert_allclose(np.mean(inclusions, axis=0), BATCH_SIZE / 100, atol=0.1)
    masks = np.array(masks)
    assert masks.mean() == pytest.approx(0.7, abs=0.003)
    assert np.mean(masks[:, 1:] * masks[:, :-1]) == pytest.approx(0.49, abs=0.003)
