"""Device selection, on mocks of each kind of GPU that cannot run a job."""

import sys
from unittest import mock

import numpy as np
import pytest
import torch

import besovbnn as bb
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.likelihood import devices, gpu_probe
from besovbnn.networks.dense import DenseShape

LARGE_JOB = 2**20, 2  # rows and dimension
NO_KERNEL_IMAGE = RuntimeError("no kernel image is available for execution on the device")


@pytest.fixture
def mock_gpu(monkeypatch):
    """A mock of torch as the probe uses it, with one usable GPU that has 8 GiB of free memory."""
    mock_torch = mock.MagicMock()
    mock_torch.cuda.configure_mock(
        **{
            "mem_get_info.return_value": (2**33, 2**34),
            "memory_reserved.return_value": 0,
            "memory_allocated.return_value": 0,
            "get_device_name.return_value": "Tesla V100",
            "get_device_capability.return_value": (7, 0),
            "get_arch_list.return_value": ["sm_75", "sm_80"],
        }
    )
    monkeypatch.setattr(gpu_probe, "torch", mock_torch)
    monkeypatch.setattr(gpu_probe, "run_triton_kernel", mock_torch.run_triton_kernel)
    return mock_torch


def assert_gpu_is_refused(cause, required_bytes=0):
    assert devices.select_device("auto", *LARGE_JOB, required_bytes) == "cpu"
    with pytest.raises(ValueError, match=f"device is 'cuda', but .*{cause}"):
        devices.select_device("cuda", *LARGE_JOB, required_bytes)


@pytest.mark.parametrize(
    ("device", "size", "expected"),
    [
        ("auto", LARGE_JOB, "cuda"),
        ("auto", (2**20, 1), "cpu"),
        ("auto", (100, 2), "cpu"),
        ("cuda", (100, 1), "cuda"),
        ("cpu", LARGE_JOB, "cpu"),
    ],
)
def test_gpu_is_probed_only_if_the_job_may_use_it(mock_gpu, device, size, expected):
    assert devices.select_device(device, *size) == expected
    assert bool(mock_gpu.mock_calls) == (expected == "cuda")


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("cuda.is_available.return_value", False, "no CUDA GPU"),
        ("version.cuda", None, "no CUDA GPU"),
        ("ones.side_effect", NO_KERNEL_IMAGE, "V100 .it is sm_70, and torch is built for sm_75"),
        ("ones.side_effect", torch.OutOfMemoryError("CUDA out of memory"), "out of memory"),
        ("run_triton_kernel.side_effect", RuntimeError("Failed to find"), "C compiler.*Failed to"),
        ("cuda.mem_get_info.return_value", (2**27, 2**34), "128 MiB of free memory"),
    ],
    ids=["no-gpu", "rocm", "old-gpu", "no-context", "no-compiler", "low-memory"],
)
def test_unusable_gpu_is_refused_with_its_cause(mock_gpu, attribute, value, cause):
    mock_gpu.configure_mock(**{attribute: value})
    assert_gpu_is_refused(cause)
    with pytest.raises(ValueError, match=cause):
        bb.fit([0.0, 1.0], [0.0, 1.0], bb.Adaptive(), 1.0, device="cuda")


def test_gpu_without_triton_is_refused(mock_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_gpu_is_refused("Triton is not installed")


def test_job_must_fit_in_the_free_and_cached_memory(mock_gpu):
    required_bytes = devices.estimate_dense_gpu_bytes(DenseShape(64, 2, 32), 2**24, 128, 4)
    assert_gpu_is_refused("8192 MiB of free memory", required_bytes)
    mock_gpu.cuda.memory_reserved.return_value = 2**33
    assert devices.select_device("auto", *LARGE_JOB, required_bytes) == "cuda"


def test_prediction_uses_the_cpu_if_the_gpu_is_unusable(mock_gpu):
    mock_gpu.ones.side_effect = NO_KERNEL_IMAGE
    arrays = [4], [0, 0, 0, 2], [False] * 4, [1, 2], [1.0, 1.0]  # the network x1 + x2
    draws = NetworkDraws(2, *map(np.array, arrays), device="auto")
    x = np.random.default_rng(0).random((devices.MIN_GPU_ROWS, 2))
    np.testing.assert_array_equal(draws.predict(x)[0], x.sum(axis=1))
    mock_gpu.ones.assert_called()


def test_only_usable_gpus_are_listed(mock_gpu):
    mock_gpu.cuda.device_count.return_value = 4
    mock_gpu.cuda.set_device.side_effect = [None, None, RuntimeError("device is busy"), None]
    mock_gpu.ones.side_effect = [NO_KERNEL_IMAGE, mock.DEFAULT, mock.DEFAULT]
    assert gpu_probe.probe_visible_gpus() == [1, 3]


@pytest.mark.gpu
def test_probe_agrees_with_this_machine(device):
    gpu_probe.run_torch_kernel(device)
    gpu_probe.run_triton_kernel(device)
    assert devices.select_device("auto", *LARGE_JOB) == device
    assert (devices.count_usable_gpus() > 0) == (device == "cuda")
