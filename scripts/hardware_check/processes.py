"""Compares the processes on a GPU with `nvidia-smi -q` and `nvidia-smi pmon`."""

from collections.abc import Iterator, Sequence

from .comparison import Field, column, compare_field, compare_values
from .nvidia_smi import Answers, Gpu, list_processes
from .report import Result, expect
from .smi_formats import MIB, mebibytes, numbers_in_column
from .xpulse import Json

KINDS = {"C": "compute", "G": "graphics", "M": "mps"}
PMON_COLUMNS = {
    "sm_util_percent": "sm",
    "mem_util_percent": "mem",
    "enc_util_percent": "enc",
    "dec_util_percent": "dec",
}


def parse_kinds(text: str) -> list[str]:
    return sorted(KINDS.get(letter, letter) for letter in text.split("+"))


PROCESS_FIELDS = [
    Field("memory_used_bytes", column("Used GPU Memory", parse=mebibytes), 4 * MIB),
    Field(
        "kind",
        column("Type", parse=parse_kinds),
        ours=lambda process: sorted(process["kind"].split("+")),
    ),
]
INSTANCE_FIELDS = [
    Field("gpu_instance_id", column("GPU instance ID")),
    Field("compute_instance_id", column("Compute instance ID")),
]


def compare_processes(
    gpu: Gpu,
    snapshot: Json,
    device: Json,
    answers: Sequence[Answers],
    pmon: list[dict[str, str]],
) -> Iterator[Result]:
    ours = {it["pid"]: it for it in snapshot["processes"] if it["device_id"] == gpu.uuid}
    theirs = [{it.pid: it.values for it in list_processes(each.details)} for each in answers]
    always = {pid for pid in theirs[0] if all(pid in listed for listed in theirs)}
    ever = {pid for listed in theirs for pid in listed}
    # In a container, nvidia-smi may hide the processes that it cannot look up.
    local = {pid for pid, process in ours.items() if not process["foreign_pid"]}
    detail = f"xpulse {sorted(ours)}, nvidia-smi {sorted(ever)}"
    yield expect(always <= set(ours) and local <= ever, f"{gpu.label} processes", detail)

    partitions = {partition["id"]: partition for partition in device["partitions"]}
    for pid in sorted(always & set(ours)):
        label, values = f"{gpu.label} process {pid}", [listed[pid] for listed in theirs]
        for field in PROCESS_FIELDS:
            yield compare_field(label, field, ours[pid], values)
        for field in INSTANCE_FIELDS if gpu.mig_devices else []:
            partition = partitions.get(ours[pid]["partition_id"], {field.name: None})
            yield compare_field(label, field, partition, values)
        rows = [it for it in pmon if (it.get("gpu"), it.get("pid")) == (str(gpu.index), str(pid))]
        for name, heading in PMON_COLUMNS.items():
            if numbers := numbers_in_column(rows, heading):
                yield compare_values(f"{label} {name}", ours[pid][name], numbers, 15)
