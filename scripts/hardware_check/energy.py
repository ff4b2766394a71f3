"""Checks the energy counter, which nvidia-smi does not print, against the integrated power."""

from collections.abc import Iterator
from datetime import datetime
from itertools import combinations, pairwise
from statistics import median

from .context import Context
from .load import running_load
from .report import Result, Status, expect

TOLERANCE = 0.15


def check_energy(context: Context) -> Iterator[Result]:
    name = f"{context.target.label} sample.energy_j"
    with running_load(context, "fp32"):
        records = context.xpulse.stream_device(2 * context.seconds, context.target.uuid)
    samples = [
        (datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp(), watts, joules)
        for time, device in records
        if (watts := device["sample"]["power_w"]) and (joules := device["sample"]["energy_j"])
    ]
    reasons = records[-1][1]["unavailable"]
    if "unsupported" in (reasons.get("sample.energy_j"), reasons.get("sample.power_w")):
        yield Result(Status.ABSENT, name, "xpulse says that the GPU lacks energy or power")
        return
    if len(samples) < 2:
        yield Result(Status.FAILED, name, "xpulse gave fewer than two readings of energy and power")
        return

    integrated = [0.0]
    for (start, first_watts, _), (end, second_watts, _) in pairwise(samples):
        integrated.append(integrated[-1] + (end - start) * (first_watts + second_watts) / 2)
    counted = [joules for _, _, joules in samples]
    # The median over all pairs of samples is not moved by one sample that was read late.
    ratio = median(
        (counted[last] - counted[first]) / (integrated[last] - integrated[first])
        for first, last in combinations(range(len(samples)), 2)
    )
    detail = f"it grew by {ratio:.3f} times the integrated power, which was {integrated[-1]:.0f} J"
    yield expect(abs(ratio - 1) <= TOLERANCE, name, detail)
