"""Advance several chains of a fully connected network together.

Each method is written once, for one chain, as coroutines that call their inner loops through
`DenseChain.call`. On the CPU such a call returns at once. On a GPU it suspends the chain with a
request, and the requests of all the chains are executed together.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.sampler import Draw, Stage, create_fixed_stage

type Executor = Callable[[list[Any]], list[Any]]  # maps requests to their results, in order


class ChainStage(NamedTuple):
    """One chain's phase of warm-up: `run_iteration(index)` for each index below `length`."""

    name: str
    length: int
    run_iteration: Callable[[int], Coroutine[Any, Any, None]]


class ChainSampler(Protocol):
    """One chain of a method. Its methods correspond to those of `Sampler`."""

    chain: DenseChain

    def list_warmup_stages(self) -> Sequence[ChainStage]:
        """List the stages, whose names and lengths are the same for every chain of a fit."""

    async def step(self) -> None:
        """Advance by one iteration, without adaptation."""

    async def record_draw(self) -> Draw:
        """Describe the current state."""


def run_coroutines[T](
    coroutines: Iterable[Coroutine[Any, Any, T]], execute: Executor | None = None
) -> list[T]:
    """Return the results of `coroutines`. In each round, `execute` gets all pending requests."""
    tasks = list(coroutines)
    results: list[Any] = [None] * len(tasks)
    replies: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    try:
        while True:
            requests = {}
            for index, reply in replies.items():
                try:
                    requests[index] = tasks[index].send(reply)
                except StopIteration as stop:
                    results[index] = stop.value
            if not requests:
                return results
            assert execute is not None, "a chain with device_kernels needs an executor"
            replies = dict(zip(requests, execute(list(requests.values())), strict=True))
    finally:
        for task in tasks:
            task.close()


class ChainBatch:
    """The `Sampler` whose chains are those of `samplers`. On the CPU it needs no `execute`."""

    constant_attributes = ("execute",)

    def __init__(self, samplers: Iterable[ChainSampler], execute: Executor | None = None) -> None:
        self.samplers, self.execute = tuple(samplers), execute

    def list_warmup_stages(self) -> list[Stage]:
        """Combine the corresponding stages of the chains."""
        stages = zip(*(sampler.list_warmup_stages() for sampler in self.samplers), strict=True)
        return [
            create_fixed_stage(group[0].name, group[0].length, partial(self._warm_up, group))
            for group in stages
        ]

    def _warm_up(self, stages: Sequence[ChainStage], index: int) -> None:
        run_coroutines((stage.run_iteration(index) for stage in stages), self.execute)

    def step(self) -> None:
        """Advance every chain by one iteration."""
        run_coroutines((sampler.step() for sampler in self.samplers), self.execute)

    def record_draws(self) -> list[Draw]:
        """Describe the state of every chain."""
        return run_coroutines((sampler.record_draw() for sampler in self.samplers), self.execute)
