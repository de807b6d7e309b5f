"""The log-posterior of density.py for many chains at once, on a GPU.

An evaluation reads and writes fixed tensors and never waits for the host, so a CUDA graph can
capture it. Under Triton's interpreter the same code runs on CPU tensors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch
import triton
from torch import Tensor

from besovbnn.likelihood.dense import torch_kernels, triton_kernels, triton_prior, triton_random
from besovbnn.likelihood.dense.density import LogDensity
from besovbnn.likelihood.dense.latent import LOGISTIC
from besovbnn.likelihood.dense.torch_kernels import NetworkTensors
from besovbnn.networks.dense import DenseShape


def select_kernel(shape: DenseShape, tensors: NetworkTensors) -> Callable[..., None]:
    """Return the Triton `backpropagate` if it runs on `tensors`, and otherwise the torch one.

    Triton refuses to launch a kernel that needs more shared memory than the GPU has.
    """
    if triton_kernels.supports_shape(shape):
        with contextlib.suppress(triton.TritonError):
            triton_kernels.backpropagate(shape, tensors)
            return triton_kernels.backpropagate
    return torch_kernels.backpropagate


class TensorDensity:
    """`chain_count` copies of `density`, whose data are the tensors x and y.

    `buffers` has these tensors, each with one row per chain:

    - position, precision: the point at which to evaluate.
    - prior_weights: the factor of each coordinate of the log prior's gradient, initially 1.
    - gradient, log_density, squared_error: the results, scaled to all n rows.
    - output: the squared error on the rows evaluated, and minus half its gradient in the weights.
    - seed, step: these decide the minibatch. An evaluation increments step.
    - remaining: an evaluation decrements it. If it was not positive, the results are undefined.
    """

    def __init__(
        self, density: LogDensity, x: Tensor, y: Tensor, chain_count: int, is_minibatch: bool
    ) -> None:
        self.shape, self.prior = shape, prior = density.workspace.shape, density.prior
        self.keep_probability = density.keep_probability
        row_count = len(density.batch.y) if is_minibatch else len(y)
        self.quantiles = y.new_tensor(prior.quantiles)
        self.constants = y.new_tensor(
            [1 / prior.scale, prior.df, prior.log_density_at_zero, len(y) / row_count]
        )
        self.buffers = buffers = {"output": y.new_zeros((chain_count, 1 + shape.size))}
        for name in ("position", "gradient", "prior_weights", "derivatives"):
            buffers[name] = y.new_ones((chain_count, shape.size))
        for name in ("precision", "log_density", "squared_error"):
            buffers[name] = y.new_zeros(chain_count)
        for name in ("seed", "step", "remaining"):
            buffers[name] = y.new_zeros(chain_count, dtype=torch.int64)
        weights, batch_rows, mask = buffers["position"], None, None
        if prior.family == LOGISTIC:
            weights = weights.clone()
        if is_minibatch:
            batch_rows = y.new_zeros((chain_count, row_count), dtype=torch.int64)
            if self.keep_probability < 1:
                mask = y.new_zeros((chain_count, row_count, shape.depth, shape.width))
        self.network = NetworkTensors(
            weights, x, y, batch_rows, mask, buffers["remaining"], buffers["output"]
        )
        self.backpropagate = select_kernel(shape, self.network)

    def evaluate(self) -> None:
        """Launch the kernels of one evaluation, on a new minibatch if there are minibatches."""
        buffers, network = self.buffers, self.network
        if network.batch_rows is not None:
            counters = buffers["seed"], buffers["step"]
            triton_random.draw_rows(network.batch_rows, *counters, len(network.y))
            if network.mask is not None:
                triton_random.draw_mask(network.mask, *counters, self.keep_probability)
        if self.prior.family == LOGISTIC:
            arguments = {"quantiles": self.quantiles, "weights": network.weights}
            self.launch_kernel(triton_prior.compute_weights, **arguments)
        self.backpropagate(self.shape, network)
        self.launch_kernel(
            triton_prior.finish_evaluation, constants=self.constants, FAMILY=self.prior.family
        )

    def launch_kernel(self, kernel: triton.JITFunction, **arguments: object) -> None:
        """Launch one program per chain. Other arguments come from `buffers`, by name."""
        arguments |= {name: self.buffers[name] for name in kernel.arg_names if name in self.buffers}
        kernel[(len(self.network.weights),)](
            **arguments,
            SIZE=self.shape.size,
            num_warps=triton_prior.WARP_COUNT,
            enable_fp_fusion=True,
        )
