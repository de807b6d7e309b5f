"""The evaluation of sparse networks on torch tensors, against the CPU."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.likelihood import devices, gpu_probe
from besovbnn.likelihood.sparse import tensor_evaluator
from besovbnn.likelihood.sparse.tensor_evaluator import TensorEvaluator
from besovbnn.networks.csr import CsrNetwork, evaluate_network

pytestmark = pytest.mark.gpu


def sample_network(rng, dim, unit_count):
    """Return a network with skip connections, linear and unused nodes, and nodes without edges."""
    node_count = 1 + dim + unit_count + 1
    is_edge = np.tril(rng.random((node_count, node_count)) < 0.6, -1)
    is_edge[: 1 + dim] = False
    rectified = rng.random(node_count) < 0.7
    rectified[: 1 + dim] = rectified[-1] = False
    start, parent = np.append(0, is_edge.sum(axis=1).cumsum()), np.nonzero(is_edge)[1].copy()
    return CsrNetwork(start, parent, rng.standard_normal(len(parent)), rectified)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    dim=st.integers(1, 3),
    unit_count=st.integers(0, 9),
    n=st.sampled_from([1, 17, 530]),
    memory_bytes=st.sampled_from([2**15, 2**28]),
    seed=st.integers(0, 999),
)
@example(dim=3, unit_count=9, n=530, memory_bytes=2**15, seed=0)  # chunks of x on the device
@example(dim=3, unit_count=9, n=530, memory_bytes=2**14, seed=0)  # chunks of x on the host
@example(dim=2, unit_count=9, n=530, memory_bytes=2**28, seed=1)  # two blocks in one chunk
def test_values_match_the_cpu(device, dim, unit_count, n, memory_bytes, seed):
    rng = np.random.default_rng(seed)
    x, network = rng.uniform(-1, 1, (n, dim)), sample_network(rng, dim, unit_count)
    actual = TensorEvaluator(x, device, memory_bytes).evaluate_network(network)
    np.testing.assert_allclose(actual, evaluate_network(network, x.T.copy()), 1e-12, 1e-12)


def test_draws_are_evaluated_on_their_device(device, monkeypatch):
    create_evaluator = mock.Mock(side_effect=lambda x, _, size: TensorEvaluator(x, device, size))
    monkeypatch.setattr(tensor_evaluator, "TensorEvaluator", create_evaluator)
    monkeypatch.setattr(gpu_probe, "diagnose_gpu", lambda required_bytes: None)
    monkeypatch.setattr(gpu_probe, "get_free_bytes", lambda: 2**28)
    monkeypatch.setattr(devices, "MIN_GPU_ROWS", 100)
    rng = np.random.default_rng(0)
    x, networks = rng.random((100, 2)), [sample_network(rng, 2, 6) for _ in range(3)]
    expected = NetworkDraws.from_networks(networks, 2, "cpu").predict(x)
    create_evaluator.assert_not_called()
    actual = NetworkDraws.from_networks(networks, 2, "cuda").predict(x)
    create_evaluator.assert_called_once_with(mock.ANY, "cuda", 2**27)
    assert np.ptp(expected, axis=1).max() > 0
    np.testing.assert_allclose(actual, expected, 1e-12, 1e-12)
