"""Compare besovbnn with NumPyro, BlackJAX, torch and statsmodels, on one core.

    pip install -e '.[peers]'
    python benchmarks/peers.py OUT.json [PART ...]

docs/benchmarks.md describes each part. Exits with 1 if a check of correctness fails.
"""

import os
import sys

if __name__ == "__main__":
    # Before any library sizes its pool of threads.
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ |= {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}

    import llvmlite.binding
    from comparisons import approximate, common, gradient, kernel_regression, posteriors, scaling

    parts = {
        "agreement": posteriors.compare_moments,
        "masks": posteriors.compare_masked_ess,
        "masks_large": posteriors.compare_masked_ess_at_large_n,
        "jumps": posteriors.compare_time_on_jumps,
        "gradient_rates": gradient.compare_gradient_rates,
        "effective_samples": gradient.compare_effective_samples,
        "training": approximate.compare_training,
        "kernel": kernel_regression.compare_cross_validation,
        "commands": scaling.measure_commands,
        "tenfold": scaling.measure_scaling,
        "prediction": scaling.measure_prediction,
    }
    hardware = f"one {llvmlite.binding.get_host_cpu_name()} core"
    sys.exit(common.run_parts(parts, hardware, *sys.argv[1:]))
