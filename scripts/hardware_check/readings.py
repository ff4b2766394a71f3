"""Compares a snapshot with the answers that nvidia-smi gave just before and just after it."""

from collections.abc import Iterator

from .comparison import compare_field
from .context import Context
from .fields import DEVICE_FIELDS, QUERY_NAMES, SYSTEM_FIELDS
from .links import compare_links
from .partitions import compare_partitions
from .processes import compare_processes
from .report import Result, Status, expect
from .temperatures import compare_temperatures
from .throttling import REASONS, compare_throttle_reasons
from .xpulse import Json, find_device

MAX_ATTEMPTS = 3
ORDINARY_ABSENCES = ("unsupported", "denied", "warming_up")


def check_errors(label: str, device: Json) -> Result:
    """Covers the fields that nvidia-smi lacks too: a healthy GPU fails no call."""
    errors = {
        key: why for key, why in device["unavailable"].items() if why not in ORDINARY_ABSENCES
    }
    return expect(not errors, f"{label} calls that failed", str(errors or "none"))


def compare_once(context: Context, pmon: list[dict[str, str]]) -> Iterator[Result]:
    names = [*QUERY_NAMES, *REASONS.keys]
    before = context.smi.read_all(names)
    snapshot = context.xpulse.json("snapshot")
    after = context.smi.read_all(names)

    for field in SYSTEM_FIELDS:
        yield compare_field(
            "system", field, snapshot["system"], [it.values for it in after.values()]
        )
    for gpu in context.gpus:
        device = find_device(snapshot, gpu.uuid)
        state = device["state"] if device else "not listed by xpulse"
        answers = [each[gpu.uuid] for each in (before, after) if gpu.uuid in each]
        state = state if answers else "no longer listed by nvidia-smi"
        yield expect(state == "ok", f"{gpu.label} state", state)
        if not (device and answers):
            continue
        values = [it.values for it in answers]
        yield check_errors(gpu.label, device)
        for field in DEVICE_FIELDS:
            yield compare_field(gpu.label, field, device, values)
        yield compare_throttle_reasons(gpu.label, device, values)
        yield from compare_temperatures(gpu.label, device, values)
        yield from compare_links(gpu.label, device, answers)
        yield from compare_partitions(gpu, device, answers)
        yield from compare_processes(gpu, snapshot, device, answers, pmon)


def compare_readings(context: Context) -> Iterator[Result]:
    """A value can change and change back between two runs of nvidia-smi, so a failure is retried.

    A wrong unit or a wrong field differs in every attempt.
    """
    pmon = context.smi.monitor("pmon", "-c", "3")
    results = {result.name: result for result in compare_once(context, pmon)}
    for attempt in range(2, MAX_ATTEMPTS + 1):
        if all(result.status is not Status.FAILED for result in results.values()):
            break
        for new in compare_once(context, pmon):
            old = results.setdefault(new.name, new)
            if old.status is Status.FAILED and new.status is Status.OK:
                detail = f"{new.detail} (in attempt {attempt}; at first {old.detail})"
                results[new.name] = Result(Status.OK, new.name, detail)
    yield from results.values()
