"""Compare the Gaussian process with scikit-learn's, and check its bands under its own prior."""

import argparse
from functools import partial

import numpy as np
from comparisons.common import JUMPS, NOISE_SD, measure_time, simulate_data
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import besovbnn as bb

NU = 1.5


def fit_reference(x, y, amplitude=1.0, length_scale=1.0, **options):
    kernel = ConstantKernel(amplitude**2) * Matern(length_scale, nu=NU)
    return GaussianProcessRegressor(kernel, alpha=NOISE_SD**2, **options).fit(x, y)


def measure_agreement(target):
    """Compare the posteriors at n = 1024, under the hyperparameters that our search finds."""
    x, y, _ = simulate_data(target, 1024)
    points, fit = simulate_data(target, 1000)[0], bb.fit_gaussian_process(x, y, NOISE_SD, nu=NU)
    reference = fit_reference(x, y, *fit.kernel[1:], optimizer=None)
    mean, sd = reference.predict(points, return_std=True)
    print(
        f"n = 1024: largest difference {np.abs(fit.predict(points) - mean).max():.0e} in the mean, "
        f"{np.abs(fit.predict_sd(points) - sd).max():.0e} in the sd, and "
        f"{abs(fit.log_evidence - reference.log_marginal_likelihood_value_):.0e} in the evidence"
    )


def measure_speed(target):
    """Time the search for the amplitude and the length scale at n = 4096."""
    x, y, _ = simulate_data(target, 4096)
    fit, seconds = measure_time(partial(bb.fit_gaussian_process, x, y, NOISE_SD, nu=NU))
    reference, reference_seconds = measure_time(partial(fit_reference, x, y))
    print(
        f"n = 4096: {seconds:.3f} s against {reference_seconds:.0f} s, a ratio of "
        f"{reference_seconds / seconds:.0f}; log evidence {fit.log_evidence:.3f} against "
        f"{reference.log_marginal_likelihood_value_:.3f}"
    )


def measure_scaling(target):
    """Time the default search, over all three orders, on large samples."""
    for f0, n in [(target, 2**20), (bb.wavelet_target(bb.Besov(2, dim=2)), 1024)]:
        data = simulate_data(f0, n)[:2]
        _, seconds = measure_time(partial(bb.fit_gaussian_process, *data, NOISE_SD))
        print(f"d = {f0.dim}, n = {n}: {seconds:.1f} s")


def measure_coverage(_, data_set_count=400, n=256):
    """Count how often the 95% bands at 100 points hold an f0 that is drawn from the prior."""
    rng, coverages = np.random.default_rng(0), {"known": [], "estimated": []}
    known = {"nu": NU, "amplitude": 1.0, "length_scale": 0.1}
    for seed in range(data_set_count):
        x = rng.random((n + 100, 1))
        covariance = Matern(known["length_scale"], nu=NU)(x) + 1e-10 * np.eye(len(x))
        f0, truth = np.split(np.linalg.cholesky(covariance) @ rng.standard_normal(len(x)), [n])
        y = rng.normal(f0, NOISE_SD)
        for name, options in [("known", known), ("estimated", {"nu": NU})]:
            fit = bb.fit_gaussian_process(x[:n], y, NOISE_SD, **options)
            low, high, band_low, band_high = fit.compute_bands(x[n:], draws=500, seed=seed)
            is_in_band = (band_low <= truth) & (truth <= band_high)
            coverages[name].append([np.mean((low <= truth) & (truth <= high)), is_in_band.all()])
    for name, values in coverages.items():
        means, errors = np.mean(values, axis=0), np.std(values, axis=0) / data_set_count**0.5
        print(
            f"{name} hyperparameters: pointwise {means[0]:.3f} (se {errors[0]:.3f}), "
            f"simultaneous {means[1]:.3f} (se {errors[1]:.3f})"
        )


PARTS = {
    "agreement": measure_agreement,
    "speed": measure_speed,
    "scaling": measure_scaling,
    "coverage": measure_coverage,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="default: all")
    names, target = parser.parse_args().parts or PARTS, bb.wavelet_target(JUMPS)
    bb.fit_gaussian_process(*simulate_data(target, 64)[:2], NOISE_SD)  # compile
    for name in names:
        PARTS[name](target)


if __name__ == "__main__":
    main()
