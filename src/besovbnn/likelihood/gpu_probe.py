"""Test whether a CUDA GPU can run the likelihood kernels, by running them.

`torch.cuda.is_available()` only shows that a driver and a GPU exist. Run as a script, this module
prints the indices of the usable GPUs as a JSON list.
"""

from __future__ import annotations

import importlib.util

import torch

MIN_FREE_BYTES = 2**28  # working memory that a job needs in addition to its own arrays


def get_free_bytes() -> int:
    """Return the free memory of the current GPU, including unused blocks in torch's cache."""
    cached_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + cached_bytes


def run_triton_kernel(device: str) -> None:
    """Compile and run the prediction kernel on a small input."""
    from besovbnn.likelihood.sparse import node_table, triton_kernels

    x = torch.ones((2, 16), dtype=torch.float64, device=device)
    table = x.new_ones((2, node_table.INPUTS + len(x)))
    triton_kernels.sum_rows(table, x, x[:0]).cpu()


def run_torch_kernel(device: str) -> None:
    """Run one of torch's precompiled kernels, and wait for its result."""
    torch.ones(2, dtype=torch.float64, device=device).sum().item()


def diagnose_gpu(required_bytes: int = 0) -> str | None:
    """Return why torch's current GPU cannot run a job of `required_bytes`, or None if it can."""
    if not torch.cuda.is_available() or torch.version.cuda is None:  # None in a ROCm build
        return "torch finds no CUDA GPU"
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed (torch includes it on Linux only)"
    # Drivers and compilers report failures with many exception types, so catch them all.
    try:
        run_torch_kernel("cuda")
    except Exception as error:
        major, minor = torch.cuda.get_device_capability()
        return (
            f"torch cannot run a kernel on {torch.cuda.get_device_name()} (it is sm_{major}{minor},"
            f" and torch is built for {', '.join(torch.cuda.get_arch_list())}): {error}"
        )
    free_bytes, required_bytes = get_free_bytes(), required_bytes + MIN_FREE_BYTES
    if free_bytes < required_bytes:
        return (
            f"the GPU has {free_bytes >> 20} MiB of free memory, "
            f"and the job needs {required_bytes >> 20} MiB"
        )
    try:
        run_triton_kernel("cuda")
    except Exception as error:
        return f"Triton cannot run a kernel (it needs a C compiler and Python's headers): {error}"
    return None


def probe_visible_gpus() -> list[int]:
    """Return the indices of the usable GPUs. This creates a CUDA context on every visible GPU."""
    usable_indices = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        try:
            torch.cuda.set_device(index)
        except RuntimeError:  # out of memory, or in exclusive use by another process
            continue
        if diagnose_gpu() is None:
            usable_indices.append(index)
    return usable_indices


if __name__ == "__main__":
    print(probe_visible_gpus())
