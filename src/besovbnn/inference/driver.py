"""The loop that runs every sampler: warm-up, run length and checkpoints.

Run lengths depend on iteration counts only. The clock decides when a checkpoint is saved and
nothing else, so a seed gives the same draws with any number of threads or interruptions.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from besovbnn.inference import checkpoint
from besovbnn.inference.sampler import Draw, Sampler

POLL_SECONDS = 0.2


class SamplerRun:
    """A sampler, its position in warm-up, and its draws. Each method does one unit of work."""

    constant_attributes = ("stages",)

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.stages = sampler, sampler.list_warmup_stages()
        self.stage_index, self.prepared_index = 0, -1
        self.iteration = 0  # within the stage, or since the last draw
        self.history: list[list[Draw]] = []  # indexed by draw, then by chain

    def prepare_stage(self, samplers: Sequence[Sampler]) -> None:
        """Let the current stage start, now that all `samplers` have reached it."""
        if prepare := self.stages[self.stage_index].prepare:
            prepare(samplers)
        self.prepared_index = self.stage_index

    def advance_warmup(self) -> bool:
        """Run one warm-up iteration. Returns False if warm-up is complete, or must wait."""
        if self.stage_index == len(self.stages):
            return False
        stage = self.stages[self.stage_index]
        if stage.prepare and self.prepared_index < self.stage_index:
            return False
        if stage.run_iteration(self.iteration):
            self.iteration += 1
        else:
            self.stage_index, self.iteration = self.stage_index + 1, 0
        return True

    def advance_sampling(self, draw_count: int, thin: int) -> bool:
        """Run one iteration, and record every `thin`-th. Returns False at `draw_count` draws."""
        if len(self.history) == draw_count:
            return False
        self.sampler.step()
        self.iteration = (self.iteration + 1) % thin
        if self.iteration == 0:
            self.history.append(self.sampler.record_draws())
        return True

    def halve_history(self) -> None:
        """Keep every second draw, ending with the last, and carry over the divergence counts."""
        history = self.history[len(self.history) % 2 :]
        for dropped_draws, kept_draws in zip(history[::2], history[1::2], strict=True):
            for dropped, kept in zip(dropped_draws, kept_draws, strict=True):
                if "divergences" in kept:
                    kept["divergences"] += dropped["divergences"]
        self.history = history[1::2]


class Driver:
    """Runs `samplers` on `thread_count` threads, resuming from `checkpoint_path` if it exists."""

    constant_attributes = ("thread_count", "checkpoint_path", "next_save_time", "draw_count")

    def __init__(
        self,
        samplers: Sequence[Sampler],
        thread_count: int = 1,
        checkpoint_path: Path | None = None,
    ) -> None:
        self.runs = tuple(map(SamplerRun, samplers))
        self.thread_count, self.checkpoint_path = thread_count, checkpoint_path
        self.draw_count = 0
        self.thin = 1
        self.rhat = math.nan  # at the last convergence check, for the status line
        self.next_save_time = math.inf
        if checkpoint_path is not None:
            self.next_save_time = time.monotonic() + checkpoint.SAVE_INTERVAL_SECONDS
            if checkpoint_path.exists():
                checkpoint.restore_state(self, checkpoint.load_checkpoint(checkpoint_path))

    @property
    def samplers(self) -> list[Sampler]:
        """The sampler of each run."""
        return [run.sampler for run in self.runs]

    def warm_up(self) -> None:
        """Run every sampler's warm-up stages."""
        self._advance_all(SamplerRun.advance_warmup)
        while self.runs[0].stage_index < len(self.runs[0].stages):
            for run in self.runs:
                run.prepare_stage(self.samplers)
            self._advance_all(SamplerRun.advance_warmup)

    def sample(self, draw_count: int) -> list[Sequence[Draw]]:
        """Extend the run to `draw_count` draws. Returns them, indexed by chain and then by draw."""
        self.draw_count = draw_count
        self._advance_all(
            partial(SamplerRun.advance_sampling, draw_count=draw_count, thin=self.thin)
        )
        return [chain for run in self.runs for chain in zip(*run.history, strict=True)]

    def double_thinning(self) -> None:
        """Drop every second draw, so that the next call of `sample` doubles the run's length."""
        self.thin *= 2
        for run in self.runs:
            run.halve_history()

    def get_status(self) -> str:
        """Describe the stage that the run is in, and its last R-hat."""
        runs = self.runs
        if not self.draw_count:
            for number, run in enumerate(runs, 1):
                for stage in run.stages[run.stage_index :][:1]:
                    return f"warm-up {number}/{len(runs)}: {stage.name}, iteration {run.iteration}"
            return "warm-up: comparing the chains"
        fraction = np.mean([len(run.history) for run in runs]) / self.draw_count
        rhat = "pending" if math.isnan(self.rhat) else f"{self.rhat:.3f}"
        return f"sampling: {fraction:.0%} of {self.draw_count * self.thin} iterations, R-hat {rhat}"

    def _advance_all(self, advance: Callable[[SamplerRun], bool]) -> None:
        """Call `advance` on each run until it returns False, pausing to save checkpoints."""
        while not self._advance_until_save(advance):
            self._save()

    def _advance_until_save(self, advance: Callable[[SamplerRun], bool]) -> bool:
        """Advance the runs in threads until a save is due. Returns whether all are complete."""
        may_start, must_stop = threading.Event(), threading.Event()

        def advance_run(run: SamplerRun) -> bool:
            may_start.wait()
            while not must_stop.is_set() and advance(run):
                if time.monotonic() >= self.next_save_time:
                    return False
            return True

        futures: list[Future[bool]] = []
        try:
            with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.thread_count) as executor:
                try:
                    futures = [executor.submit(advance_run, run) for run in self.runs]
                    may_start.set()
                    # The timeout lets Python deliver a Ctrl-C that an untimed wait could miss.
                    while wait(futures, POLL_SECONDS, FIRST_EXCEPTION).not_done:
                        if any(future.done() and future.exception() for future in futures):
                            break
                finally:
                    must_stop.set()
                    may_start.set()
        except KeyboardInterrupt:
            if all(future.done() and not future.exception() for future in futures):
                self._save()  # every sampler is between two iterations
            raise
        are_complete = [future.result() for future in futures]  # raises a sampler's exception
        return all(are_complete)

    def _save(self) -> None:
        if self.checkpoint_path is None:
            return
        start_time = time.monotonic()
        checkpoint.save_checkpoint(self.checkpoint_path, checkpoint.capture_state(self))
        min_interval = (time.monotonic() - start_time) / checkpoint.MAX_SAVE_TIME_FRACTION
        self.next_save_time = time.monotonic() + max(checkpoint.SAVE_INTERVAL_SECONDS, min_interval)
