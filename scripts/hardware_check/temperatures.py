"""Compares the temperature limits and the headroom.

Up to Ampere, nvidia-smi prints the limits as temperatures. From Ada on it prints the headroom,
which it calls T.Limit, and gives each limit as the headroom that is left at that limit.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from .comparison import Field, Values, column, compare_field
from .report import Result, skip
from .smi_formats import Unreadable
from .xpulse import Json

LIMITS = {
    "temp_max_operating_c": "Max Operating",
    "temp_slowdown_c": "Slowdown",
    "temp_shutdown_c": "Shutdown",
}
HEADROOM = column("Temperature/GPU T.Limit Temp", "Temperature/GPU Current T.Limit Temp")
# The temperature plus the headroom is not constant. On real H100s and H200s it lies between 82 and
# 87 °C, depending on the load. The distances between the limits are exact, and are compared too.
ESTIMATE_TOLERANCE_C = 6


def headroom_at(limit: str, values: Values) -> float:
    key = f"Temperature/GPU {limit} T.Limit Temp"
    headroom: float | None = column(key, f"{key} Specification")(values)
    if headroom is None:
        raise Unreadable("nvidia-smi does not give this limit")
    return headroom


def estimate_limit(limit: str, values: Values) -> float:
    temperature: float | None = column("Temperature/GPU Current Temp")(values)
    headroom: float | None = HEADROOM(values)
    if temperature is None or headroom is None:
        raise Unreadable("nvidia-smi gives no temperature or no headroom")
    return temperature + headroom - headroom_at(limit, values)


def their_distance(limit: str, values: Values) -> float:
    return headroom_at("Max Operating", values) - headroom_at(limit, values)


def our_distance(name: str, device: Json) -> float | None:
    limit, base = device["device"][name], device["device"]["temp_max_operating_c"]
    return None if limit is None or base is None else float(limit - base)


def limit_fields(values: Values) -> Iterator[Field]:
    for name, limit in LIMITS.items():
        key = f"Temperature/GPU {limit} Temp"
        if key in values:
            yield Field(f"device.{name}", column(key))
            continue
        yield Field(f"device.{name}", partial(estimate_limit, limit), ESTIMATE_TOLERANCE_C)
        if name != "temp_max_operating_c":
            yield Field(
                f"device.{name} above temp_max_operating_c",
                partial(their_distance, limit),
                ours=partial(our_distance, name),
            )


def compare_temperatures(label: str, device: Json, answers: Sequence[Values]) -> Iterator[Result]:
    for field in limit_fields(answers[0]):
        yield compare_field(label, field, device, answers)
    headroom = Field("sample.temp_headroom_c", HEADROOM, 3)
    has_limit = device["device"]["temp_max_operating_c"] is not None
    if has_limit and device["sample"].get("temp_headroom_c") is None:
        yield skip(f"{label} {headroom.name}", "xpulse has the limits, and so does not read it")
    else:
        yield compare_field(label, headroom, device, answers)
