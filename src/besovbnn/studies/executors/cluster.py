"""Evaluate cells on a Dask cluster. Records return to the client, so workers need no disk."""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.likelihood.devices", "cloudpickle", "filelock"]

import contextlib
import logging
import os
import tempfile
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle
import filelock

from besovbnn.encoding import Record
from besovbnn.likelihood.devices import validate_device
from besovbnn.studies import versions
from besovbnn.studies.cell import Cell, check_versions_digest, evaluate_cell
from besovbnn.studies.resources import StatusCallback, create_resources

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def connect_to_scheduler(address: str, device: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, after checking its current workers."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("scheduler needs Dask: pip install 'besovbnn[cluster]'") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"scheduler: cannot reach {address} ({error})") from None
    with client:
        errors = client.run(
            _check_worker, versions.compute_versions_digest(), device, on_error="return"
        )
        for worker, worker_error in errors.items():
            if worker_error is not None:
                raise ValueError(f"scheduler: cannot use the worker at {worker}: {worker_error}")
        if not errors:
            logging.getLogger(__name__).warning("%s has no workers yet: waiting for one", address)
        yield client


def _check_worker(client_version: str, device: str) -> None:
    check_versions_digest(client_version)
    if device == "cuda":
        validate_device(device)


def run_on_cluster(
    client: Client,
    cells: Sequence[Cell],
    device: str,
    checkpoint_root: Path,
    report_status: StatusCallback | None,
) -> Generator[Record]:
    """Start `cells` in order, and yield each record on completion, as `run_locally` does.

    Dask reassigns the running cells of a dead worker. Raises ConnectionError at the end if it lost
    cells nevertheless, and ValueError if a cell cannot be deserialised.
    """
    from distributed import KilledWorker, as_completed

    run_id = uuid.uuid4().hex
    if report_status:
        client.subscribe_topic(run_id, lambda event: report_status(*event[1]))
    arguments = (
        device,
        checkpoint_root.resolve(),
        report_status and run_id,
        versions.compute_versions_digest(),
    )
    futures = as_completed(loop=client.loop)
    for index, cell in enumerate(cells):
        # The scheduler unpickles task arguments. Bytes spare it the import of a user's modules.
        payload, key = cloudpickle.dumps(cell), f"cell-{run_id}{cell.key}"
        futures.add(client.submit(_evaluate_payload, payload, *arguments, key=key, priority=-index))
    lost_causes = []
    for future in futures:
        try:
            record = future.result()
        except (KilledWorker, CancelledError, OSError) as error:
            lost_causes.append(type(error).__name__)
        except Exception as error:  # `evaluate` catches the exceptions of the cell itself
            raise ValueError(
                f"scheduler: the cluster cannot load a cell ({error!r}). Install besovbnn on the "
                "scheduler and the workers, and the modules that your functions use on the workers"
            ) from None
        else:
            future.release()  # otherwise Dask recomputes the record if its worker dies
            yield record
    if lost_causes:
        raise ConnectionError(
            f"scheduler: the cluster lost {len(lost_causes)} cell(s) ({lost_causes[0]}). "
            "Finished cells are stored: run the study again"
        )


def _evaluate_payload(
    payload: bytes, device: str, checkpoint_root: Path, topic: str | None, client_version: str
) -> Record:
    """Evaluate a pickled cell on a Dask worker, and publish its statuses on `topic`."""
    from distributed import get_worker

    cell, worker = cloudpickle.loads(payload), get_worker()
    prefers_gpu = cell.prefers_gpu(device)
    resources = create_resources(
        cell.key,
        device if prefers_gpu else "cpu",
        1,
        checkpoint_root if os.access(checkpoint_root, os.W_OK) else None,
        (lambda *message: worker.log_event(topic, message)) if topic else None,
    )
    with _lock_gpu() if prefers_gpu else contextlib.nullcontext():
        return evaluate_cell(cell, resources, client_version)


@contextlib.contextmanager
def _lock_gpu() -> Iterator[None]:
    """Hold this worker's GPU, if it has a usable one, against the other workers of its host."""
    import torch

    from besovbnn.likelihood.gpu_probe import diagnose_gpu

    with contextlib.ExitStack() as stack:
        if torch.cuda.is_available():
            # The index would not identify the GPU: SLURM numbers the GPUs of each job from 0.
            gpu_uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
            path = Path(tempfile.gettempdir(), f"besovbnn-{gpu_uuid}.lock")
            stack.enter_context(filelock.FileLock(path, mode=0o666))
            stack.callback(torch.cuda.empty_cache)
            if diagnose_gpu():  # the cell will not use the GPU, so other workers need not wait
                stack.close()
        yield
