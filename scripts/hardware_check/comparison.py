"""Compares one of xpulse's values with what nvidia-smi said before and after it was read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .report import Result, Status, expect, skip
from .smi_formats import Unreadable, number, present
from .xpulse import Json, lookup

Values = Mapping[str, str]
# Takes one value from nvidia-smi's answers. It returns None if the GPU does not have the value,
# raises KeyError if nvidia-smi does not know it, and raises ValueError if it cannot be read.
Reader = Callable[[Values], Any]


@dataclass(frozen=True)
class Column:
    """Reads the first of these keys that nvidia-smi knows. Its versions differ in their names."""

    keys: tuple[str, ...]
    parse: Callable[[str], Any]

    def __call__(self, values: Values) -> Any:
        key = next((key for key in self.keys if key in values), self.keys[0])
        text = present(values[key])
        try:
            return None if text is None else self.parse(text)
        except (ValueError, IndexError):
            raise Unreadable(f"nvidia-smi printed {text!r}") from None


def column(*keys: str, parse: Callable[[str], Any] = number) -> Column:
    return Column(keys, parse)


@dataclass(frozen=True)
class Field:
    # The path in xpulse's record, unless `ours` is given.
    name: str
    theirs: Reader
    tolerance: float = 0
    ours: Callable[[Json], Any] | None = None


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def compare_values(name: str, ours: Any, theirs: Sequence[Any], tolerance: float = 0) -> Result:
    """A number must lie between nvidia-smi's answers, and any other value must be one of them."""
    detail = f"xpulse {ours}, nvidia-smi {' and '.join(dict.fromkeys(map(str, theirs)))}"
    if ours is None and None in theirs:
        return Result(Status.ABSENT, name, detail)
    numbers = list(filter(is_number, theirs))
    if is_number(ours) and numbers:
        return expect(min(numbers) - tolerance <= ours <= max(numbers) + tolerance, name, detail)
    return expect(ours in theirs, name, detail)


def compare_field(label: str, field: Field, record: Json, answers: Sequence[Values]) -> Result:
    name = f"{label} {field.name}"
    theirs, problem = [], "nvidia-smi gave no answer"
    for values in answers:
        try:
            theirs.append(field.theirs(values))
        except KeyError:
            problem = "nvidia-smi does not report it"
        except ValueError as error:
            problem = str(error)
    if not theirs:
        return skip(name, problem)
    try:
        ours = field.ours(record) if field.ours else lookup(record, field.name)
    except KeyError as key:
        return Result(Status.FAILED, name, f"xpulse has no field {key}")
    return compare_values(name, ours, theirs, field.tolerance)
