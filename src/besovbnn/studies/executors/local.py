"""Evaluate cells on this machine, in the calling process or in loky worker processes.

Each GPU is visible to one worker. Cells that prefer a GPU wait for such a worker, so the device of
a cell, and hence its result, does not depend on the number of workers.
"""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.likelihood.devices", "loky"]

import contextlib
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from multiprocessing.connection import Connection
from pathlib import Path

import loky

from besovbnn.encoding import Record
from besovbnn.likelihood.devices import DEVICES, list_usable_gpus, validate_device
from besovbnn.numerics.cores import count_available_cores
from besovbnn.studies import versions
from besovbnn.studies.cell import Cell, evaluate_cell
from besovbnn.studies.resources import StatusCallback, create_resources
from besovbnn.validation import validate_choice, validate_integer

STATUS_POLL_SECONDS = 0.25
# loky restarts a worker whose memory grows by 300 MB, which importing torch or compiling can cause.
_WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}

_parent_connection: Connection  # set in worker processes only


def validate_local_options(device: str, workers: int | None) -> None:
    """Raise ValueError unless this machine can use `device` with `workers` processes."""
    if workers is not None:
        validate_integer("workers", workers)
    # validate_device names the cause, but on success it would keep a CUDA context in this process.
    if validate_choice("device", device, DEVICES) == "cuda" and not list_usable_gpus():
        validate_device(device)


def list_gpu_identifiers() -> list[str]:
    """Return, for each usable GPU, the value of CUDA_VISIBLE_DEVICES that selects it alone."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[i].strip() if visible else str(i) for i in list_usable_gpus()]


def run_locally(
    cells: Sequence[Cell],
    device: str,
    workers: int | None,
    checkpoint_root: Path | None = None,
    report_status: StatusCallback | None = None,
) -> Generator[Record]:
    """Start `cells` in order in at most `workers` processes, and yield each record on completion.

    Each cell saves its checkpoints in `checkpoint_root / key`, and calls `report_status` while it
    runs. Raises ChildProcessError if a worker process dies.
    """
    core_count, versions_digest = count_available_cores(), versions.compute_versions_digest()
    workers = workers or core_count
    queues = {"cpu": deque[Cell](), "gpu": deque[Cell]()}
    gpus = list_gpu_identifiers() if any(cell.prefers_gpu(device) for cell in cells) else []
    for cell in cells:
        queues["gpu" if gpus and cell.prefers_gpu(device) else "cpu"].append(cell)
    gpus = gpus[: min(workers, len(queues["gpu"]))]
    cpu_worker_count = min(workers - len(gpus), len(queues["cpu"]))

    def select_cell_device(cell: Cell) -> str:
        is_gpu_allowed = gpus or device == "cuda"  # "cuda" never falls back
        return device if is_gpu_allowed and cell.prefers_gpu(device) else "cpu"

    if not gpus and cpu_worker_count <= 1:
        for cell in cells:
            resources = create_resources(
                cell.key, select_cell_device(cell), core_count, checkpoint_root, report_status
            )
            yield evaluate_cell(cell, resources, versions_digest)
        return

    parent_end, worker_end = multiprocessing.Pipe()
    gpu_pools = [_create_pool(1, worker_end, CUDA_VISIBLE_DEVICES=gpu) for gpu in gpus]
    cpu_pools = [_create_pool(cpu_worker_count, worker_end)] if cpu_worker_count else []
    running: dict[Future[Record], loky.ProcessPoolExecutor] = {}

    def submit_next_cell(pool: loky.ProcessPoolExecutor) -> None:
        if pool in gpu_pools and queues["gpu"]:
            cell, concurrency = queues["gpu"].popleft(), len(gpus)
        elif queues["cpu"]:
            cell, concurrency = queues["cpu"].popleft(), len(gpus) + cpu_worker_count
        else:
            return
        threads, send_status = max(1, core_count // concurrency), report_status and _send_status
        resources = create_resources(
            cell.key, select_cell_device(cell), threads, checkpoint_root, send_status
        )
        running[pool.submit(evaluate_cell, cell, resources, versions_digest)] = pool

    try:
        for pool in gpu_pools + cpu_pools * cpu_worker_count:
            submit_next_cell(pool)
        while running:
            finished, _ = wait(running, STATUS_POLL_SECONDS, FIRST_COMPLETED)
            while report_status and parent_end.poll():
                report_status(*parent_end.recv())
            for future in finished:
                yield future.result()
                submit_next_cell(running.pop(future))
    except BrokenExecutor:
        raise ChildProcessError(
            "a worker died, possibly for lack of memory. Finished cells are stored: "
            "run the study again, with fewer workers if the error repeats"
        ) from None
    finally:
        for pool in gpu_pools + cpu_pools:
            pool.shutdown(kill_workers=bool(running))
        parent_end.close()
        worker_end.close()


def _create_pool(size: int, connection: Connection, **environment: str) -> loky.ProcessPoolExecutor:
    """Return a pool of `size` workers. loky, unlike multiprocessing, does not rerun `__main__`."""
    environment |= _WORKER_ENVIRONMENT
    return loky.ProcessPoolExecutor(
        size, initializer=_initialise_worker, initargs=(connection,), env=environment
    )


def _initialise_worker(connection: Connection) -> None:
    """Leave Ctrl-C to the parent process, and start a thread that exits if the parent dies."""
    global _parent_connection
    _parent_connection = connection
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    # The parent never writes, so the connection becomes readable only when its end is closed.
    with contextlib.suppress(OSError):
        _parent_connection.poll(None)
    os._exit(0)


def _send_status(key: str, status: str) -> None:
    _parent_connection.send((key, status))
