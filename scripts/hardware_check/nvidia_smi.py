"""Asks nvidia-smi about the GPUs. Every command here only reads."""

import csv
import re
from dataclasses import dataclass

from .report import CheckError
from .runner import Runner
from .smi_formats import Entry, parse_monitor, parse_query, split_by_gpu


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    # The UUID and the profile of each MIG device, in the order of their indices.
    mig_devices: list[tuple[str, str]]

    @property
    def label(self) -> str:
        return f"GPU {self.index}"


@dataclass(frozen=True)
class Answers:
    """What nvidia-smi said about one GPU at one time."""

    # By name for --query-gpu, by path for -q, and by label for `pci -gErrCnt`.
    values: dict[str, str]
    # The GPU's part of the output of -q.
    details: Entry
    # By link number and label. The label of a link's speed is empty.
    links: dict[int, dict[str, str]]
    # What `nvlink -s` printed, which is a sentence if the GPU has no active link.
    link_status: str


class NvidiaSmi:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.unknown_names: set[str] = set()

    def text(self, *arguments: str) -> str:
        # The exit code is ignored, because one faulty GPU makes it nonzero for all of them.
        return self.runner.run("nvidia-smi", *arguments).stdout

    def list_gpus(self) -> list[Gpu]:
        output = self.runner.run("nvidia-smi", "-L")
        below = split_by_gpu(output.stdout)
        gpus = []
        for index, uuid in re.findall(r"^GPU (\d+): .*\(UUID: (\S+)\)$", output.stdout, re.M):
            devices = re.findall(r"MIG (\S+) +Device +\d+: \(UUID: (\S+)\)", below[uuid])
            gpus.append(Gpu(int(index), uuid, [(id, profile) for profile, id in devices]))
        if not gpus:
            raise CheckError(f"There is no NVIDIA GPU here. {output.describe()}")
        return gpus

    def query(self, names: list[str]) -> dict[str, dict[str, str]]:
        """Returns each GPU's values by its UUID, without the names that this version lacks."""
        while True:
            known = ["uuid", *(name for name in names if name not in self.unknown_names)]
            output = self.runner.run(
                "nvidia-smi", f"--query-gpu={','.join(known)}", "--format=csv,noheader"
            )
            # nvidia-smi refuses the whole query for one unknown name, and says which it is.
            refused = re.search(r'Field "(.+?)" is not a valid', output.stdout + output.stderr)
            if not refused or refused[1] not in known[1:]:
                break
            self.unknown_names.add(refused[1])
        rows = csv.reader(output.stdout.splitlines(), skipinitialspace=True)
        gpus = {it[0]: dict(zip(known, it, strict=True)) for it in rows if len(it) == len(known)}
        if not gpus:
            raise CheckError(output.describe())
        return gpus

    def details(self) -> dict[str, Entry]:
        entries = parse_query(self.text("-q")).children
        header = [entry for entry in entries if not entry.children]
        return {
            uuid.value: Entry(entry.label, children=header + entry.children)
            for entry in entries
            for uuid in entry.all("GPU UUID")
        }

    def read_all(self, names: list[str]) -> dict[str, Answers]:
        queried, details = self.query(names), self.details()
        pcie_errors = split_by_gpu(self.text("pci", "-gErrCnt"))
        link_reports = [
            split_by_gpu(self.text("nvlink", *options))
            for options in (["-s"], ["-R"], ["-e"], ["-gt", "d"])
        ]
        answers = {}
        for uuid, values in queried.items():
            entry = details.get(uuid, Entry(""))
            values.update(entry.values())
            values.update(re.findall(r"^\s*([A-Z_]+) *: *(.*)$", pcie_errors.get(uuid, ""), re.M))
            links: dict[int, dict[str, str]] = {}
            text = "\n".join(report.get(uuid, "") for report in link_reports)
            pattern = r"^\s*Link (\d+): (?:(Remote Device) |([A-Za-z][^:\n]*): *)?(.*)$"
            for link, remote, label, value in re.findall(pattern, text, re.M):
                links.setdefault(int(link), {})[remote or label] = value.strip()
            answers[uuid] = Answers(values, entry, links, link_reports[0].get(uuid, "").strip())
        return answers

    def monitor(self, *arguments: str) -> list[dict[str, str]]:
        return parse_monitor(self.text(*arguments))


@dataclass(frozen=True)
class ListedProcess:
    pid: int
    # Type, Name, Used GPU Memory, GPU instance ID and Compute instance ID.
    values: dict[str, str]


def list_processes(details: Entry) -> list[ListedProcess]:
    processes = []
    # A process's instance ids are on the lines before its own, and not below it.
    instance: dict[str, str] = {}
    for entry in (it for section in details.all("Processes") for it in section.children):
        if entry.label == "Process ID" and entry.value.isdigit():
            processes.append(ListedProcess(int(entry.value), {**instance, **entry.values()}))
        else:
            instance[entry.label] = entry.value
    return processes
