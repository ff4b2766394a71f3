"""Checks that a running xpulse reports what happens on the GPU, and nothing else."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .context import Context
from .load import find_driver_pid, listed_pids, running_load
from .report import CheckError, Result, expect, skip
from .runner import COMMAND_TIMEOUT_S, Process
from .verdicts import run_check
from .xpulse import Json

# xpulse reads processes and events every three seconds.
EVENT_TIMEOUT_S = 20
# Which of these the driver logs for a bad address depends on the model.
BAD_ADDRESS_XIDS = {13, 31, 43}


@dataclass(frozen=True)
class Watcher:
    context: Context
    stream: Process

    def events(self) -> list[Json]:
        if self.stream.popen.poll() is not None:
            raise CheckError(self.stream.output().describe())
        # The first snapshot has the old events from the kernel log.
        lines = self.stream.complete_lines()[1:]
        return [event for line in lines for event in json.loads(line)["events"]]

    def wait_for(self, kind: str, attribute: str, values: set[int]) -> Result:
        def messages() -> list[str]:
            return [
                event["message"]
                for event in self.events()
                if (event["kind"], event["device_id"]) == (kind, self.context.target.uuid)
                and str(event["attrs"].get(attribute)) in map(str, values)
            ]

        was_seen = self.context.runner.wait_until(lambda: bool(messages()), EVENT_TIMEOUT_S)
        absence = f"there was no such event with a {attribute} in {sorted(values)}"
        return expect(was_seen, kind, " ".join(messages()) or absence)


@contextmanager
def watching(context: Context) -> Iterator[Watcher]:
    with context.runner.start([context.xpulse.path, "stream", "--json"]) as stream:
        context.runner.wait_until(
            lambda: len(stream.complete_lines()) > 1 or stream.popen.poll() is not None,
            COMMAND_TIMEOUT_S,
        )
        if len(stream.complete_lines()) < 2:
            raise CheckError(stream.output().describe())
        yield Watcher(context, stream)


def check_events(context: Context) -> Iterator[Result]:
    pids_before = listed_pids(context)
    with watching(context) as watcher:
        with running_load(context, "fp32") as load:
            pid = find_driver_pid(context, load, pids_before)
            if pid is None:
                yield skip("process_start", "nvidia-smi does not list the load's process")
            else:
                yield watcher.wait_for("process_start", "pid", {pid})
        if pid is not None:
            yield watcher.wait_for("process_stop", "pid", {pid})
        alarms = [event["message"] for event in watcher.events() if event["severity"] != "info"]
        yield expect(not alarms, "warnings", " ".join(alarms) or "none")


def check_xid(context: Context) -> Iterator[Result]:
    """A program's own fault must be reported, and must not count against the GPU's health."""
    with watching(context) as watcher, running_load(context, "fault"):
        yield watcher.wait_for("xid", "code", BAD_ADDRESS_XIDS)
        yield from run_check(context)
