"""Select the device of a job, and evaluate sparse networks on it.

torch takes seconds to import, so it is imported only for a job that may run on a GPU.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from besovbnn.networks.csr import CsrNetwork, evaluate_network
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_choice

DEVICES = ("auto", "cpu", "cuda")
MIN_GPU_ROWS = 2**13  # estimated size from which a GPU is faster than the CPU in d > 1
MAX_ACTIVATIONS = 2**24  # of a fully connected network that torch stores at once: 128 MiB


def list_usable_gpus() -> list[int]:
    """Return the indices, among the visible GPUs, of those that can run the likelihood kernels.

    The probe takes seconds. It runs in a child process, because a CUDA context in this process
    would hold memory on every GPU, and would lock workers out of a GPU in exclusive mode.
    """
    output = subprocess.check_output(
        [sys.executable, "-P", "-m", "besovbnn.likelihood.gpu_probe"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    return json.loads(output.splitlines()[-1])


def count_usable_gpus() -> int:
    """Return the number of visible GPUs that can run the likelihood kernels."""
    return len(list_usable_gpus())


def is_gpu_faster(row_count: int, dim: int) -> bool:
    """Return whether "auto" tries a GPU. In d = 1 the CPU's cost hardly depends on `row_count`."""
    return dim > 1 and row_count >= MIN_GPU_ROWS


def count_dense_chain_values(shape: DenseShape, batch_size: int) -> int:
    """Bound the float64 values that a GPU stores for one chain of networks of `shape`.

    A chain has a few dozen vectors, most of them NUTS's, and two minibatches with their masks.
    """
    return 64 * shape.size + 2 * batch_size * (1 + shape.depth * shape.width)


def estimate_dense_gpu_bytes(
    shape: DenseShape, row_count: int, batch_size: int, chain_count: int
) -> int:
    """Return the GPU memory that advancing `chain_count` chains at once needs.

    They share the data, the activations with their temporaries, and 64 MiB for partial sums.
    """
    activation_count = chain_count * row_count * (shape.dim + shape.depth * shape.width)
    shared_count = row_count * (shape.dim + 2) + 4 * min(activation_count, MAX_ACTIVATIONS) + 2**23
    return 8 * (shared_count + chain_count * count_dense_chain_values(shape, batch_size))


def select_device(device: str, row_count: int, dim: int, required_bytes: int = 0) -> str:
    """Resolve `device`, one of DEVICES, to "cpu" or "cuda".

    One evaluation reads `row_count` points in `dim` dimensions. `required_bytes` is the GPU memory
    of the arrays that the job cannot split by rows. If torch's current GPU cannot run the job,
    "auto" gives "cpu", and "cuda" raises a ValueError that names the cause.
    """
    validate_choice("device", device, DEVICES)
    if device == "cpu" or (device == "auto" and not is_gpu_faster(row_count, dim)):
        return "cpu"
    from besovbnn.likelihood.gpu_probe import diagnose_gpu

    cause = diagnose_gpu(required_bytes)
    if cause and device == "cuda":
        raise ValueError(f"device is 'cuda', but {cause}: use 'cpu' or 'auto'")
    return "cpu" if cause else "cuda"


def validate_device(device: str) -> None:
    """Raise a ValueError that names the cause unless `device` can run a small job."""
    select_device(device, 1, 1)


def create_evaluator(x: Array, device: str) -> Callable[[CsrNetwork], Array]:
    """Return a function that evaluates a network on "cpu" or "cuda" at x, of shape (n, d)."""
    if device == "cpu":
        return partial(evaluate_network, x=np.ascontiguousarray(x.T))
    from besovbnn.likelihood.gpu_probe import get_free_bytes
    from besovbnn.likelihood.sparse.tensor_evaluator import TensorEvaluator

    return TensorEvaluator(x, device, get_free_bytes() // 2).evaluate_network
