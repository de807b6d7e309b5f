"""Cross-validated local linear regression, against statsmodels."""

import warnings
from functools import partial

import numpy as np
from statsmodels.nonparametric.kernel_regression import KernelReg

import besovbnn as bb
from comparisons.common import JUMPS, SEED, make_smooth_target, measure_time, simulate_data


def compare_cross_validation():
    """Both bandwidths are scored by statsmodels' own leave-one-out error."""
    warnings.simplefilter("ignore", FutureWarning)
    _, compile_seconds = measure_time(
        partial(bb.kernel_regression, *simulate_data(make_smooth_target(1), 512)[:2])
    )
    for target in (make_smooth_target(1), bb.wavelet_target(JUMPS, seed=SEED)):
        x, y, _ = simulate_data(target, 4096)
        fitted, besovbnn_seconds = measure_time(partial(bb.kernel_regression, x, y))
        peer, seconds = measure_time(partial(KernelReg, y, x, "c", "ll"))
        scores = [np.ravel(peer.cv_loo(h, peer.est["ll"]))[0] for h in (fitted.bandwidth, peer.bw)]
        yield {
            "target": target.name,
            "ours": {
                "seconds": besovbnn_seconds,
                "score": scores[0],
                "compile_seconds": compile_seconds,
            },
            "statsmodels": {"seconds": seconds, "score": scores[1]},
            "ratio": seconds / besovbnn_seconds,
            "passed": scores[0] <= scores[1] * (1 + 1e-8),
        }
