"""Compares the throttle reasons, which can change many times in a second."""

from collections.abc import Sequence
from contextlib import suppress

from .comparison import Reader, Values, column, compare_values
from .fields import POWER_CAP_TIME, THERMAL_TIME
from .report import Result, expect, skip
from .xpulse import Json

BITS = [
    "idle", "app_clock_setting", "sw_power_cap", "hw_slowdown", "sync_boost", "sw_thermal",
    "hw_thermal", "hw_power_brake", "display_clock_setting", "board_limit", "reliability",
]  # fmt: skip
TIME_COUNTERS = {"sw_power_cap": POWER_CAP_TIME, "sw_thermal": THERMAL_TIME}


def parse_mask(mask: str) -> set[str]:
    return {name for bit, name in enumerate(BITS) if int(mask, 16) >> bit & 1}


REASONS = column("clocks_event_reasons.active", "clocks_throttle_reasons.active", parse=parse_mask)


def has_grown(counter: Reader, answers: Sequence[Values]) -> bool:
    try:
        before, after = counter(answers[0]), counter(answers[-1])
    except (KeyError, ValueError):
        return False
    return before is not None and after is not None and after > before


def compare_throttle_reasons(label: str, device: Json, answers: Sequence[Values]) -> Result:
    """xpulse must have each reason that held throughout, and may have any that held in between."""
    name, ours = f"{label} sample.throttle_reasons", device["sample"]["throttle_reasons"]
    theirs = []
    for values in answers:
        with suppress(KeyError, ValueError):
            theirs.append(REASONS(values))
    if not theirs:
        return skip(name, "nvidia-smi gave no answer")
    if ours is None or None in theirs:
        return compare_values(name, ours, theirs)
    counted = {reason for reason, counter in TIME_COUNTERS.items() if has_grown(counter, answers)}
    required, allowed = set.intersection(*theirs), set.union(*theirs, counted)
    detail = f"xpulse {ours}, nvidia-smi always {sorted(required)} and at times {sorted(allowed)}"
    return expect(required <= set(ours) & set(BITS) <= allowed, name, detail)
