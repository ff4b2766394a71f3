"""Checks that xpulse says who a process is, here and in a PID namespace such as a container has."""

import os
import pwd
import sys
from collections.abc import Iterator
from pathlib import Path

from .context import Context
from .load import find_driver_pid, listed_pids, running_load
from .report import RESULTS_FILE, CheckError, Result, expect, read_results, skip

ENTRY_POINT = Path(__file__).resolve().parents[1] / "hardware-check"


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def check_names(context: Context) -> Iterator[Result]:
    pids_before = listed_pids(context)
    with running_load(context, "idle") as load:
        pid = find_driver_pid(context, load, pids_before)
        processes = context.xpulse.json("snapshot")["processes"]
        name = Path(f"/proc/{load.pid}/comm").read_text().removesuffix("\n")
    if pid is None:
        yield skip("the load's process", "nvidia-smi does not list it")
        return
    row = next((process for process in processes if process["pid"] == pid), None)
    yield expect(row is not None, "the load's process", f"nvidia-smi lists it as {pid}")
    if row is None:
        return
    expected: dict[str, object]
    if pid == load.pid:
        command = " ".join(load.arguments)
        expected = {"foreign_pid": False, "name": name, "user": user_name(), "command": command}
    else:
        # The driver gives the host's PID, which here is nobody's or another process's.
        expected = {"foreign_pid": True, "name": None, "user": None, "command": None}
    for field, value in expected.items():
        yield expect(row[field] == value, field, f"xpulse {row[field]!r}, expected {value!r}")


def check_names_in_container(context: Context) -> Iterator[Result]:
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    trial = context.runner.run(*unshare, "readlink", "/proc/self/ns/pid")
    if trial.exit_code != 0:
        yield skip("a new PID namespace", trial.describe())
        return
    folder = context.runner.folder / "container"
    options = [
        "--only=names",
        f"--xpulse={context.xpulse.path}",
        f"--output={folder}",
        f"--gpu={context.target.index}",
        f"--seconds={context.seconds}",
    ]
    output = context.runner.run(*unshare, sys.executable, str(ENTRY_POINT), *options)
    if output.exit_code not in (0, 1) or not (folder / RESULTS_FILE).exists():
        raise CheckError(output.describe())
    yield from read_results(folder)
