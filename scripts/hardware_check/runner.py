"""Runs programs within the time limit, and saves everything that they print."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .report import CheckError

COMMAND_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Output:
    command: str
    # None if the program could not be started or did not finish in time.
    exit_code: int | None
    stdout: str
    stderr: str

    def describe(self) -> str:
        ending = "did not finish" if self.exit_code is None else f"exited with {self.exit_code}"
        message = self.stderr.strip() or self.stdout.strip()[:500] or "It printed nothing."
        return f"`{self.command}` {ending}: {message}"


@dataclass
class Process:
    """A program that writes to files. Unlike a pipe, a file never blocks it and is never lost."""

    command: str
    popen: "subprocess.Popen[bytes]"
    stdout: Path
    stderr: Path

    def complete_lines(self) -> list[str]:
        return self.stdout.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]

    def output(self) -> Output:
        stdout, stderr = (
            file.read_text(encoding="utf-8", errors="replace")
            for file in (self.stdout, self.stderr)
        )
        return Output(self.command, self.popen.poll(), stdout, stderr)

    def finish(self, timeout_s: float) -> Output:
        """Closes the program's standard input, and waits for the program to exit."""
        if self.popen.stdin:
            self.popen.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout_s)
        return self.output()


class Runner:
    def __init__(self, folder: Path, time_limit_s: float) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + time_limit_s
        # It becomes part of each file's name.
        self.step = "start"
        self.command_count = 0

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def sleep(self, seconds: float) -> None:
        time.sleep(min(seconds, self.seconds_left()))

    def wait_until(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = min(self.deadline, time.monotonic() + timeout_s)
        while not condition():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
        return True

    @contextmanager
    def start(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> Iterator[Process]:
        """Runs a program in the background, and kills it at the end of the block."""
        if not self.seconds_left():
            raise CheckError("The time limit has been reached.")
        self.command_count += 1
        words = "-".join(Path(word).name for word in command)
        name = re.sub(r"[\W_]+", "-", f"{self.command_count:03}-{self.step}-{words}")[:70]
        stdout, stderr = self.folder / f"{name}.out", self.folder / f"{name}.err"
        started = time.monotonic()
        with stdout.open("wb") as out, stderr.open("wb") as err:
            popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env={**os.environ, **(variables or {})},
            )
        process = Process(shlex.join(command), popen, stdout, stderr)
        try:
            yield process
        finally:
            popen.kill()
            # A process that is stuck inside the driver survives SIGKILL, so the wait is limited.
            exit_code = process.finish(timeout_s=2).exit_code
            with (self.folder / "commands.tsv").open("a", encoding="utf-8") as index:
                seconds = time.monotonic() - started
                index.write(f"{name}\t{exit_code}\t{seconds:.3f}\t{process.command}\n")

    def run(self, *command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> Output:
        try:
            with self.start(command) as process:
                return process.finish(min(timeout_s, self.seconds_left()))
        except OSError as error:
            return Output(shlex.join(command), None, "", str(error))
