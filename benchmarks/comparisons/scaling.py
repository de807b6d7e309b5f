"""Time and peak memory, as a job grows tenfold and through the command line. Linux only."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import besovbnn as bb
from comparisons.common import NOISE_SD, make_smooth_target, measure_time, simulate_data

# At this effort no run doubles, so the sizes determine the work.
FITS = {
    "exact": {"dim": 1, "prior": bb.Adaptive(), "effort": 0.002},
    "nuts": {"dim": 8, "prior": bb.Gaussian(2, 32), "effort": 0.002, "warmup": 20, "steps": 15},
    "vi": {"dim": 8, "prior": bb.Gaussian(2, 32), "steps": 5000},
}
BASE_SIZES = {"n": 1024, "chains": 4, "draws": 100}
COMMANDS = (
    "--help",
    "run smoke --workers 1 --out study",
    "run smoke --workers 1 --out study",  # with nothing left to compute
    "plot study",
    "check relaxed",
    "smoothness --s 1",
    "approximate --s 1",
    "fit small.csv --target y --method vi --out small",
    "fit large.csv --target y --method vi --out large",
)


def _read_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure_job(prepare, *arguments):
    job = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the record of this process's peak
    before = _read_megabytes("VmRSS")
    result, seconds = measure_time(job)
    metrics = {"seconds": seconds, "peak_mb": _read_megabytes("VmHWM") - before}
    return metrics | ({"result_mb": result.nbytes / 2**20} if hasattr(result, "nbytes") else {})


def _measure_in_subprocess(prepare, *arguments):
    """Measure, in a new process, the time and added memory of the job that `prepare` returns."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure_job, (prepare, *arguments))


def _prepare_fit(method, sizes):
    settings = FITS[method] | sizes | {"noise_sd": NOISE_SD, "method": method, "threads": 1}
    x, y, _ = simulate_data(make_smooth_target(settings.pop("dim")), settings.pop("n"))
    bb.fit(x[:64], y[:64], **settings | {"chains": 1, "draws": 8})  # loads the compiled code
    return partial(bb.fit, x, y, device="cpu", **settings)


def _prepare_study(cells):
    def run_study(replicates):
        study = {"name": "cells", "sizes": [256], "replicates": replicates}
        study |= {"targets": {"smooth": {"s": 2}}, "methods": {"wavelet": {}}}
        with tempfile.TemporaryDirectory() as directory:
            bb.run_study(study, directory, workers=1, progress=False)

    run_study(1)
    return partial(run_study, cells)


def measure_scaling():
    """Measure a base job, and the same with ten times the rows, chains, draws or cells."""
    for method in FITS:
        scaled = {name: BASE_SIZES | {name: 10 * size} for name, size in BASE_SIZES.items()}
        jobs = {"usual": BASE_SIZES} | scaled
        yield {"job": method} | {
            name: _measure_in_subprocess(_prepare_fit, method, sizes)
            for name, sizes in jobs.items()
        }
    yield {
        "job": "study",
        "usual": _measure_in_subprocess(_prepare_study, 100),
        "cells": _measure_in_subprocess(_prepare_study, 1000),
    }


def _prepare_prediction(method, draws):
    posterior = _prepare_fit(method, {"n": 256, "chains": 1, "draws": draws})()
    x = np.random.default_rng(0).random((2**20, posterior.networks.dim))
    posterior.predict(x[:4096])
    return partial(posterior.predict, x)


def measure_prediction():
    """Measure `predict` at 2^20 points."""
    for method in ("exact", "vi"):
        for draws in (8, 32):
            yield {"method": method, "draws": draws} | _measure_in_subprocess(
                _prepare_prediction, method, draws
            )


def measure_commands():
    """Time each command in a new process. CPU time includes its workers'."""
    with tempfile.TemporaryDirectory() as directory:
        for name, n in {"small": 2**8, "large": 2**12}.items():
            rows = np.column_stack(simulate_data(make_smooth_target(1), n)[:2])
            np.savetxt(
                Path(directory, f"{name}.csv"), rows, delimiter=",", header="x,y", comments=""
            )
        for command in COMMANDS:
            start, line = time.perf_counter(), [sys.executable, "-m", "besovbnn", *command.split()]
            process = subprocess.Popen(line, cwd=directory, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            yield {
                "command": command,
                "seconds": usage.ru_utime + usage.ru_stime,
                "wall_seconds": time.perf_counter() - start,
                "status": os.waitstatus_to_exitcode(status),
            }
