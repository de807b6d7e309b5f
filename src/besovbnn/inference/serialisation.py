"""The file format of a posterior, which docs/fitting.md describes.

Version 2 adds the optional arrays `x_observed` and `y_observed` to version 1. Version 3 names
the convergence rule, which is the lenient one in earlier versions.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from besovbnn.files import write_atomically
from besovbnn.inference.diagnostics import RULES, Diagnostics
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.inference.registry import PRIORS, Prior
from besovbnn.priors.continuous import Custom
from besovbnn.validation import validate_choice

if TYPE_CHECKING:
    from besovbnn.inference.posterior import Posterior

FORMAT = "besovbnn posterior"
VERSION = 3
NETWORK_DTYPES = {"nodes": "i8", "degree": "i8", "rectified": "?", "parent": "i8", "weight": "f8"}
DIAGNOSTIC_ARRAYS = ("rhat_f", "ess_f")
DATA_ARRAYS = ("x_observed", "y_observed")
FIT_FIELDS = ("noise_sd", "method", "device", "run")


def write_posterior(posterior: Posterior, path: Path) -> None:
    """Write a NumPy archive to `path` atomically."""
    diagnostics = asdict(posterior.diagnostics)
    arrays = {name: diagnostics.pop(name) for name in DIAGNOSTIC_ARRAYS}
    arrays |= {name: getattr(posterior.networks, name) for name in NETWORK_DTYPES}
    arrays |= {f"stats.{name}": values for name, values in posterior.stats.items()}
    if posterior.y_observed is not None:
        arrays |= {name: getattr(posterior, name) for name in DATA_ARRAYS}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "dim": posterior.networks.dim,
        "prior": [type(posterior.prior).__name__, _get_prior_arguments(posterior.prior)],
        "diagnostics": diagnostics,
        "fit": {name: getattr(posterior, name) for name in FIT_FIELDS},
    }
    with write_atomically(path) as file:
        np.savez_compressed(file, allow_pickle=False, header=json.dumps(header), **arrays)


def _get_prior_arguments(prior: Prior) -> dict[str, Any]:
    if isinstance(prior, Custom):
        name = prior.g if isinstance(prior.g, str) else str(prior.density)
        return {"depth": prior.depth, "width": prior.width, "g": name}
    return asdict(prior)


def read_posterior_fields(path: Path) -> dict[str, Any]:
    """Read the arguments of `Posterior`. Raises ValueError, naming `path`, if it is damaged."""
    with path.open("rb") as file:
        try:
            return _parse_archive(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a readable posterior: {error}") from None


def _parse_archive(archive: Any) -> dict[str, Any]:
    header = json.loads(archive["header"].item())
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] not in range(1, VERSION + 1):
        raise ValueError(f"it has format version {header['version']}, so upgrade besovbnn")
    arrays = {name: archive[name].astype(dtype).ravel() for name, dtype in NETWORK_DTYPES.items()}
    networks = NetworkDraws(int(header["dim"]), **arrays)
    stats = {name[6:]: archive[name] for name in archive if name.startswith("stats.")}
    if stats["log_likelihood"].size != len(networks):
        raise ValueError("its statistics do not match its draws")
    prior_name, prior_arguments = header["prior"]
    diagnostics = {name: archive[name] for name in DIAGNOSTIC_ARRAYS} | header["diagnostics"]
    if header["version"] < 3:
        diagnostics["rule"] = "lenient"
    validate_choice("its convergence rule", diagnostics["rule"], RULES)
    return {
        "networks": networks,
        "stats": stats,
        "diagnostics": Diagnostics(**diagnostics),
        "prior": PRIORS[prior_name](**prior_arguments),
        **{name: header["fit"][name] for name in FIT_FIELDS},
        **{name: archive.get(name) for name in DATA_ARRAYS},
    }
