"""The random numbers that a loop on the GPU uses, as arrays."""

import torch
import triton
import triton.language as tl

from besovbnn.likelihood.dense.triton_random import draw_normal, draw_uniform


@triton.jit
def tabulate_random_numbers(seed, uniforms, normals, STEPS: tl.constexpr, SIZE: tl.constexpr):
    steps, indices = tl.arange(0, STEPS)[:, None], tl.arange(0, SIZE)[None, :]
    seeds, offsets = tl.load(seed) + 0 * steps, steps * SIZE + indices
    tl.store(uniforms + offsets, draw_uniform(seeds, steps, indices))
    tl.store(normals + offsets, draw_normal(seeds, steps, indices))


def get_random_numbers(seed, step_count, size, device):
    """Return the uniform and the normal numbers of a loop, each of shape (step, index)."""
    sizes = triton.next_power_of_2(step_count), triton.next_power_of_2(size)
    numbers = torch.empty((2, *sizes), dtype=torch.float64, device=device)
    tabulate_random_numbers[(1,)](torch.tensor([seed], device=device), *numbers, *sizes)
    return numbers.cpu().numpy()[:, :, :size]
