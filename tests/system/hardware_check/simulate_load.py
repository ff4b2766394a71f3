"""Makes the stand-in NVML and nvidia-smi show a load. The stand-in libcuda runs this program.

Its arguments are the name of the load, or `none`, and the load's PID. The figures are made up.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

SCENARIO = Path(os.environ["STANDIN_SCENARIO"])
STATE = SCENARIO.with_name("load")
LOAD_MIB = 1540
GPM_HEADINGS = {
    1: "gract", 2: "smutil", 3: "smocc", 5: "mmaact", 10: "dram", 11: "fp64", 12: "fp32",
    13: "fp16", 20: "pcitx", 21: "pcirx", 60: "nvlrx", 61: "nvltx",
}  # fmt: skip
BUSY = {1: 99, 2: 97, 3: 85}
# The stand-in libcuda copies 10,240 MiB a second.
GPM_VALUES = {
    "one_warp": {1: 99, 2: 1},
    "fp32": {**BUSY, 12: 90},
    "fp64": {**BUSY, 11: 92},
    "fp16": {**BUSY, 13: 48},
    "tensor": {**BUSY, 5: 60},
    "memory": {**BUSY, 10: 88},
    "upload": {20: 900, 21: 11_000},
    "download": {20: 11_000, 21: 900},
}


class Load(NamedTuple):
    name: str
    pid: int


def running_load() -> Load | None:
    if not STATE.exists():
        return None
    name, pid = STATE.read_text().split()
    return Load(name, int(pid))


def gpm_values(name: str) -> dict[int, int]:
    return dict.fromkeys(GPM_HEADINGS, 0) | GPM_VALUES.get(name, {})


def scenario_lines(load: Load) -> list[str]:
    gpm = ", ".join(f"{metric} = {value}" for metric, value in gpm_values(load.name).items())
    lines = [
        f"gpm = {{ {gpm} }}",
        f"processes = [{{ pid = {load.pid}, memory = '{LOAD_MIB} MiB' }}]",
    ]
    if load.name == "idle":
        lines.append("UtilizationRates = [0, 0]")
    if load.name == "fault":
        lines.append("events = [[8, 31]]")
    return lines


def replace(file: Path, text: str) -> None:
    """Replaces a file in one step, because xpulse may read it at any time."""
    new = file.with_suffix(".new")
    new.write_text(text)
    new.replace(file)


def main(name: str, pid: int) -> None:
    header = "\n[only.0]\n"
    unloaded = SCENARIO.read_text().partition(header)[0]
    if name == "none":
        replace(SCENARIO, unloaded)
        STATE.unlink()
        return
    # A test sets the offset to play a driver that gives the host's PIDs in a container.
    load = Load(name, pid + int(os.environ.get("HOST_PID_OFFSET", "0")))
    replace(SCENARIO, unloaded + header + "\n".join(scenario_lines(load)))
    replace(STATE, f"{load.name} {load.pid}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
