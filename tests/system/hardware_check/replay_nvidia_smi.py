"""Stands in for nvidia-smi, and answers as the real one did under load in a capture.

The folder `smi` beside the scenario holds the captures `0.txt`, `1.txt` and so on. Each query moves
on to the next, and the last one stays. A file there that is named after a command's arguments, such
as `nvlink -e`, holds the answer to a command that the captures lack.
"""

import csv
import re
import sys

from simulate_load import GPM_HEADINGS, LOAD_MIB, SCENARIO, gpm_values, running_load

FOLDER = SCENARIO.with_name("smi")
QUERY_LOG = FOLDER / "queries"
SECTIONS = {
    "-L": "capabilities :: list",
    "--version": "capabilities :: version",
    "topo -m": "capabilities :: topo",
    "nvlink -s": "capabilities :: nvlink -s",
    "": "load :: nvidia-smi",
    "-q": "load :: query (-q)",
    "pmon -c 3": "load :: pmon",
}


def section(title: str) -> tuple[str, str]:
    """Returns the command and the output of one section of the current capture."""
    queries = len(QUERY_LOG.read_text()) if QUERY_LOG.exists() else 0
    captures = sorted(FOLDER.glob("*.txt"))
    text = captures[min(queries, len(captures) - 1)].read_text()
    found = re.search(rf"# {re.escape(title)}[^\n]*\n# \$ ([^\n]*)\n#+\n(.*?)\n#####", text, re.S)
    assert found, title
    return found[1], found[2]


def query(wanted: list[str]) -> str:
    command, output = section("load :: query-gpu")
    names = command.split("=")[1].split()[0].split(",")
    for name in wanted:
        if name not in names:
            print(f'Field "{name}" is not a valid field to query.')
            sys.exit(2)
    with QUERY_LOG.open("a") as log:
        log.write(".")
    rows = csv.DictReader(output.strip().splitlines()[1:], names, skipinitialspace=True)
    return "\n".join(", ".join(row[name] for name in wanted) for row in rows)


def answer(command: str) -> str:
    load = running_load()
    if command in (file.name for file in FOLDER.iterdir()):
        return (FOLDER / command).read_text()
    if command.startswith("--query-gpu="):
        return query(command.split()[0].split("=")[1].split(","))
    if load and command.startswith("dmon --gpm-metrics"):
        metrics = [int(metric) for metric in command.split()[2].split(",")]
        headings = " ".join(GPM_HEADINGS[metric] for metric in metrics)
        values = " ".join(str(gpm_values(load.name)[metric]) for metric in metrics)
        return f"# gpu {headings}\n# Idx GPM:%\n    0{' -' * len(metrics)}\n    0 {values}"
    if command not in SECTIONS:
        sys.exit(f"The captures have no output of: nvidia-smi {command}")
    output = section(SECTIONS[command])[1]
    if load and command == "-q":
        details = ["Type : C", "Name : python3", f"Used GPU Memory : {LOAD_MIB} MiB"]
        lines = ["    Processes", f"        Process ID : {load.pid}"]
        lines += [" " * 12 + line for line in details]
        return re.sub(r"    Processes\n(?: {8}.*\n)+", "\n".join(lines) + "\n", output)
    return output


print(answer(" ".join(sys.argv[1:])))
