"""Time cross-validated local linear regression on large samples."""

from functools import partial

from comparisons.common import JUMPS, measure_time, simulate_data

import besovbnn as bb


def main():
    jumps, surface = bb.wavelet_target(JUMPS), bb.wavelet_target(bb.Besov(2, dim=2))
    bb.kernel_regression(*simulate_data(jumps, 512)[:2])  # compile
    for target, n in [(jumps, 2**20), (surface, 2**20), (bb.embedded_target(surface, 10), 2**12)]:
        _, seconds = measure_time(partial(bb.kernel_regression, *simulate_data(target, n)[:2]))
        print(f"{target.name}, d = {target.dim}, n = {n}: {seconds:.1f} s")


if __name__ == "__main__":
    main()
