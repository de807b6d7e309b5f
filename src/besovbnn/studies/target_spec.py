"""The [targets] tables of a study: picklable specifications of the true regression functions."""

from __future__ import annotations

import functools
from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from besovbnn import targets
from besovbnn.encoding import Record, to_plain_data
from besovbnn.studies import schema
from besovbnn.studies.schema import UniqueList, validate_with
from besovbnn.studies.user_code import UserFunction
from besovbnn.targets import Target
from besovbnn.targets.smoothness import verify_space
from besovbnn.theory.spaces import MAX_DIM
from besovbnn.validation import validate_choice, validate_finite, validate_integer

FINGERPRINT_POINT_COUNT = 2**16


class TargetConfig(schema.Table):
    """The keys of every target: `embed` is the ambient dimension, as in `embedded_target`."""

    embed: schema.Dimension | None = None
    coordinates: UniqueList[schema.NonNegativeInt] | None = None
    oblique: schema.Boolean = False

    @abstractmethod
    def build_intrinsic_target(self, label: str, seed: int) -> Target:
        """Build the target before it is embedded."""


class ClassicalTargetConfig(TargetConfig):
    """The arguments of `classical_target`."""

    classical: Annotated[str, validate_with(validate_choice, targets.CLASSICAL)]
    standardise: schema.Boolean = True

    def build_intrinsic_target(self, label: str, seed: int) -> Target:
        return targets.classical_target(self.classical, standardise=self.standardise)


class FunctionTargetConfig(TargetConfig, schema.SpaceConfig):
    """The arguments of `function_target`. The space is optional."""

    function: Any
    standardise: schema.Boolean = False
    sup_norm: schema.PositiveFloat | None = None

    def build_intrinsic_target(self, label: str, seed: int) -> Target:
        space = self.build_space() if self.model_fields_set & {"s", "p", "q"} else None
        options = self.model_dump(include={"standardise", "sup_norm"})
        return targets.function_target(self.function, self.get_dim(), space, label, **options)


class WaveletTargetConfig(TargetConfig, schema.SpaceConfig):
    """The arguments of `wavelet_target`. Each of `seeds` gives an independent random function."""

    seeds: UniqueList[schema.NonNegativeInt] = (0,)
    kind: Annotated[str, validate_with(validate_choice, targets.KINDS)] | None = None
    singularities: schema.PositiveInt | None = None
    levels: schema.PositiveInt | None = None
    wavelet: str | None = None

    def build_intrinsic_target(self, label: str, seed: int) -> Target:
        keys = {"kind", "singularities", "levels", "wavelet"}
        options = self.model_dump(include=keys, exclude_none=True)
        return targets.wavelet_target(self.build_space(), seed, **options)


_FAMILIES: dict[str, type[TargetConfig]] = {
    "classical": ClassicalTargetConfig,
    "function": FunctionTargetConfig,
    "wavelet": WaveletTargetConfig,
}


@dataclass(frozen=True)
class TargetSpec:
    """One entry of [targets], from which any worker builds the same function.

    `recipe` is the table as written, without `seeds` and with the fingerprint of a user's
    `function`. Cell keys hash it, so it must change whenever the target does.
    """

    label: str
    recipe: Record = field(hash=False)
    config: TargetConfig = field(compare=False)
    seeds: tuple[int, ...] = (0,)
    function: UserFunction | None = field(default=None, compare=False)

    def build(self, seed: int) -> Target:
        """Build the target for one of `seeds`. The most recent targets are cached."""
        return _build_target(self, seed)

    @functools.cached_property
    def smoothness(self) -> Record | None:
        """The result of `verify_space` for the first seed."""
        return verify_space(self.build(self.seeds[0]))


@functools.lru_cache(maxsize=8)
def _build_target(spec: TargetSpec, seed: int) -> Target:
    config = spec.config
    target = config.build_intrinsic_target(spec.label, seed)
    if config.embed is not None:
        dim = validate_integer("embed", config.embed, target.dim, MAX_DIM)
        return targets.embedded_target(target, dim, config.coordinates, oblique=config.oblique)
    if config.coordinates is not None:
        raise ValueError("coordinates needs embed, the dimension to choose them from")
    if config.oblique:
        raise ValueError("oblique needs embed, the dimension of the directions")
    return target


def parse_target_spec(label: str, table: Record, directory: Path) -> TargetSpec:
    """Validate one [targets.LABEL] table by building it. Files are relative to `directory`."""
    if isinstance(target := table.get("function"), Target):
        table = _extract_settings(target) | table | {"function": target.intrinsic}
    family = next((key for key in ("classical", "function") if key in table), "wavelet")
    config = schema.parse_variant(table, _FAMILIES, family, f"a {family} target")
    recipe = {key: value for key, value in table.items() if key != "seeds"}
    function = None
    if isinstance(config, FunctionTargetConfig):
        function = UserFunction.load_function(config.function, directory)
        # The source alone would miss a changed closure, global variable or data file.
        points = targets.sample_design("uniform", FINGERPRINT_POINT_COUNT, config.get_dim(), 0)
        values = validate_finite("the function's value", function(points))
        fingerprint = function.compute_fingerprint(values.tobytes())
        recipe |= {"function": function.name, "fingerprint": fingerprint}
        config = config.model_copy(update={"function": function})
    seeds = config.seeds if isinstance(config, WaveletTargetConfig) else (0,)
    spec = TargetSpec(label, to_plain_data(recipe), config, seeds, function)
    spec.build(seeds[0])
    return spec


def _extract_settings(target: Target) -> Record:
    """Return the table keys that reproduce the space, bound and embedding of `target`."""
    settings: Record = {"dim": target.intrinsic.dim, "sup_norm": target.sup_norm}
    if target.coordinates is not None:
        settings |= {"embed": target.dim, "coordinates": target.coordinates}
    if target.directions is not None:
        settings |= {"embed": target.dim, "oblique": True}
    return settings | (vars(target.space) if target.space else {})
