"""Collects, prints and saves the results of the checks."""

import json
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

RESULTS_FILE = "results.jsonl"


class CheckError(Exception):
    """A step cannot continue. The message is reported as a failure of that step."""


class Status(Enum):
    OK = "ok"
    # Neither program has a value. That is no failure, but it proves little, so it is counted apart.
    ABSENT = "absent"
    SKIPPED = "skipped"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Result:
    status: Status
    name: str
    detail: str


def expect(condition: bool, name: str, detail: str) -> Result:
    return Result(Status.OK if condition else Status.FAILED, name, detail)


def skip(name: str, reason: str) -> Result:
    return Result(Status.SKIPPED, name, reason)


def read_results(folder: Path) -> list[Result]:
    rows = map(json.loads, (folder / RESULTS_FILE).read_text(encoding="utf-8").splitlines())
    return [Result(Status(row["status"]), row["name"], row["detail"]) for row in rows]


class Report:
    """Writes each result at once, so that a run that is killed leaves what it had found."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.counts: Counter[Status] = Counter()
        self.failures: list[str] = []

    def add(self, step: str, result: Result) -> None:
        line = f"{result.status.value:7} {step}: {result.name}: {result.detail}"
        self.print(line)
        with (self.folder / RESULTS_FILE).open("a", encoding="utf-8") as file:
            row = {"step": step, **vars(result), "status": result.status.value}
            file.write(json.dumps(row) + "\n")
        self.counts[result.status] += 1
        if result.status is Status.FAILED:
            self.failures.append(line)

    def print(self, text: str) -> None:
        print(text, flush=True)
        with (self.folder / "report.txt").open("a", encoding="utf-8") as file:
            file.write(text + "\n")

    def print_summary(self) -> None:
        if self.failures:
            self.print("\nThese checks failed:\n" + "\n".join(self.failures))
        counts = ", ".join(f"{self.counts[status]} {status.value.lower()}" for status in Status)
        self.print(f"\n{counts}. The raw output is in {self.folder}.")
