"""Runs xpulse and reads its JSON."""

import json
from dataclasses import dataclass
from typing import Any

from .report import CheckError
from .runner import COMMAND_TIMEOUT_S, Output, Runner

Json = dict[str, Any]

STREAM_LENGTH = 8


def lookup(record: Json, path: str) -> Any:
    """Returns the value at a dotted path. It raises KeyError if xpulse has no such field."""
    value: Any = record
    for key in path.split("."):
        value = value[key]
    return value


def find_device(snapshot: Json, uuid: str) -> Json | None:
    return next((it for it in snapshot["accelerators"] if it["device"]["id"] == uuid), None)


def parse_json(output: Output, text: str) -> Json:
    try:
        parsed: Json = json.loads(text)
    except ValueError:
        raise CheckError(f"The output is not JSON. {output.describe()}") from None
    return parsed


@dataclass(frozen=True)
class Xpulse:
    runner: Runner
    path: str

    def run(self, *arguments: str) -> Output:
        return self.runner.run(self.path, *arguments)

    def json(self, *arguments: str) -> Json:
        output = self.run(*arguments, "--json")
        if output.exit_code != 0:
            raise CheckError(output.describe())
        return parse_json(output, output.stdout)

    def stream(self, seconds: float) -> list[Json]:
        """Returns snapshots that are spread evenly over this many seconds."""
        interval = f"--interval={1000 * seconds / STREAM_LENGTH:.0f}ms"
        command = [self.path, "stream", "--json", interval, f"--count={STREAM_LENGTH}"]
        output = self.runner.run(*command, timeout_s=seconds + COMMAND_TIMEOUT_S)
        if output.exit_code != 0:
            raise CheckError(output.describe())
        return [parse_json(output, line) for line in output.stdout.splitlines()]

    def stream_device(self, seconds: float, uuid: str) -> list[tuple[str, Json]]:
        """Returns one device's records from a stream, each with the time of its snapshot."""
        records = [(it["time"], find_device(it, uuid)) for it in self.stream(seconds)]
        found = [(time, device) for time, device in records if device]
        if not found:
            raise CheckError(f"xpulse does not list {uuid}.")
        return found
