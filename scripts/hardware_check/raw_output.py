"""Saves output that no check reads, but from which test fixtures can be made."""

from collections.abc import Iterator

from .activity import DMON
from .context import Context
from .report import Result, Status, skip

TOOLS = [
    ["nvidia-smi"],
    ["nvidia-smi", "--version"],
    ["nvidia-smi", "-q"],
    ["nvidia-smi", "-q", "-x"],
    ["nvidia-smi", "topo", "-m"],
    ["nvidia-smi", "nvlink", "-s"],
    ["nvidia-smi", *DMON, "-c", "3"],
    ["uname", "-a"],
    ["readlink", "/proc/self/ns/pid"],
    ["cat", "/proc/driver/nvidia/version"],
    ["dmesg"],
]


def save_raw_output(context: Context) -> Iterator[Result]:
    for command in TOOLS:
        output = context.runner.run(*command)
        if output.exit_code != 0:
            yield skip(" ".join(command), output.describe())
    archive = context.runner.folder / f"{context.runner.step}-capture.tar.gz"
    for arguments in (["--version"], ["snapshot"], ["events", "--json"], ["capture", str(archive)]):
        output = context.xpulse.run(*arguments)
        if output.exit_code != 0:
            yield Result(Status.FAILED, f"xpulse {arguments[0]}", output.describe())
