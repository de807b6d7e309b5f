"""The squared error of a fully connected network and its gradient in torch, for any shape."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from besovbnn.likelihood.devices import MAX_ACTIVATIONS
from besovbnn.networks.dense import DenseShape


class NetworkTensors(NamedTuple):
    """The inputs and the output of one evaluation of every chain's network."""

    weights: Tensor  # (chain, parameter)
    x: Tensor  # (n, 1 + d), with a first column of ones
    y: Tensor  # (n,)
    batch_rows: Tensor | None  # (chain, row): indices into x and y. None means all n
    mask: Tensor | None  # (chain, row, depth, width) under dropout
    remaining: Tensor  # (chain,): a kernel may skip the chains for which it is not positive
    output: Tensor  # (chain, 1 + parameter): the squared error, and minus half its gradient


def backpropagate(shape: DenseShape, tensors: NetworkTensors) -> None:
    """Fill `tensors.output`, in chunks of rows that hold at most MAX_ACTIVATIONS values."""
    weights, x, y, batch_rows, mask, _, output = tensors
    layers, gradients = shape.split_layers(weights), shape.split_layers(output.zero_()[:, 1:])
    chain_count, n = len(weights), len(y) if batch_rows is None else batch_rows.shape[1]
    values_per_row = chain_count * (shape.dim + shape.depth * shape.width)
    chunk_size = max(MAX_ACTIVATIONS // values_per_row, 1)
    for first in range(0, n, chunk_size):
        rows = slice(first, first + chunk_size)
        data_rows = rows if batch_rows is None else batch_rows[:, rows]
        activations = [x[data_rows][..., 1:].expand(chain_count, -1, -1)]
        for index, layer in enumerate(layers):
            biases = layer[:, None, :, 0]
            activations.append(torch.baddbmm(biases, activations[-1], layer[..., 1:].mT))
            if index < shape.depth:
                activations[-1].relu_()
                if mask is not None:
                    activations[-1] *= mask[:, rows, index]
        delta = y[data_rows][..., None] - activations[-1]
        output[:, :1].add_(delta.square().sum(1))
        for index in range(shape.depth, -1, -1):
            gradients[index][..., 0].add_(delta.sum(1))
            gradients[index][..., 1:].add_(delta.mT @ activations[index])
            if index:
                delta = (delta @ layers[index][..., 1:]).mul_(activations[index] > 0)
