"""Measures the time, the CPU and the memory that xpulse takes. The figures are not judged."""

import os
import re
import time
from pathlib import Path

from .context import Context
from .report import CheckError


def usage(pid: int) -> tuple[float, float]:
    """Returns the CPU seconds and the MiB of PSS of a process and its children."""
    seconds = mib = 0.0
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            stat = (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()
            if pid in (int(folder.name), int(stat[1])):
                seconds += (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")
                maps = (folder / "smaps").read_text(errors="replace")
                mib += sum(map(int, re.findall(r"^Pss: +(\d+)", maps, re.MULTILINE))) / 1024
        except OSError:
            continue  # The process has just ended.
    return seconds, mib


def measure_cost(context: Context) -> list[str]:
    lines = []
    for command in ("snapshot", "check"):
        started = time.monotonic()
        context.xpulse.run(command, "--json")
        lines.append(f"`{command} --json` takes {1000 * (time.monotonic() - started):.0f} ms.")
    with context.runner.start([context.xpulse.path, "stream", "--csv"]) as stream:
        context.runner.sleep(context.seconds / 2)
        started, (before, _) = time.monotonic(), usage(stream.popen.pid)
        context.runner.sleep(4 * context.seconds)
        after, mib = usage(stream.popen.pid)
        if stream.popen.poll() is not None:
            raise CheckError(stream.output().describe())
    cpu = 1000 * (after - before) / (time.monotonic() - started)
    return [*lines, f"A stream uses {cpu:.1f} ms of CPU a second, and {mib:.1f} MiB."]
