"""The pydantic base model and the field types of study files.

Scalars go through the validators of the Python API. A study file therefore gets the same messages,
accepts NumPy numbers, and never has a string or a boolean coerced to a number.
"""

from __future__ import annotations

import functools
import inspect
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)

from besovbnn.encoding import Record
from besovbnn.theory.spaces import MAX_DIM, Besov
from besovbnn.validation import validate_choice, validate_integer, validate_positive

MAX_LABEL_LENGTH = 60
_CONTROL_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}  # Unicode controls, surrogates and line separators


def validate_with(validator: Callable[..., object], *arguments: object) -> BeforeValidator:
    """Adapt `validator(field_name, value, *arguments)` for use in `Annotated`."""
    return BeforeValidator(lambda value, info: validator(info.field_name, value, *arguments))


def _validate_boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return value


def _validate_exponent(name: str, value: object) -> float:
    """Accept the string "inf" too, which is how a manifest stores infinity."""
    return validate_positive(name, math.inf if value == "inf" else value, infinite=True)


def _validate_list(name: str, value: object) -> list[object]:
    if not isinstance(value, list | tuple | range | np.ndarray) or len(value) == 0:
        raise ValueError(f"{name} must be a list of at least one number, not {value!r}")
    return list(value)


def _validate_smoothness(name: str, value: object) -> float | tuple[float, ...]:
    if isinstance(value, list | tuple):
        return tuple(validate_positive(name, entry) for entry in _validate_list(name, value))
    return validate_positive(name, value)


def _reject_duplicates(items: tuple[object, ...], info: ValidationInfo) -> tuple[object, ...]:
    item, count = Counter(items).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{info.field_name} lists {item} more than once")
    return items


def _validate_table(value: object) -> Record:
    if not isinstance(value, Mapping):
        raise ValueError(f"must be a table, not {value!r}")
    return dict(value)


def _validate_label(value: object) -> str:
    """Return the normalised label. Labels determine seeds, so equal-looking ones must be equal."""
    is_text = isinstance(value, str) and value.strip()
    label = unicodedata.normalize("NFC", str(value)).replace("\N{NO-BREAK SPACE}", " ")
    if not is_text or _CONTROL_CATEGORIES.intersection(map(unicodedata.category, label)):
        raise ValueError(f"a name must be printable text on one line, not {value!r}")
    if len(label) > MAX_LABEL_LENGTH:
        raise ValueError(f"the name {value!r} is past the limit of {MAX_LABEL_LENGTH} characters")
    if label.lstrip()[0] in "=+-@":
        raise ValueError(f"the name {value!r} starts like a spreadsheet formula: rename it")
    return label


def _validate_entries(value: object, info: ValidationInfo) -> Record:
    name = info.field_name
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"{name} must hold at least one table, such as [{name}.first]")
    labels = _reject_duplicates(tuple(map(_validate_label, value)), info)
    return dict(zip(map(str, labels), value.values(), strict=True))


Boolean = Annotated[bool, validate_with(_validate_boolean)]
PositiveFloat = Annotated[float, validate_with(validate_positive)]
PositiveInt = Annotated[int, validate_with(validate_integer, 1)]
NonNegativeInt = Annotated[int, validate_with(validate_integer, 0)]
Dimension = Annotated[int, validate_with(validate_integer, 1, MAX_DIM)]
Exponent = Annotated[float, validate_with(_validate_exponent)]
Label = Annotated[str, BeforeValidator(_validate_label)]
RawTable = Annotated[dict[str, Any], BeforeValidator(_validate_table)]
LabelledTables = Annotated[dict[str, RawTable], BeforeValidator(_validate_entries)]
type UniqueList[T] = Annotated[
    tuple[T, ...], validate_with(_validate_list), AfterValidator(_reject_duplicates)
]


class Table(BaseModel, defer_build=True):
    """The schema of one TOML table. An unknown key is an error that suggests the closest field."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: object) -> Record:
        table = _validate_table(value)
        for key in table:
            validate_choice("key", key, cls.model_fields)
        return table

    @classmethod
    def parse_table(cls, table: object) -> Self:
        """Validate `table`. Raise a one-line ValueError with the key path of the first error."""
        try:
            return cls.model_validate(table)
        except ValidationError as errors:
            error = errors.errors()[0]
        path = [part for part in error["loc"] if isinstance(part, str)]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "missing":
            message = f"{path[-1]} is missing"
        if path and message.startswith((f"{path[-1]} ", f"unknown {path[-1]} ")):
            path.pop()  # the message names the last key
        raise ValueError(f"{'.'.join(path)}: {message}" if path else message)


class SpaceConfig(Table):
    """The keys that define a Besov space B^s_{p,q} on [0,1]^dim."""

    s: Annotated[float | tuple[float, ...], validate_with(_validate_smoothness)] | None = None
    p: Exponent = math.inf
    q: Exponent = math.inf
    dim: Dimension | None = None

    def get_dim(self, default_dim: int = 1) -> int:
        """Return `dim`, or else the length of a list `s`, or else `default_dim`."""
        return self.dim or (len(self.s) if isinstance(self.s, tuple) else default_dim)

    def build_space(self, default_dim: int = 1) -> Besov:
        """Build the space, with `default_dim` if the table implies none."""
        if self.s is None:
            raise ValueError("s is missing")
        return Besov(self.s, self.p, self.q, self.get_dim(default_dim))


def parse_variant[T: Table](
    table: Record, schemas: Mapping[str, type[T]], kind: object, description: str
) -> T:
    """Validate `table` with `schemas[kind]`, which error messages call `description`.

    A misspelt key may be the one that selects the kind, so keys are checked before `kind` is.
    """
    known_keys = dict.fromkeys(key for schema in schemas.values() for key in schema.model_fields)
    keys = [validate_choice("key", key, known_keys) for key in table]
    schema = schemas[validate_choice("kind", kind, schemas)]
    for key in keys:
        if key not in schema.model_fields:
            raise ValueError(f"{key} does not apply to {description}")
    return schema.parse_table(table)


@functools.cache
def _derive_schema(constructor: Callable[..., object]) -> type[Table]:
    fields: Record = {
        name: (Any, ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(constructor).parameters.items()
    }
    return create_model("Arguments", __base__=Table, **fields)


def call_with_table[T](constructor: Callable[..., T], table: Record | None) -> T:
    """Call `constructor(**table)`, after checking the keys against its signature."""
    return constructor(**dict(_derive_schema(constructor).parse_table(table or {})))
