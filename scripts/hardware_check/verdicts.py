"""Checks that `check`, `why` and `doctor` find nothing wrong with a healthy machine."""

from collections.abc import Iterator

from .context import Context
from .report import Result, expect
from .xpulse import parse_json


def run_check(context: Context) -> Iterator[Result]:
    output = context.xpulse.run("check", f"--expect-devices={len(context.gpus)}")
    detail = f"exit code {output.exit_code}: {(output.stdout + output.stderr).strip()}"
    yield expect(output.exit_code == 0, "check", detail)

    output = context.xpulse.run("check", "--json")
    devices = parse_json(output, output.stdout)["devices"]
    statuses = {device["id"]: device["health"]["status"] for device in devices}
    for gpu in context.gpus:
        status = statuses.get(gpu.uuid, "not listed")
        yield expect(status == "ok", f"{gpu.label} health", status)


def run_why(context: Context) -> Result:
    window = f"--window={1000 * context.seconds / 2:.0f}ms"
    context.xpulse.run("why", window)
    findings = context.xpulse.json("why", window)["findings"]
    alarms = [f"{it['code']}: {it['evidence']}" for it in findings if it["severity"] != "info"]
    return expect(not alarms, "why", "; ".join(alarms) or "no warning")


def run_doctor(context: Context) -> Result:
    context.xpulse.run("doctor")
    checks = context.xpulse.json("doctor")["checks"]
    problems = [f"{it['source']}: {it['message']}" for it in checks if it["status"] == "failed"]
    if not any(it["source"] == "nvml" and it["status"] == "ok" for it in checks):
        problems.append("nvml is not ok")
    return expect(not problems, "doctor", "; ".join(problems) or "no source failed")


def check_verdicts(context: Context) -> Iterator[Result]:
    yield from run_check(context)
    yield run_why(context)
    yield run_doctor(context)
