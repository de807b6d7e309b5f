"""The GPU's random numbers and minibatches."""

import numpy as np
import pytest
import torch
from scipy import stats

from besovbnn.likelihood.dense import triton_random
from tests.support.random_numbers import get_random_numbers

pytestmark = pytest.mark.gpu


def create_counters(count, device):
    """Return the seeds and steps of `count` chains. Pairs of chains differ only in their step."""
    indices = torch.arange(count, device=device)
    return indices // 2 * 2**55 + 12345, indices % 2


@pytest.mark.statistical
def test_numbers_have_their_distributions_and_are_uncorrelated(device):
    uniforms, normals = get_random_numbers(2**62 - 1, 256, 256, device)
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-4
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-4
    pairs = [(uniforms, normals), (normals[1:], normals[:-1]), (normals[:, 1:], normals[:, :-1])]
    for left, right in pairs:
        assert stats.pearsonr(left.ravel(), right.ravel()).pvalue > 1e-4


@pytest.mark.parametrize("n", [1, 2, 17, 144, 145])
def test_batch_of_every_row_is_a_permutation(n, device):
    rows = torch.empty((1, n), dtype=torch.int64, device=device)
    triton_random.draw_rows(rows, *create_counters(1, device), n)
    assert sorted(rows[0].tolist()) == list(range(n))


@pytest.mark.statistical
def test_minibatches_and_masks_are_random_and_independent(device, monkeypatch):
    n, batch_size, counters = 2**16 + 1, 2**14, create_counters(4, device)
    monkeypatch.setattr(triton_random, "ROW_BLOCK_SIZE", batch_size // (1 + 15 * (device != "cpu")))
    rows = torch.empty((4, batch_size), dtype=torch.int64, device=device)
    triton_random.draw_rows(rows, *counters, n)
    included = np.array([np.bincount(batch, minlength=n) for batch in rows.cpu().numpy()])
    assert included.max() == 1
    mask = torch.empty((4, 3000), dtype=torch.float64, device=device)
    triton_random.draw_mask(mask, *counters, 0.7)
    assert mask.mean().item() == pytest.approx(0.7, abs=0.02)
    for values in (included, mask.cpu().numpy()):
        correlations = np.corrcoef(np.vstack([values[:, 1:], values[:, :-1]])) - np.eye(8)
        assert np.abs(correlations).max() < 4.7 / np.sqrt(values.shape[1])
