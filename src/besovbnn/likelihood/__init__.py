"""The Gaussian likelihood, and its CPU and CUDA back ends."""
