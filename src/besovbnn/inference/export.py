"""Export of a posterior to ArviZ."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from besovbnn.numerics.arrays import Array

if TYPE_CHECKING:
    from xarray import DataTree

    from besovbnn.inference.posterior import Posterior

DEFAULT_POINT_COUNT = 100
MAX_POINTWISE_VALUES = 2**26  # chains x draws x rows of the pointwise log-likelihood: 512 MiB
SAMPLE_DIMS = ("chain", "draw")


def generate_default_points(dim: int) -> Array:
    """Generate Halton points in the unit cube, sorted by their first coordinate."""
    from scipy.stats import qmc

    points = qmc.Halton(dim, rng=0).random(DEFAULT_POINT_COUNT)
    return points[points[:, 0].argsort()]


def build_data_tree(posterior: Posterior, x: Array) -> DataTree:
    """Build the groups that `Posterior.to_arviz` documents, with f at x, of shape (point, d)."""
    from xarray import Dataset, DataTree

    stats, shape = dict(posterior.stats), posterior.stats["log_likelihood"].shape
    groups: dict[str, dict[str, Any]] = {
        "posterior": {"f": ((*SAMPLE_DIMS, "point"), posterior.predict(x))}
    }
    data_groups = {"constant_data": Dataset({"x": (("point", "feature"), x)})}
    rows, y = posterior.x_observed, posterior.y_observed
    if rows is None or y is None or len(posterior.networks) * len(y) > MAX_POINTWISE_VALUES:
        # Without a pointwise group, ArviZ would read the total as that of a single observation.
        stats["total_log_likelihood"] = stats.pop("log_likelihood")
    else:
        pointwise = posterior.predictive(rows).compute_draw_log_densities(y)
        groups["log_likelihood"] = {"y": ((*SAMPLE_DIMS, "row"), pointwise.reshape(*shape, -1))}
        data_groups["observed_data"] = Dataset({"y": ("row", y)})
    if "divergences" in stats:
        stats["diverging"] = stats["divergences"] > 0
    for name, values in stats.items():
        group = "posterior" if name in ("noise_sd", "complexity") else "sample_stats"
        dims = (*SAMPLE_DIMS, "layer") if name == "used_units" else SAMPLE_DIMS
        groups.setdefault(group, {})[name] = (dims, values)
    coords = dict(zip(SAMPLE_DIMS, map(range, shape), strict=True))
    attrs = {
        "method": posterior.method,
        "accuracy": posterior.accuracy,
        "prior": repr(posterior.prior),
    }
    datasets = {name: Dataset(variables, coords, attrs) for name, variables in groups.items()}
    return DataTree.from_dict(datasets | data_groups)
