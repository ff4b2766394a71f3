"""Starts and stops the loads of cuda_load.py."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .context import Context
from .nvidia_smi import list_processes
from .report import CheckError
from .runner import COMMAND_TIMEOUT_S, Process
from .smi_formats import Entry

PROGRAM = Path(__file__).resolve().with_name("cuda_load.py")
STOP_TIMEOUT_S = 15


@dataclass(frozen=True)
class Load:
    process: Process
    arguments: list[str]

    @property
    def pid(self) -> int:
        return self.process.popen.pid

    def stop(self) -> list[str]:
        """Returns what the load printed. It raises an error if the load failed meanwhile."""
        output = self.process.finish(STOP_TIMEOUT_S)
        if output.exit_code != 0:
            raise CheckError(f"The load failed. {output.describe()}")
        return output.stdout.splitlines()


@contextmanager
def running_load(context: Context, name: str) -> Iterator[Load]:
    gpu = context.target
    variables = {"CUDA_VISIBLE_DEVICES": gpu.mig_devices[0][0] if gpu.mig_devices else gpu.uuid}
    arguments = [sys.executable, "-I", str(PROGRAM), name]
    with context.runner.start(arguments, variables) as process:
        context.runner.wait_until(
            lambda: bool(process.complete_lines()) or process.popen.poll() is not None,
            COMMAND_TIMEOUT_S,
        )
        if "ready" not in process.complete_lines():
            raise CheckError(f"The load did not start. {process.output().describe()}")
        load = Load(process, arguments)
        try:
            # The driver averages utilization and power over a second.
            context.runner.sleep(context.seconds / 4)
            yield load
        finally:
            process.finish(STOP_TIMEOUT_S)
        load.stop()


def listed_pids(context: Context) -> set[int]:
    """Returns the PIDs that nvidia-smi lists on the GPU on which the loads run."""
    details = context.smi.details().get(context.target.uuid, Entry(""))
    return {process.pid for process in list_processes(details)}


def find_driver_pid(context: Context, load: Load, pids_before: set[int]) -> int | None:
    """Returns the load's PID as the driver gives it. In a container that may be the host's."""
    pids = listed_pids(context)
    if load.pid in pids:
        return load.pid
    new = pids - pids_before
    return new.pop() if len(new) == 1 else None
